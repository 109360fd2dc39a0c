"""`pyrapool watch`."""

import json
import time
from contextlib import ExitStack
from math import isfinite
from pathlib import Path

from pyrapool.cli.terminal import say
from pyrapool.core.errors import SettingsError
from pyrapool.core.run import Run
from pyrapool.deploy.live_model import LiveModel
from pyrapool.station.journal import open_journal
from pyrapool.station.watcher import Options, Watcher


def watch(model_file: Path, folder: Path, log: Path | None, options: Options, once: bool, run: Run) -> None:
    """Prints a line for each image until a signal comes or, with `once`, until none is left."""
    if not isfinite(options.settle + options.patience):
        raise SettingsError("--settle and --patience take a number of seconds, such as 0.5.")
    live = LiveModel(model_file, run.progress)
    with ExitStack() as stack:
        journal = stack.enter_context(open_journal(log, run.progress)) if log else None
        watcher = Watcher(live, folder, options, run, journal.lines() if journal else ())
        stack.enter_context(live.following())
        say(f"Watching {folder} with {model_file}, whose checksum is {live.current.checksum}.", stderr=True)
        while True:
            line = None
            for line in map(json.dumps, watcher.step()):
                # The log comes first, so that no verdict is acted on without a record.
                if journal:
                    journal.append(line)
                print(line, flush=True)
            if journal and line:
                journal.sync()
            if once and not watcher.inbox.queue:
                return
            time.sleep(watcher.pause)
