"""The routes for the model: training it, setting it up for a part, and saving it."""

from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI
from fastapi.responses import Response

from pyrapool.core.errors import DataError
from pyrapool.storage.locking import checksum
from pyrapool.workbench.inspected import outline_layer
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.part import DrawnZone, Numbers, TypedRule
from pyrapool.workbench.responses import send, send_json
from pyrapool.workbench.saving import Saving
from pyrapool.workbench.session import Session
from pyrapool.workbench.station_session import StationSession


def add_model_routes(app: FastAPI, session: Session) -> None:
    """Adds this module's routes to `app`."""
    _training_routes(app, session)
    if isinstance(session, StationSession):
        _station_routes(app, session)
    _part_routes(app, session)


def _training_routes(app: FastAPI, session: Session) -> None:
    @app.get("/api/results")
    def results() -> Response:
        return send_json(session.results and session.results.as_json())

    @app.post("/api/train")
    def train(choices: Choices) -> None:
        session.start_training(choices)

    @app.post("/api/cancel")
    def cancel() -> None:
        if session.job:
            session.job.cancel()

    @app.post("/api/threshold")
    def threshold(position: Annotated[int, Body()], policy: Annotated[dict[str, float], Body()]) -> None:
        session.move_threshold(position, policy)

    @app.post("/api/save")
    def save(request: Saving) -> None:
        session.start_saving(request)


def _station_routes(app: FastAPI, session: StationSession) -> None:
    @app.post("/api/recipe")
    def choose_recipe(recipe: Annotated[int, Body(embed=True)]) -> None:
        session.choose_recipe(recipe)

    @app.post("/api/install")
    def install(accept_worse: Annotated[bool, Body(embed=True)]) -> None:
        session.start_installing(accept_worse)


def _part_routes(app: FastAPI, session: Session) -> None:
    @app.get("/api/part")
    def part() -> Response:
        stored = session.part.read()
        stored.saved = [each for each in stored.saved if checksum(Path(each.path)) == each.checksum]
        try:
            zones, problem = [each.model_dump() for each in session.part.zones()], ""
        except DataError as error:
            zones, problem = [], str(error)
        return send_json(stored.model_dump() | {"zones": zones, "problem": problem})

    @app.post("/api/part")
    def numbers(changes: Numbers) -> None:
        with session.changing_part() as setup:
            setup.store(**changes.model_dump(exclude_unset=True))

    @app.post("/api/zones")
    def zones(drawn: list[DrawnZone]) -> None:
        with session.changing_part() as setup:
            setup.store_zones(drawn)

    @app.post("/api/rules")
    def rules(typed: list[TypedRule]) -> None:
        with session.changing_part() as setup:
            setup.store_rules(typed, session.trained().plain)

    @app.post("/api/time")
    def time() -> None:
        session.start_timing()

    @app.get("/api/outline")
    def outline(name: str) -> Response:
        return send(outline_layer(session.trained().model, session.folder.sample(name)), "image/png")
