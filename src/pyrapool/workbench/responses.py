"""The workbench's HTTP responses, each with the headers that keep other sites out."""

import json
from typing import Any

from fastapi.responses import Response

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def send(content: bytes, media_type: str) -> Response:
    """Wraps bytes in a response that is never cached."""
    return Response(content, headers=HEADERS, media_type=media_type)


def send_json(content: Any, status: int = 200) -> Response:
    """Escapes all but ASCII, since a message may quote a file name that is not UTF-8."""
    return Response(json.dumps(content, allow_nan=False), status, HEADERS, "application/json")
