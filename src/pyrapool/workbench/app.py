"""The workbench over HTTP. A request names an image of the folder, and never a path."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Body, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.types import Scope

from pyrapool.core.cancellation import Cancellation, Cancelled, check_cancelled
from pyrapool.core.errors import PyrapoolError
from pyrapool.core.sample import Region
from pyrapool.deploy.gate import Gate, Limits
from pyrapool.deploy.service import cancel_on_hang_up
from pyrapool.workbench import evidence
from pyrapool.workbench.labels import ConflictError, Edit
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.saving import Saving
from pyrapool.workbench.session import Session

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# The longest side of a region that is sent, which is that of a large screen.
MAX_SIDE = 4096


def make_app(session: Session) -> FastAPI:
    """Builds the service. A handler that is a plain function runs on a thread."""
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(Gate, limits=Limits(same_origin=True), refuse=_refuse)
    for kind in (PyrapoolError, Cancelled, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _handle)
    for add_routes in (_page_routes, _label_routes, _picture_routes, _evidence_routes, _model_routes):
        add_routes(app, session)
    return app


def _page_routes(app: FastAPI, session: Session) -> None:
    shared, own = files("pyrapool.web"), files("pyrapool.workbench") / "static"
    assets = {file.name: file for file in (shared / "style.css", shared / "components.js", *own.iterdir())}

    @app.get("/")
    def page() -> Response:
        return asset("index.html")

    @app.get("/static/{name}")
    def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404, "There is no such file.")
        return _send(assets[name].read_bytes(), MEDIA_TYPES[name.rpartition(".")[2]])

    @app.get("/api/status")
    def status() -> Response:
        return _json(session.status())


def _label_routes(app: FastAPI, session: Session) -> None:
    labels = session.labels

    @app.get("/api/images")
    def images() -> Response:
        root = session.folder.root
        return _json({"folder": root.name, "table": str(labels.path), "names": list(session.folder.files)})

    @app.post("/api/scan")
    def scan() -> Response:
        session.scan()
        return _json({})

    @app.get("/api/groups")
    def groups() -> Response:
        return _json(session.groups)

    @app.get("/api/labels")
    def read() -> Response:
        return _json({"marks": labels.table.marks, "setup": labels.setup.model_dump(), "good": labels.good})

    @app.post("/api/labels")
    def write(edit: Edit) -> Response:
        return _json(
            {"versions": session.edit(edit), "setup": labels.setup.model_dump(), "good": labels.good}
        )


def _picture_routes(app: FastAPI, session: Session) -> None:
    pictures = session.pictures

    @app.get("/api/thumbnail")
    def thumbnail(name: str) -> Response:
        return _send(pictures.thumbnail(name), "image/jpeg")

    @app.get("/api/facts")
    def facts(name: str, x: Annotated[int, Query(ge=0)] = 0, y: Annotated[int, Query(ge=0)] = 0) -> Response:
        return _json(pictures.facts(name, x, y))

    @app.get("/api/region")
    def region(
        name: str,
        box: Annotated[list[int], Query(min_length=4, max_length=4)],
        side: Annotated[int, Query(ge=1, le=MAX_SIDE)],
        contrast: bool = False,
    ) -> Response:
        return _send(pictures.region(name, Region(*box), side, contrast), "image/png")


def _evidence_routes(app: FastAPI, session: Session) -> None:
    one_at_a_time = asyncio.Lock()

    async def examine(request: Request, work: Callable[..., Any], name: str, *more: object) -> Any:
        """A large image may take minutes, so the work ends when the user moves on to another."""
        with Cancellation().watching() as abandoned:
            watcher = asyncio.create_task(cancel_on_hang_up(request, abandoned))
            try:
                async with one_at_a_time:
                    check_cancelled()
                    model, sample = session.trained().model, session.folder.sample(name)
                    run = replace(session.run, each=session.run.threads)
                    return await asyncio.to_thread(work, model, sample, run, *more)
            finally:
                watcher.cancel()

    @app.get("/api/map")
    async def heat_map(request: Request, name: str, label: str = "") -> Response:
        return _send(await examine(request, evidence.heat_map, name, label or None), "image/png")

    @app.get("/api/findings")
    async def findings(request: Request, name: str) -> Response:
        return _json(await examine(request, evidence.findings, name))


def _model_routes(app: FastAPI, session: Session) -> None:
    @app.get("/api/results")
    def results() -> Response:
        return _json(session.results and session.results.as_json())

    @app.post("/api/train")
    def train(choices: Choices) -> Response:
        session.start_training(choices)
        return _json({})

    @app.post("/api/cancel")
    def cancel() -> Response:
        if session.job:
            session.job.cancel()
        return _json({})

    @app.post("/api/threshold")
    def threshold(position: Annotated[int, Body()], policy: Annotated[dict[str, float], Body()]) -> Response:
        session.move_threshold(position, policy)
        return _json({})

    @app.post("/api/save")
    def save(request: Saving) -> Response:
        session.start_saving(request)
        return _json({})


def _send(content: bytes, media_type: str) -> Response:
    return Response(content, headers=HEADERS, media_type=media_type)


def _json(content: Any, status: int = 200) -> Response:
    """Escapes all but ASCII, since a message may quote a file name that is not UTF-8."""
    return Response(json.dumps(content, allow_nan=False), status, HEADERS, "application/json")


def _refuse(_: Scope, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        # The gate's advice is about options that only `serve` has.
        return _json({"error": error.detail.partition(". ")[0]}, error.status_code)
    if isinstance(error, RequestValidationError):
        return _json({"error": f"The request is not valid: {error.errors()[0]['msg']}."}, 422)
    return _json({"error": str(error)}, 409 if isinstance(error, ConflictError) else 422)


async def _handle(request: Request, error: Exception) -> Response:
    return _refuse(request.scope, error)
