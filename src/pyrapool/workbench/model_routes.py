"""The routes for the model: training it, moving its threshold and saving it."""

from typing import Annotated

from fastapi import Body, FastAPI
from fastapi.responses import Response

from pyrapool.workbench.learning import Choices
from pyrapool.workbench.responses import send_json
from pyrapool.workbench.saving import Saving
from pyrapool.workbench.session import Session


def add_model_routes(app: FastAPI, session: Session) -> None:
    """Adds this module's routes to `app`."""

    @app.get("/api/results")
    def results() -> Response:
        return send_json(session.results and session.results.as_json())

    @app.post("/api/train")
    def train(choices: Choices) -> Response:
        session.start_training(choices)
        return send_json({})

    @app.post("/api/cancel")
    def cancel() -> Response:
        if session.job:
            session.job.cancel()
        return send_json({})

    @app.post("/api/threshold")
    def threshold(position: Annotated[int, Body()], policy: Annotated[dict[str, float], Body()]) -> Response:
        session.move_threshold(position, policy)
        return send_json({})

    @app.post("/api/save")
    def save(request: Saving) -> Response:
        session.start_saving(request)
        return send_json({})
