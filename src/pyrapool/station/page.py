"""The operator's page. A request names a part, and never a path."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, time, timedelta
from ipaddress import ip_address
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import Body, FastAPI, HTTPException
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response

from pyrapool.core.errors import PyrapoolError
from pyrapool.deploy.gate import Gate, Limits
from pyrapool.deploy.service import listen
from pyrapool.station.cycle import Cycle, Part
from pyrapool.station.records import MARKED, read_records
from pyrapool.station.settings import Page
from pyrapool.web import templates

# So many rejects are shown. So many of the last parts stay in memory, for a verdict that is marked wrong.
REJECTS, RECENT = 12, 4
CACHED = {"Cache-Control": "private, max-age=3600"}


class Shift:
    """The figures of the present shift, and the latest rejects. `starts` are local times of day."""

    def __init__(self, starts: Sequence[time]) -> None:
        self._starts, self._start = starts, datetime.min
        self.rejects: deque[dict[str, Any]] = deque(maxlen=REJECTS)
        self._reasons, self._milliseconds = Counter[str](), Counter[int]()

    def start(self) -> datetime:
        """Returns when the present shift began, and clears the figures if they are of an earlier one."""
        now = datetime.now()
        times = (
            datetime.combine(now - timedelta(days), each, None) for each in self._starts for days in (0, 1)
        )
        if (start := max(each for each in times if each <= now)) != self._start:
            self._start, self._reasons, self._milliseconds = start, Counter(), Counter()
        return start

    def add(self, line: dict[str, Any]) -> None:
        """Counts a part's record."""
        self.start()
        self._reasons[line["reason"]] += 1
        self._milliseconds[round(1000 * line["seconds"])] += 1
        if line["verdict"] != "pass":
            self.rejects.appendleft(line)

    def figures(self) -> dict[str, Any]:
        """Returns the counts, and the median and the longest cycle time in milliseconds."""
        since, times = f"{self.start():%H:%M}", self._milliseconds or {0: 1}
        median = np.quantile(list(times), 0.5, weights=list(times.values()), method="inverted_cdf")
        return {
            "since": since,
            "parts": self._reasons.total(),
            "passed": self._reasons[""],
            "reasons": [each for each in self._reasons.most_common() if each[0]],
            "median": int(median),
            "longest": max(times),
        }


def make_app(cycle: Cycle, settings: Page, limits: Limits) -> FastAPI:
    """Builds the page's service. Its handlers run on the cycle's loop."""
    shift, recent, drift = Shift(settings.shifts), deque[Part](maxlen=RECENT), dict[int, list[str]]()
    held = deque[tuple[dict[str, Any], Part | None]](maxlen=1)
    for line in read_records(cycle.records.folder, shift.start()):
        shift.add(line)

    def note(part: Part) -> None:
        shift.add(part.line)
        recent.append(part)
        drift[part.recipe] = part.line["drift"] or []

    def find(identifier: str) -> tuple[dict[str, Any], Part | None]:
        parts = [(part.line, part) for part in recent]
        for line, part in (*parts, *held, *((line, None) for line in shift.rejects)):
            if line["id"] == identifier:
                return line, part
        raise HTTPException(404, "This part is no longer among the recent ones.")

    def refuse(_: Any, error: Exception) -> JSONResponse:
        return JSONResponse(
            {"detail": getattr(error, "detail", str(error))}, getattr(error, "status_code", 422)
        )

    cycle.on_answer.append(note)
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_exception_handler(PyrapoolError, refuse)
    app.add_middleware(Gate, limits=limits, refuse=refuse)
    html = templates("pyrapool.station").get_template("page.html").render()

    @app.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": "frame-ancestors 'none'"})

    @app.get("/state")
    async def state() -> JSONResponse:
        models = {number: cycle.recipes.current(number) for number in cycle.settings.recipes or [1]}
        return JSONResponse(
            {
                "last": recent[-1].line if recent else None,
                "rejects": list(shift.rejects),
                "shift": shift.figures(),
                "drift": {number: words for number, words in drift.items() if words},
                "links": dict.fromkeys(["camera", "records", *cycle.settings.links])
                | cycle.conditions.current,
                "recipes": {
                    number: each and {"classes": each.model.classes, "good": each.model.policy.good}
                    for number, each in models.items()
                },
                "manual": not cycle.settings.links,
            }
        )

    @app.get("/picture/{identifier}")
    async def picture(identifier: str) -> Response:
        line, part = find(identifier)
        if part and (content := await asyncio.to_thread(part.picture)):
            return Response(content, media_type="image/jpeg", headers=CACHED)
        if line["image"] and (path := (cycle.records.folder / line["image"]).with_suffix(MARKED)).is_file():
            return FileResponse(path, headers=CACHED)
        raise HTTPException(404, "This part has no picture.")

    @app.post("/hold/{identifier}")
    async def hold(identifier: str) -> None:
        """Keeps a part in memory while the operator chooses its label, and the line goes on."""
        held.append(find(identifier))

    @app.post("/wrong/{identifier}")
    async def wrong(identifier: str, label: Annotated[str, Body(embed=True, pattern=r"^\S.{0,99}$")]) -> None:
        line, part = find(identifier)
        await cycle.writer.run(lambda: cycle.records.dispute(line, part.frame if part else None, label))
        line["disputed"] = label

    @app.post("/trigger/{recipe}")
    async def trigger(recipe: int) -> None:
        if cycle.settings.links:
            raise HTTPException(403, "Only the controller triggers this station.")
        cycle.write("page", cycle.triggers % 65535 + 1, recipe)

    return app


@asynccontextmanager
async def serving(cycle: Cycle, settings: Page) -> AsyncIterator[None]:
    """Serves the page within the block. Run it off the main thread, where uvicorn would take the signals."""
    with listen(settings.host, settings.port) as listener:
        is_local = ip_address(listener.getsockname()[0]).is_loopback
        app = make_app(cycle, settings, Limits(settings.token, 10_000, local=is_local, same_origin=True))
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="error", lifespan="off", timeout_graceful_shutdown=1)
        )
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            await task
