"""An S3 server on loopback (moto), with switches for the faults of a real network."""

import socket
import threading
from urllib.parse import quote, unquote
from uuid import uuid4

import pytest

ACCESS_KEY = "AKIATESTACCESSKEY000"
SECRET_KEY = "test-secret-key-3f9c2d"
DENIAL = f"<Error><Code>AccessDenied</Code><Message>{ACCESS_KEY} is denied</Message></Error>"


class S3Bucket:
    """A new bucket, and the WSGI middleware in front of it.

    Attributes:
        requests: The method, key and query of each request.
        denied_keys: Answered with 403. The key of a listing is "".
        disconnect_counts: By key, how many responses are cut off in the middle of their body.
    """

    def __init__(self, application):
        self.name = f"bucket-{uuid4().hex}"
        self.url = f"s3://{self.name}"
        self.page_size = 1000
        self.requests = []
        self.denied_keys = set()
        self.disconnect_counts = {}
        self._application = application
        self._client = application.test_client()
        assert self._client.put(f"/{self.name}").status_code == 200

    def write_object(self, key, content):
        headers = {"Authorization": ACCESS_KEY}  # moto lets nobody overwrite anonymously
        response = self._client.put(f"/{self.name}/{quote(key)}", data=content, headers=headers)
        assert response.status_code == 200, response.text

    def __call__(self, environ, start_response):
        key = unquote(environ["RAW_URI"].partition("?")[0]).removeprefix(f"/{self.name}")[1:]
        self.requests.append((environ["REQUEST_METHOD"], key, environ["QUERY_STRING"]))
        if key in self.denied_keys:
            start_response("403 Forbidden", [("Content-Length", str(len(DENIAL)))])
            yield DENIAL.encode()
            return
        if "list-type" in environ["QUERY_STRING"]:
            environ["QUERY_STRING"] += f"&max-keys={self.page_size}"
            environ["RAW_URI"] += f"&max-keys={self.page_size}"
        body = b"".join(self._application(environ, start_response))
        if self.disconnect_counts.get(key) and body:
            self.disconnect_counts[key] -= 1
            yield body[: len(body) // 2]
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return
        yield body


@pytest.fixture
def s3_bucket(monkeypatch, tmp_path):
    """The environment names only this server and test credentials, and disables other lookups."""
    from moto.server import create_backend_app
    from s3fs import S3FileSystem
    from werkzeug.serving import make_server

    bucket = S3Bucket(create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "no_config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "no_credentials"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    S3FileSystem.clear_instance_cache()
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield bucket
    server.shutdown()
    server.server_close()
    S3FileSystem.clear_instance_cache()
