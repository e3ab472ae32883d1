"""`local/...`: llama.cpp in this process, with no key and no server."""

from foomtime.models.local.model import LocalModel
from foomtime.models.local.weights import gguf_path

__all__ = ["LocalModel", "gguf_path"]
