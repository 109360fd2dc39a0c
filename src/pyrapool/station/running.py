"""Puts a station together from its settings."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module

from pyrapool.core.errors import SettingsError, first_line
from pyrapool.core.extras import require_extra
from pyrapool.core.run import Run
from pyrapool.station.cameras import make_camera
from pyrapool.station.cycle import Cycle
from pyrapool.station.recipes import Recipes
from pyrapool.station.records import Records, read_records
from pyrapool.station.settings import Settings
from pyrapool.storage.locking import sole_writer

# For each table of the station file: the module that serves it, its extra, and the library that it needs.
SERVERS = {
    "modbus": ("links.modbus", "modbus", "pymodbus"),
    "opcua": ("links.opcua", "opcua", "asyncua"),
    "mqtt": ("links.mqtt", "mqtt", "paho"),
    "page": ("page", "serve", "fastapi"),
}


@asynccontextmanager
async def open_station(settings: Settings, run: Run) -> AsyncIterator[Cycle]:
    """Loads the models, tries the camera and opens the links. The caller then runs `Cycle.keep_up`.

    A camera or a broker that does not answer is among the cycle's `conditions`, and is no error.

    Raises:
        PyrapoolError: a model, the records folder or a port cannot be used, or an extra is missing.
    """
    servers = {name: entry for name, entry in SERVERS.items() if getattr(settings, name)}
    for _, extra, library in servers.values():
        require_extra(extra, library)
        logging.getLogger(library).addHandler(logging.NullHandler())  # Their troubles become notices.
    camera, records = make_camera(settings), Records(settings.records, settings.keep_gb * 1e9)
    async with AsyncExitStack() as stack, AsyncExitStack() as closing:
        stack.enter_context(sole_writer(settings.records / "log"))
        cycle = Cycle(settings, camera, Recipes(settings.recipes, records.add_model, run), records, run)
        closing.push_async_callback(cycle.close)  # First, so that the links can still send its last answer.
        if not settings.camera.startswith("replay:"):
            cycle.history.recall(read_records(settings.records, datetime.now(UTC) - timedelta(hours=1)))
        await cycle.check_records()
        await cycle.check_camera()
        for name, (module, *_) in servers.items():
            table = getattr(settings, name)
            try:
                await stack.enter_async_context(
                    import_module(f"{__package__}.{module}").serving(cycle, table)
                )
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or first_line(error)
                raise SettingsError(f"[{name}] cannot be opened: {cause}. Check its keys.") from None
        yield cycle
