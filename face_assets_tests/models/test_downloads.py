import io
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from face_assets.errors import ModelError
from face_assets.models.downloads import OPENCV_FILE_BY_REPOSITORY, fetch_bundle

CONTENT_BY_NAME = {name: name.encode() * 100 for name in OPENCV_FILE_BY_REPOSITORY.values()}


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_headers.append(str(self.headers))
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", self.server.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.truncates_bodies else body)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.setattr("insightface.utils.storage.MODEL_ZOO_RELEASE_DOWNLOAD_URL", f"{url}/")
    server.files = {}
    server.request_headers = []
    server.content_type = "application/octet-stream"
    server.truncates_bodies = False
    archive_bytes = io.BytesIO()
    with zipfile.ZipFile(archive_bytes, "w") as archive:
        for repository, name in OPENCV_FILE_BY_REPOSITORY.items():
            server.files[f"/opencv/{repository}/resolve/main/{name}"] = CONTENT_BY_NAME[name]
            archive.writestr(f"nested/{name}", CONTENT_BY_NAME[name])
    server.files["/buffalo_l.zip"] = archive_bytes.getvalue()
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["opencv", "buffalo_l"])
def test_download_is_atomic_and_cached(hub, tmp_path, name):
    hub.truncates_bodies = True
    with pytest.raises(ModelError, match="--models DIR"):
        fetch_bundle(name)
    assert not list(tmp_path.rglob("*.onnx"))

    hub.truncates_bodies = False
    assert fetch_bundle(name) == tmp_path / "face-assets" / name
    hub.files.clear()
    assert read_files(fetch_bundle(name)) == CONTENT_BY_NAME


def test_download_shows_progress_on_a_terminal(hub, monkeypatch, caplog):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    with caplog.at_level("INFO", "face_assets"):
        fetch_bundle("opencv")
    assert "100%" in terminal.getvalue()


def test_download_sends_no_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "placeholder-token")
    fetch_bundle("opencv")
    assert len(hub.request_headers) == 2
    assert "placeholder-token" not in "".join(hub.request_headers)


def test_web_page_is_not_stored_as_a_model(hub):
    hub.content_type = "text/html"
    with pytest.raises(ModelError, match="returned a web page"):
        fetch_bundle("opencv")


def test_offline_error_suggests_a_directory(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match=r"ConnectionError.*--models DIR"):
        fetch_bundle("opencv")


def test_bundle_installed_by_insightface_is_not_downloaded(hub, tmp_path):
    directory = tmp_path / ".insightface/models/buffalo_l"
    directory.mkdir(parents=True)
    for name in CONTENT_BY_NAME:
        (directory / name).touch()
    assert fetch_bundle("buffalo_l") == directory
    assert not hub.request_headers
