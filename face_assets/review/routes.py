"""The app's URLs. Each one calls a method of the review session, in a thread."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from face_assets import api
from face_assets.errors import FaceAssetsError, InputError
from face_assets.review.rebuild import Rebuilder
from face_assets.review.security import AccessGuard

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_BODY_BYTES = 100 * 10**6  # an uploaded photo
PNG_SIGNATURE = b"\x89PNG"
JSON_OBJECT = TypeAdapter(dict[str, Any])


def create_app(session: api.ReviewSession, token: str) -> ASGIApp:
    rebuilder = Rebuilder(session.root)

    def get_status() -> dict[str, Any]:
        return {**session.get_status(), "rebuild": asdict(rebuilder.status)}

    async def search_photo(request: Request) -> Response:
        photo = await _read_body(request)
        return JSONResponse(await run_in_threadpool(session.search_photo, photo))

    routes = [
        _create_route("GET", "/api/status", get_status),
        _create_route("GET", "/api/question", session.get_question),
        _create_route("POST", "/api/answer", session.answer_question),
        _create_route("POST", "/api/skip", session.skip_question),
        _create_route("GET", "/api/identities", session.list_identities),
        _create_route("GET", "/api/faces", session.list_faces),
        _create_route("GET", "/api/face", session.read_face),
        _create_route("GET", "/api/explanation", session.explain_face),
        _create_route("POST", "/api/suggestions", session.suggest_identities),
        _create_route("GET", "/api/edits", session.list_edits),
        _create_route("POST", "/api/edit", session.save_edit),
        _create_route("POST", "/api/undo", session.undo_edit),
        _create_route("POST", "/api/apply", rebuilder.start_rebuild),
        _create_route("GET", "/crops/{face_id}", session.read_crop),
        _create_route("GET", "/originals/{face_id}", session.read_original),
        Route("/api/search-photo", search_photo, methods=["POST"]),
        Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True)),
    ]
    handlers = dict.fromkeys((FaceAssetsError, ValidationError, OSError), _report_error)
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers={**handlers})
    return AccessGuard(app, token)


def _create_route(method: str, path: str, function: Callable[..., object]) -> Route:
    """The arguments come from the URL or a JSON body, and must fit `function`'s annotations."""
    validated_function = validate_call(function)

    async def call_function(request: Request) -> Response:
        arguments = {**request.query_params, **request.path_params}
        if method == "POST":
            arguments = JSON_OBJECT.validate_json(await _read_body(request))
        result = await run_in_threadpool(lambda: validated_function(**arguments))
        if not isinstance(result, bytes):
            return JSONResponse(result)
        is_png = result.startswith(PNG_SIGNATURE)
        return Response(result, media_type="image/png" if is_png else "image/jpeg")

    return Route(path, call_function, methods=[method])


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise InputError(f"The upload is over the limit of {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


def _report_error(_request: Request, error: Exception) -> Response:
    message = str(error)
    if isinstance(error, ValidationError):
        details = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        message = "; ".join(details)
    is_bad_request = isinstance(error, InputError | ValidationError)
    return JSONResponse({"error": message}, 400 if is_bad_request else 409)
