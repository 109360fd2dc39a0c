"""MQTT, as a client of the user's broker.

Nothing is queued or retained: a trigger or a verdict that came later would be of a part that
has gone. So the session is clean, and the quality of service is 0.
"""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from pydantic import BaseModel, Field, ValidationError

from pyrapool.station.cycle import Cycle, Part
from pyrapool.station.settings import Mqtt

KEEP_ALIVE_SECONDS, RETRY_SECONDS = 5, 1
STOPPED = json.dumps({"heartbeat": None, "ready": False})


class _Trigger(BaseModel):
    part: Annotated[int, Field(ge=0, le=65535)]
    recipe: Annotated[int, Field(ge=0, le=65535)] = 0


@asynccontextmanager
async def serving(cycle: Cycle, settings: Mqtt) -> AsyncIterator[None]:
    """Hears TOPIC/trigger, and sends TOPIC/verdict and TOPIC/status. It reconnects by itself."""
    on_loop, tried = asyncio.get_running_loop().call_soon_threadsafe, asyncio.Event()
    address = f"{settings.host}, port {settings.port}"
    trigger, verdict, status = (f"{settings.topic}/{name}" for name in ("trigger", "verdict", "status"))

    def report(trouble: object) -> None:
        # A refusal is followed by a disconnection, which must not hide its cause.
        if not trouble or "mqtt" not in cycle.conditions.current:
            cycle.conditions.set("mqtt", f"The MQTT broker at {address}: {trouble}." if trouble else None)
        tried.set()

    def on_connect(client: Client, _data: Any, _flags: Any, code: Any, _properties: Any) -> None:
        if code.is_failure:
            on_loop(report, code)
        elif isinstance(connection := client.socket(), socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.subscribe(trigger)

    def on_subscribe(_client: Client, _data: Any, _id: int, codes: Any, _properties: Any) -> None:
        on_loop(report, codes[0].is_failure and f"it refuses the topic {trigger}")

    def on_disconnect(_client: Client, _data: Any, _flags: Any, code: Any, _properties: Any) -> None:
        if code.is_failure:
            on_loop(report, "the connection is lost")

    def on_connect_fail(*_: Any) -> None:
        on_loop(report, "it cannot be reached, or its certificate is not trusted")

    def on_message(_client: Client, _data: Any, message: Any) -> None:
        if not message.retain:
            on_loop(hear, message.payload)

    def hear(payload: bytes) -> None:
        try:
            asked = _Trigger.model_validate_json(payload)
        except ValidationError:
            example = '{"part": 17, "recipe": 1}'
            return cycle.conditions.set(trigger, f"A message on {trigger} is not such as {example}.")
        cycle.conditions.set(trigger, None)
        cycle.write("mqtt", asked.part, asked.recipe)

    def send_verdict(part: Part) -> None:
        client.publish(verdict, json.dumps(part.line))

    def send_status() -> None:
        client.publish(status, json.dumps({"heartbeat": cycle.heartbeat, "ready": cycle.ready}))

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect, client.on_connect_fail = on_connect, on_connect_fail
    client.on_subscribe, client.on_disconnect, client.on_message = on_subscribe, on_disconnect, on_message
    client.will_set(status, STOPPED)
    client.reconnect_delay_set(RETRY_SECONDS, RETRY_SECONDS)
    if settings.username:
        client.username_pw_set(settings.username, settings.password)
    if settings.tls or settings.ca or settings.certificate:
        files = settings.ca, settings.certificate, settings.private_key
        ca, certificate, key = (str(path) if path else None for path in files)
        client.tls_set(ca, certificate, key)
    client.connect_async(settings.host, settings.port, KEEP_ALIVE_SECONDS)
    cycle.on_answer.append(send_verdict)
    cycle.on_change.append(send_status)
    client.loop_start()
    try:
        await tried.wait()
        yield
    finally:
        client.publish(status, STOPPED)
        client.disconnect()
        await asyncio.to_thread(client.loop_stop)
