"""`pyrapool station`."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from pyrapool.cli.terminal import say
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import POLL_SECONDS, Run
from pyrapool.data.messages import list_problems
from pyrapool.station.cycle import Cycle
from pyrapool.station.judging import Fault
from pyrapool.station.running import open_station
from pyrapool.station.settings import read_settings


def station(file: Path, check: bool, run: Run) -> None:
    """Runs the station until a signal comes or, with `check`, tries each of its parts once."""
    settings = read_settings(file, need_models=check)

    async def work() -> None:
        async with open_station(settings, run) as cycle:
            if check:
                return await _check(cycle)
            gc.freeze()  # A search of all that the libraries have loaded would make some part late.
            _describe(cycle)
            say("The station is running. Press Ctrl-C to stop it.", stderr=True)
            await cycle.keep_up()

    # The loop has a thread of its own, so that a signal never lands in the middle of a part.
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, work())
        try:
            while not wait([running], POLL_SECONDS).done:
                pass
        finally:
            run.cancel()
        running.result()


def _describe(cycle: Cycle) -> None:
    settings = cycle.settings
    for number, path in settings.recipes.items():
        if (loaded := cycle.recipes.current(number)) and (seconds := cycle.recipes.seconds[loaded.checksum]):
            say(f"Recipe {number}: {path} takes about {seconds:.2g} s.", stderr=True)
            if seconds > settings.deadline:
                say(f"That is over the deadline of {settings.deadline:g} s.", stderr=True, style="yellow")
    for name in settings.links:
        if name not in cycle.conditions.current:
            link = getattr(settings, name)
            say(f"{name}: open at {link.host}, port {link.port}.", stderr=True)
    if settings.page:
        say(f"The operator's page is at http://{settings.page.host}:{settings.page.port}", stderr=True)


async def _check(cycle: Cycle) -> None:
    _describe(cycle)
    troubles, settings = cycle.conditions.current, cycle.settings
    if settings.camera.startswith("folder:") or settings.trigger != "software":
        say("The camera has a trigger of its own, so no frame is taken.", stderr=True)
    elif "camera" not in troubles:
        part = cycle.new_part(0, min(settings.recipes, default=0))
        try:
            image = (await asyncio.wait_for(cycle.take(part), settings.deadline)).image
        except (TimeoutError, Fault):
            image = DataError(troubles.get("camera", "The camera gave no frame within the deadline."))
        part.work.set()
        if isinstance(image, DataError):
            troubles["camera"] = str(image)
        else:
            say("The camera gave a frame of {1} x {0} pixels.".format(*image.pixels.shape), stderr=True)
    if troubles:
        raise SettingsError(list_problems("The station is not ready:", troubles.values()))
    say("The station is ready.")
