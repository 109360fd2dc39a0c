"""A line of JSON for each request to the service."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Full, Queue
from threading import Thread
from typing import Any, TypeAlias

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyrapool.inference.rows import timestamp

Log: TypeAlias = Callable[[dict[str, Any]], None]

# The key of a request's scope under which its answer is left for the log, and what is logged of that.
ANSWER = "pyrapool.answer"
LOGGED = (
    "path",
    "label",
    "labels",
    "confidence",
    "review",
    "defect_score",
    "verdict",
    "reason",
    "drift",
    "model",
    "error",
)
# A client chooses some of the texts, so they are cut to this length.
MAX_TEXT = 500
# How many lines may wait for a reader, and for how many seconds they are waited for at the end.
BACKLOG, LAST_SECONDS = 10_000, 1.0


class RequestLog:
    """ASGI middleware that describes each request to `log`, refused ones included. It logs no header."""

    def __init__(self, app: ASGIApp, log: Log) -> None:
        self.app, self.log = app, log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), None
        answer = scope[ANSWER] = {}

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noted)
        finally:
            line = {
                "time": timestamp(),
                "client": (scope.get("client") or [None])[0],
                "method": scope["method"],
                "route": scope["path"],
                "status": status,
                "seconds": round(time.perf_counter() - started, 4),
                **{key: answer[key] for key in LOGGED if key in answer},
            }
            self.log(
                {key: value[:MAX_TEXT] if isinstance(value, str) else value for key, value in line.items()}
            )


@contextmanager
def background_log(write: Callable[[str], None]) -> Iterator[Log]:
    """Yields a log that calls `write` on another thread, so that a pipe which nobody reads stops no request.

    Lines that find no room, or cannot be written, are dropped. The next one has their number as `dropped`.
    """
    lines: Queue[dict[str, Any] | None] = Queue(BACKLOG)
    refused = 0

    def log(line: dict[str, Any]) -> None:
        nonlocal refused
        try:
            lines.put_nowait(line | {"dropped": refused})
            refused = 0
        except Full:
            refused += 1

    def drain() -> None:
        dropped = 0
        while (line := lines.get()) is not None:
            dropped += line.pop("dropped")
            try:
                write(json.dumps(line | ({"dropped": dropped} if dropped else {})))
                dropped = 0
            except OSError:
                dropped += 1

    writer = Thread(target=drain, daemon=True)
    writer.start()
    try:
        yield log
    finally:
        with suppress(Full):
            lines.put_nowait(None)
        writer.join(LAST_SECONDS)
