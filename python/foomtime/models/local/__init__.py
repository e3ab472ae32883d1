"""`local/...`: llama.cpp in this process, with no key and no server."""

from foomtime.models.local.weights import gguf_path

__all__ = ["gguf_path"]
