"""The routes for images: their labels, their pixels, and what the model sees in them."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Body, FastAPI, Query, Request
from fastapi.responses import Response

from pyrapool.core.cancellation import Cancellation, check_cancelled
from pyrapool.core.sample import Region, Sample
from pyrapool.deploy.service import cancel_on_hang_up
from pyrapool.inference.prediction import Prediction
from pyrapool.workbench import evidence
from pyrapool.workbench.labels import ConflictError, Edit
from pyrapool.workbench.responses import send, send_json
from pyrapool.workbench.session import Session
from pyrapool.workbench.tracing import traced

# The longest side of a region that is sent, which is that of a large screen.
MAX_SIDE = 4096


def add_image_routes(app: FastAPI, session: Session) -> None:
    """Adds this module's routes to `app`."""
    for add_routes in (_label_routes, _picture_routes, _evidence_routes, _proposal_routes):
        add_routes(app, session)


def _label_routes(app: FastAPI, session: Session) -> None:
    labels = session.labels

    @app.get("/api/images")
    def images() -> Response:
        root = session.folder.root
        return send_json(
            {"folder": root.name, "table": str(labels.path), "names": list(session.folder.files)}
        )

    @app.post("/api/scan")
    def scan() -> None:
        session.scan()

    @app.get("/api/groups")
    def groups() -> Response:
        return send_json(session.groups)

    @app.get("/api/labels")
    def read() -> Response:
        return send_json(
            {"marks": labels.table.marks, "setup": labels.setup.model_dump(), "good": labels.good}
        )

    @app.post("/api/labels")
    def write(edit: Edit) -> Response:
        return send_json(
            {"versions": session.edit(edit), "setup": labels.setup.model_dump(), "good": labels.good}
        )

    @app.get("/api/traced")
    def read_traced(name: str) -> Response:
        return send_json(traced(name, labels.table.marks.get(name, ()), session.folder, labels.path))


def _picture_routes(app: FastAPI, session: Session) -> None:
    pictures = session.pictures

    @app.get("/api/thumbnail")
    def thumbnail(name: str) -> Response:
        return send(pictures.thumbnail(name), "image/jpeg")

    @app.get("/api/facts")
    def facts(name: str, x: Annotated[int, Query(ge=0)] = 0, y: Annotated[int, Query(ge=0)] = 0) -> Response:
        return send_json(pictures.facts(name, x, y))

    @app.get("/api/region")
    def region(
        name: str,
        box: Annotated[list[int], Query(min_length=4, max_length=4)],
        side: Annotated[int, Query(ge=1, le=MAX_SIDE)],
        contrast: bool = False,
    ) -> Response:
        return send(pictures.region(name, Region(*box), side, contrast), "image/png")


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
        left_out = session.trained().left_out(name)
        return send(await examine(request, evidence.heat_map, name, label or None, left_out), "image/png")

    @app.get("/api/findings")
    async def findings(request: Request, name: str) -> Response:
        return send_json(await examine(request, evidence.findings, name))


def _proposal_routes(app: FastAPI, session: Session) -> None:
    def proposal(name: str, trained: str) -> tuple[Prediction, Sample]:
        results = session.trained()
        if trained != results.trained or name not in results.predictions:
            raise ConflictError("The model has just been trained again. Look at its new proposals.")
        return results.predictions[name], session.folder.sample(name)

    @app.get("/api/boxes")
    def boxes(name: str, trained: str) -> Response:
        return send(evidence.box_layer(*proposal(name, trained)), "image/png")

    @app.post("/api/proposed")
    def proposed(names: Annotated[list[str], Body()], trained: Annotated[str, Body()]) -> Response:
        return send_json([evidence.proposed_marks(*proposal(name, trained)) for name in names])
