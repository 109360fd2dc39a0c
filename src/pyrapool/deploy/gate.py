"""What a request must pass before any of its body is read into the service."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Seconds for the whole of an upload, so that one that stalls gives up its place in the queue.
UPLOAD_SECONDS = 120


class Limits(NamedTuple):
    """What the service asks of a request.

    Attributes:
        token: the bearer token that a POST must carry, if any.
        upload_bytes: the size of the largest request.
        queue: the most requests that are being received, waiting or being answered.
        local: whether the service listens on loopback alone.
        same_origin: whether to refuse what a browser sends on behalf of another site's page.
    """

    token: str | None = None
    upload_bytes: int = 64 * 10**6
    queue: int = 64
    local: bool = True
    same_origin: bool = False


class Gate:
    """ASGI middleware that holds requests to `Limits`. `refuse` gives the answer to one that fails."""

    def __init__(self, app: ASGIApp, limits: Limits, refuse: Callable[[Scope, Exception], ASGIApp]) -> None:
        self.app, self.limits, self.refuse, self.in_hand = app, limits, refuse, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        uploading = scope["method"] == "POST"
        headers, received = Headers(scope=scope), 0
        deadline: float | None = asyncio.get_running_loop().time() + UPLOAD_SECONDS

        async def discard_rest() -> None:
            """Most clients read no answer until they have sent all, and would see a broken connection."""
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    while (await receive()).get("more_body"):
                        pass

        if refusal := self._refusal(headers, uploading):
            if headers.get("expect", "").lower() != "100-continue":
                await discard_rest()
            return await self.refuse(scope, refusal)(scope, receive, send)

        async def counted() -> Message:
            nonlocal received, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"The upload took over {UPLOAD_SECONDS} seconds. Send it again."
                ) from None
            received += len(message.get("body", b""))
            if received > self.limits.upload_bytes:
                if message.get("more_body"):
                    await discard_rest()
                raise self._too_large()
            if not message.get("more_body"):
                deadline = None  # All that can still come is the client's hanging up.
            return message

        self.in_hand += uploading
        try:
            await self.app(scope, counted if uploading else receive, send)
        finally:
            self.in_hand -= uploading

    def _refusal(self, headers: Headers, uploading: bool) -> HTTPException | None:
        token, upload_bytes, queue, local, same_origin = self.limits
        # A web page elsewhere can point its own name at loopback, but it cannot change this header.
        if local and not token and not _is_local(headers.get("host", "localhost")):
            return HTTPException(
                421, "This service answers to localhost only. Behind a proxy, give it --token."
            )
        if same_origin and _is_cross_origin(headers):
            return HTTPException(403, "This service answers its own page only.")
        if not uploading:
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), token.encode())
        ):
            return HTTPException(
                401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"}
            )
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > upload_bytes:
            return self._too_large()
        if self.in_hand >= queue:
            return HTTPException(
                503, "Too many requests are waiting. Try again shortly.", {"Retry-After": "1"}
            )
        return None

    def _too_large(self) -> HTTPException:
        megabytes = self.limits.upload_bytes / 1e6
        return HTTPException(
            413, f"The request is over {megabytes:g} MB. Start the service with a larger --max-upload."
        )


def _is_cross_origin(headers: Headers) -> bool:
    """A browser names the origin of a script's request, but of an image only whether it is the same."""
    own = f"http://{headers.get('host')}"
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    # A link from elsewhere may open the page, since that shows nothing to the other site.
    return headers.get("origin", own) != own or (is_foreign and headers.get("sec-fetch-dest") != "document")


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback or ip_address(name).is_unspecified
    return False
