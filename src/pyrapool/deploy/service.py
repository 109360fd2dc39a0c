"""A model behind HTTP. A request brings its image: no path or URL in one is ever opened."""

import asyncio
import socket
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import replace
from threading import Lock
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import Scope

from pyrapool import __version__
from pyrapool.core.cancellation import Cancellation, Cancelled
from pyrapool.core.errors import DataError, PyrapoolError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.core.threads import one_thread
from pyrapool.data import decode_bytes
from pyrapool.data.layouts.boxes import parse_region
from pyrapool.data.layouts.columns import parse_flag
from pyrapool.deploy.gate import Gate, Limits
from pyrapool.deploy.live_model import LiveModel
from pyrapool.deploy.request_log import ANSWER, Log, RequestLog
from pyrapool.inference import attribution
from pyrapool.inference.detecting import check_detectable, detect
from pyrapool.inference.drawing import draw_findings, png
from pyrapool.inference.drift_monitor import DriftMonitor
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import LACKS_REGION, Prediction
from pyrapool.inference.rows import failure, json_row, unjudged_cells
from pyrapool.web import templates

# A heat map of a larger image is sent at this size.
MAX_IMAGE_SIDE = 4096
# Findings are drawn at this size at least, so that their captions can be read.
LEAST_DRAWING_SIDE = 800
# How long the requests in flight may go on after Ctrl-C or SIGTERM. Docker kills a container after 10.
GRACE_SECONDS = 5
# A controller keeps its connection while the line stands still, and many never try a request twice.
IDLE_SECONDS = 7 * 24 * 3600

DESCRIPTION = (
    "Every answer to a POST is a JSON object. Its 'model' is the SHA-256 of the model file. A refusal has "
    "its cause in 'error' and, if the model gives verdicts, the verdict 'review'. "
    "Only 'pass' lets a part through."
)

FileField = Annotated[UploadFile, File(description="The image file itself.")]
RegionField = Annotated[str, Form(description="xmin,ymin,xmax,ymax in pixels of the upright image.")]
ClassField = Annotated[
    str, Form(alias="class", description="The class to explain; by default, the likeliest.")
]
ConfidenceField = Annotated[
    str, Form(description="List the findings from this confidence on. It moves no verdict.")
]
DrawField = Annotated[str, Form(description="true adds `picture`: the outlined findings, as base64 PNG.")]

# Gives the prediction for a sample, and the further keys of its answer.
Work = Callable[[Model, Sample], tuple[Prediction, dict[str, Any]]]


