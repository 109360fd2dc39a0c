"""The workbench over HTTP. A request names an image of the folder, and never a path."""

from importlib.resources import files

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException

from pyrapool.core.cancellation import Cancelled
from pyrapool.core.errors import PyrapoolError
from pyrapool.deploy.gate import Gate, Limits
from pyrapool.workbench.image_routes import add_image_routes
from pyrapool.workbench.labels import ConflictError
from pyrapool.workbench.model_routes import add_model_routes
from pyrapool.workbench.responses import send, send_json
from pyrapool.workbench.session import Session

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def make_app(session: Session) -> FastAPI:
    """Builds the service. A handler that is a plain function runs on a thread."""
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(Gate, limits=Limits(same_origin=True), refuse=_refuse)
    for kind in (PyrapoolError, Cancelled, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    for add_routes in (_page_routes, add_image_routes, add_model_routes):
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
        return send(assets[name].read_bytes(), MEDIA_TYPES[name.rpartition(".")[2]])

    @app.get("/api/status")
    def status() -> Response:
        return send_json(session.status())


def _refuse(_: object, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        # The gate's advice is about options that only `serve` has.
        return send_json({"error": error.detail.partition(". ")[0]}, error.status_code)
    if isinstance(error, RequestValidationError):
        return send_json({"error": f"The request is not valid: {error.errors()[0]['msg']}."}, 422)
    return send_json({"error": str(error)}, 409 if isinstance(error, ConflictError) else 422)
