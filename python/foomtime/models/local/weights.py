"""From a model's name to a GGUF file on this machine."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeHarnessUnavailableError,
)

if TYPE_CHECKING:
    from foomtime.models.local.convert import Checkpoint

# Part of each converted file's name. Raise it when the converter's output changes.
_CONVERSION = 1
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+)|/(.+\.gguf))?", re.ASCII)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_PREFERRED_QUANTIZATIONS = ("Q4_K_M", "Q8_0")
_DESCRIPTION_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)


def gguf_path(model: str | os.PathLike[str]) -> Path:
    """The GGUF file of a model, downloaded and converted the first time. This blocks.

    `model` is a GGUF file, a folder of safetensors, or a Hugging Face repository: `OWNER/NAME`,
    `OWNER/NAME:QUANTIZATION` or `OWNER/NAME/FILE.gguf`. What is cached needs no network.
    """
    name = os.fspath(model)
    path = Path(os.path.expanduser(name)).absolute()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise FoomtimeConfigError(
                    f"{name} is not a GGUF file. For safetensors, name the model's folder."
                )
        return path
    if name and path.is_dir():
        return _from_folder(path)
    match = _HUB_NAME.fullmatch(name)
    if match is None or re.search(r"--|\.\.|[.-]/|[.-]$|\.gguf$", match[1]):
        raise FoomtimeConfigError(
            f"There is no model at {path}. Name a GGUF file, a folder of safetensors, or a "
            'Hugging Face repository, such as "local/HuggingFaceTB/SmolLM2-1.7B-Instruct".'
        )
    return _from_hub(match[1], match[2] or match[3])


def _from_folder(folder: Path) -> Path:
    files = [file for file in sorted(folder.iterdir()) if file.is_file()]
    if chosen := _choose_gguf([file.name for file in files], None, str(folder)):
        return folder / chosen[0]
    state = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns)
        for file in files
        if file.name in _DESCRIPTION_FILES or _is_weights(file.name)
    ]
    target = _cache_file("folders", hashlib.sha256(ascii(state).encode()).hexdigest()[:16])
    return _convert_once(target, lambda: _checkpoint(folder, folder.name))


def _from_hub(repository: str, wanted: str | None) -> Path:
    converted = _cache_file("converted", repository)
    if wanted is None and converted.exists():
        return converted

    import httpx2
    from huggingface_hub import errors, hf_hub_download, list_repo_files, try_to_load_from_cache

    def download(file: str) -> Path:
        return Path(hf_hub_download(repository, file))

    def download_checkpoint() -> Checkpoint:
        # The small files come first, so that a model is refused before its weights are fetched.
        described = [download(file) for file in _DESCRIPTION_FILES if file in files]
        checkpoint = _checkpoint(described[0].parent, repository)
        for file in filter(_is_weights, files):
            download(file)
        return checkpoint

    # The hub's cache holds the files, but cannot say which ones the name stood for.
    choice = _cache_file("chosen", f"{repository}--{wanted or ''}").with_suffix(".txt")
    if choice.exists():
        names = choice.read_text("utf-8").splitlines()
        cached = [try_to_load_from_cache(repository, name) for name in names]
        if cached and all(isinstance(file, str) for file in cached):
            return Path(str(cached[0]))
    try:
        files = list_repo_files(repository)
        if chosen := _choose_gguf(files, wanted, repository):
            shards = [download(file) for file in chosen]
            choice.write_text("\n".join(chosen), "utf-8")
            return shards[0]
        if "config.json" not in files or not any(map(_is_weights, files)):
            raise FoomtimeConfigError(
                f"{repository} has neither GGUF files nor a model in safetensors. "
                "Name a GGUF build of the model."
            )
        return _convert_once(converted, download_checkpoint)
    except (httpx2.HTTPError, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise _hub_failure(repository, error) from error


def _hub_failure(repository: str, error: Exception) -> FoomtimeError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return FoomtimeConfigError(
            f"Hugging Face does not offer {repository} (HTTP {status}). Check the name. For a "
            "private or gated model, accept its terms and set HF_TOKEN."
        )
    return FoomtimeHarnessUnavailableError(
        f"Could not download {repository} from Hugging Face ({status or type(error).__name__}). "
        'Check the connection, or name a file on this machine, as "local/PATH.gguf".'
    )


def _choose_gguf(files: list[str], wanted: str | None, source: str) -> list[str]:
    """The files of one model, first shard first; none where there is no GGUF to choose from."""
    builds: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file:
            builds.setdefault(_SHARD.sub(".gguf", file), []).append(file)
    if wanted is None and len(builds) <= 1:
        return next(iter(builds.values()), [])
    for tag in (wanted,) if wanted else _PREFERRED_QUANTIZATIONS:
        ending = re.compile(rf"[-._/]{re.escape(tag)}\.gguf$", re.IGNORECASE)
        found = [shards for name, shards in builds.items() if tag in shards or ending.search(name)]
        if len(found) == 1:
            return found[0]
    raise FoomtimeConfigError(
        f"{source} has no single GGUF file for {wanted or 'the default quantization'}. "
        f'Name one, as "local/{source}/FILE". It has: '
        f"{', '.join(shards[0] for shards in builds.values()) or 'none'}."
    )


def _is_weights(file: str) -> bool:
    return file.startswith("model") and file.endswith(".safetensors") and "/" not in file


def _cache_file(kind: str, key: str) -> Path:
    from huggingface_hub import cached_assets_path

    folder = cached_assets_path("foomtime", namespace="models", subfolder=kind)
    return folder / f"{key.replace('/', '--')}.v{_CONVERSION}.gguf"


def _checkpoint(folder: Path, name: str) -> Checkpoint:
    from foomtime.models.local.convert import Checkpoint

    return Checkpoint(folder, name)


def _convert_once(target: Path, source: Callable[[], Checkpoint]) -> Path:
    """Make `target` appear whole or not at all. A second process waits for the first."""
    from filelock import FileLock

    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            partial = target.with_suffix(".partial")
            try:
                source().convert(partial)
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    return target