def make_app(live: LiveModel, limits: Limits, run: Run, log: Log) -> FastAPI:
    """Builds the service, which works on `run.threads` requests at once and describes each to `log`."""
    workers, drift, drift_lock = ThreadPoolExecutor(run.threads), DriftMonitor(run.progress), Lock()
    in_hand: list[str] = []

    def share() -> Run:
        """The run for one image, with the threads that no other request needs."""
        return replace(run, each=max(1, run.threads // max(1, len(in_hand))))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with one_thread(), workers:
            yield

    def refuse(scope: Scope, error: Exception) -> JSONResponse:
        status, cause, headers = _refusal(error)
        model, checksum = live.current
        body: dict[str, Any] = {"error": cause}
        if scope["method"] == "POST":
            body |= unjudged_cells(model) | {"model": checksum}
        scope[ANSWER].update(body)
        return JSONResponse(body, status, headers)

    async def handle(request: Request, error: Exception) -> JSONResponse:
        return refuse(request.scope, error)

    # FastAPI's own viewers load their scripts from the internet.
    app = FastAPI(
        title="pyrapool",
        version=__version__,
        description=DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Gate, limits=limits, refuse=refuse)
    app.add_middleware(RequestLog, log=log)
    for kind in (PyrapoolError, Cancelled, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, handle)

    async def answer(request: Request, file: UploadFile, region: str, work: Work) -> dict[str, Any]:
        name = request.scope[ANSWER]["path"] = file.filename or "file"
        form = await request.form()
        fields = form.multi_items()
        if len(fields) > len(form) or sum(not isinstance(value, str) for _, value in fields) > 1:
            raise DataError("The request has several files, or a field twice. Send one image a request.")

        def decode_and_work() -> dict[str, Any]:
            run.check_cancelled()
            model, checksum = live.current
            try:
                image, box = decode_bytes(file.file.read(), model.view.planes), _region(region)
            except DataError as error:
                raise DataError(f"{name}: {error}") from None
            notice = {"notice": "Only the first page or frame is used."} if image.has_more_pages else {}
            notice = {"notice": LACKS_REGION} if model.needs_region and box is None else notice
            sample = Sample(image, box, name=name)
            prediction, more = work(model, sample)
            with drift_lock:
                common = {"model": checksum, "drift": drift.add(model, sample, prediction)}
            return json_row(model, sample, prediction, scores=True) | common | more | notice

        in_hand.append(name)
        with Cancellation().watching() as abandoned:
            result = workers.submit(copy_context().run, decode_and_work)
        watcher = asyncio.create_task(cancel_on_hang_up(request, abandoned))
        try:
            body = await asyncio.wrap_future(result)
        except (PyrapoolError, Cancelled):
            raise
        except Exception as error:  # Such as too little memory for this image.
            raise HTTPException(500, str(failure(name, error))) from None
        finally:
            in_hand.remove(name)
            abandoned.set()
            watcher.cancel()
        request.scope[ANSWER].update(body)
        return body

    @app.post("/predict")
    async def predict(request: Request, file: FileField, region: RegionField = "") -> dict[str, Any]:
        """Gives the columns of `pyrapool predict --scores`, with the verdict if the model gives one."""
        return await answer(request, file, region, lambda model, sample: (model.predict(sample, share()), {}))

    @app.post("/detect")
    async def find(
        request: Request,
        file: FileField,
        region: RegionField = "",
        min_confidence: ConfidenceField = "",
        draw: DrawField = "",
    ) -> dict[str, Any]:
        """Also gives `findings`, each with the columns of `pyrapool detect`. A model that has learned from no
        boxes or masks gives rough ones.
        """
        least, drawn = _confidence(min_confidence), parse_flag(draw or "0")
        if drawn is None:
            raise SettingsError("Bad value for 'draw'. Give true or false.")

        def work(model: Model, sample: Sample) -> tuple[Prediction, dict[str, Any]]:
            check_detectable(model, least)
            found = detect(model, sample, share(), least)
            if not drawn:
                return found.prediction, {}
            image = draw_findings(found.pixels, model.intensity.shades, found.findings, LEAST_DRAWING_SIDE)
            return found.prediction, {"picture": b64encode(png(image)).decode()}

        return await answer(request, file, region, work)

    @app.post("/explain")
    async def explain(
        request: Request, file: FileField, region: RegionField = "", label: ClassField = ""
    ) -> dict[str, Any]:
        """Also gives `picture`, a heat map as base64 PNG; `x` and `y`, its strongest point; and `map`, the
        class whose evidence it shows, or null for the anomaly map.
        """

        def work(model: Model, sample: Sample) -> tuple[Prediction, dict[str, Any]]:
            found = attribution.explain(model, sample, run, label or None)
            side = MAX_IMAGE_SIDE if max(found.pixels.shape) > MAX_IMAGE_SIDE else None
            x, y = found.peak
            picture = b64encode(png(found.image(model.intensity.shades, side))).decode()
            return found.prediction, {"x": x, "y": y, "map": found.label, "picture": picture}

        return await answer(request, file, region, work)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers at once, however many requests are waiting."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        template = templates("pyrapool.deploy").get_template("drop.html")
        return HTMLResponse(template.render(route="detect" if live.current.model.detects else "explain"))

    @app.get("/docs", include_in_schema=False)
    async def api_page() -> HTMLResponse:
        return HTMLResponse(templates("pyrapool.deploy").get_template("api.html").render(app.openapi()))

    return app


def listen(host: str, port: int) -> socket.socket:
    """Opens the service's socket. Port 0 takes any free one."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another port or host."
        ) from None


def run_app(app: FastAPI, listener: socket.socket, run: Run) -> None:
    """Serves until a signal comes. Open requests then get `GRACE_SECONDS` before `run` is cancelled."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, run.cancel)
            await super().shutdown(sockets)

    # Otherwise each answer on a kept connection waits 40 ms for the client's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=IDLE_SECONDS)).run([listener])


async def cancel_on_hang_up(request: Request, work: Cancellation) -> None:
    """Sets `work` once the client of a request, whose body has been read, has gone."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    work.set()


def _region(text: str) -> Region | None:
    numbers = text.strip("[]() ").replace(",", " ").split()
    if len(numbers) not in (0, 4):
        raise DataError("the region needs four numbers. Give xmin,ymin,xmax,ymax.")
    return parse_region(numbers) if numbers else None


def _confidence(text: str) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise SettingsError(
            "Bad value for 'min_confidence'. Give a share from 0 to 1, such as 0.5."
        ) from None


def _refusal(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    """Returns the status, the cause and any headers of the answer to an error."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers
    if isinstance(error, Cancelled):
        return 503, "The service is stopping. Send the request again.", None
    if isinstance(error, RequestValidationError):
        return 422, "Send multipart/form-data, with the image itself in the field 'file'.", None
    return 422, str(error), None
