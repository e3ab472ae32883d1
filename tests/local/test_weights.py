"""Finding weights, with the real Hugging Face client against a hub on loopback."""

import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from foomtime import FoomtimeConfigError, FoomtimeHarnessUnavailableError
from foomtime.models.local import gguf_path
from foomtime.models.local.convert import Checkpoint
from tests.local.tiny import make_llama

pytestmark = pytest.mark.usefixtures("cache")


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `server.root` as the repository acme/tiny."""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.paths.append(self.path)
        root, status, body = self.server.root, 200, b""
        if self.path.startswith("/api/models/acme/tiny/tree/"):
            files = [{"type": "file", "path": f.name, "size": 1, "oid": ""} for f in root.iterdir()]
            body = json.dumps(files).encode()
        elif self.path.startswith("/acme/tiny/resolve/"):
            body = (root / self.path.rpartition("/")[2]).read_bytes()
        else:
            status = 404
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("etag", hashlib.sha256(body).hexdigest())
        self.send_header("x-repo-commit", "c" * 40)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.paths = tmp_path / "repository", []
    server.root.mkdir()
    url = f"http://127.0.0.1:{server.server_port}"
    constants = huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def publish(hub, *names):
    for name in names:
        (hub.root / name).write_text(name)


def test_a_repository_is_converted_once_and_then_needs_no_network(hub, tmp_path):
    make_llama(hub.root)
    publish(hub, "pytorch_model.bin")
    path = gguf_path("acme/tiny")
    assert path.read_bytes().startswith(b"GGUF")
    assert not any("pytorch" in each for each in hub.paths)
    hub.paths.clear()
    shutil.rmtree(tmp_path / "hub")
    assert gguf_path("acme/tiny") == path
    assert hub.paths == []


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    make_llama(hub.root, model_type="gemma")
    with pytest.raises(FoomtimeConfigError, match="gemma"):
        gguf_path("acme/tiny")
    assert not any("safetensors" in each for each in hub.paths)


@pytest.mark.parametrize(
    ("suffix", "file"),
    [
        ("", "t-Q4_K_M.gguf"),
        (":q8_0", "t-Q8_0.gguf"),
        ("/t-Q8_0.gguf", "t-Q8_0.gguf"),
        (":F16", "t-F16-00001-of-00002.gguf"),
    ],
)
def test_one_build_is_chosen_and_remembered(hub, suffix, file):
    shards = ["t-F16-00001-of-00002.gguf", "t-F16-00002-of-00002.gguf"]
    publish(hub, "t-Q4_K_M.gguf", "t-Q8_0.gguf", "t-BF16.gguf", "mmproj-F16.gguf", *shards)
    path = gguf_path(f"acme/tiny{suffix}")
    fetched = sorted(each.name for each in path.parent.iterdir())
    assert (path.name, fetched) == (file, shards if file in shards else [file])
    hub.paths.clear()
    assert gguf_path(f"acme/tiny{suffix}") == path
    assert hub.paths == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme/tiny", r"It has: t-Q2\.gguf, t-Q3\.gguf"),
        ("acme/tiny:Q9", "no single GGUF file for Q9"),
        ("acme/absent", "does not offer acme/absent"),
        ("acme/ti--ny", "There is no model at"),
        ("missing.gguf", "There is no model at"),
        ("models/missing.gguf", "There is no model at"),
        ("", "There is no model at"),
        (__file__, "is not a GGUF file"),
    ],
)
def test_a_wrong_name_says_what_to_do(hub, name, message):
    publish(hub, "t-Q2.gguf", "t-Q3.gguf")
    with pytest.raises(FoomtimeConfigError, match=message):
        gguf_path(name)


def test_no_network_is_unavailable(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FoomtimeHarnessUnavailableError, match="Check the connection"):
        gguf_path("acme/tiny")


def test_an_interrupted_conversion_leaves_no_model(tmp_path, cache, monkeypatch):
    make_llama(tmp_path / "m")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "_read", interrupt)
        with pytest.raises(KeyboardInterrupt):
            gguf_path(tmp_path / "m")
    assert [file for file in cache.rglob("*.*") if file.suffix != ".lock"] == []
    assert gguf_path(tmp_path / "m").exists()


def test_callers_at_once_share_one_conversion(tmp_path, monkeypatch):
    make_llama(tmp_path / "m")
    conversions, convert = [], Checkpoint.convert
    monkeypatch.setattr(Checkpoint, "convert", lambda *args: conversions.append(convert(*args)))
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(gguf_path, [tmp_path / "m"] * 4))
    assert (len(paths), len(conversions)) == (1, 1)


def test_a_folder_that_changed_is_converted_again(tmp_path):
    make_llama(tmp_path / "m")
    first = gguf_path(tmp_path / "m")
    make_llama(tmp_path / "m", rope_theta=500_000)
    assert gguf_path(tmp_path / "m") != first
