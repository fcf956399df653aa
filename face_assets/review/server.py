"""Serving the review app on loopback."""

import secrets
import socket
from pathlib import Path

import uvicorn

from face_assets import api
from face_assets.errors import InputError
from face_assets.review.routes import create_app

HOST = "127.0.0.1"
MAX_PORT = 65_535
TOKEN_BYTES = 24


class ReviewServer:
    """Listens from its construction on, so `url` can be opened before `serve_requests` runs.

    Args:
        port: None selects a free one.
    """

    def __init__(self, project: Path, port: int | None = None) -> None:
        if port is not None and not 0 < port <= MAX_PORT:
            raise InputError(f"--port {port}: it must be from 1 to {MAX_PORT}.")
        session = api.open_review(project)
        try:
            self._socket = socket.create_server((HOST, port or 0))
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}. Choose another.") from error
        # Accepted sockets inherit this. Without it, each small response is delayed by 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        token = secrets.token_urlsafe(TOKEN_BYTES)
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}/{token}/"
        config = uvicorn.Config(
            create_app(session, token),
            log_level="warning",  # the access log would contain the token
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
        )
        self._server = uvicorn.Server(config)

    def serve_requests(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    def stop_serving(self) -> None:
        self._server.should_exit = True
