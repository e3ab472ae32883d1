import pytest

pytest.importorskip("foomtime.models.local.engine", reason="needs the local extra")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder for converted files."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    return tmp_path / "assets"


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    from foomtime.models.local.convert import Checkpoint
    from tests.local.tiny import make_llama

    folder = tmp_path_factory.mktemp("tiny")
    make_llama(folder)
    Checkpoint(folder, "tiny").convert(folder / "tiny.gguf")
    return folder / "tiny.gguf"
