"""`pyrapool workbench`."""

import webbrowser
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from typing import Any

from pyrapool.cli.terminal import say
from pyrapool.core.errors import SettingsError
from pyrapool.core.extras import require_extra
from pyrapool.core.run import Run
from pyrapool.data.messages import counted

LOOPBACK = "127.0.0.1"


def open_workbench(folder: Path, port: int, browser: bool, run: Run, **options: Any) -> None:
    """Serves the workbench on loopback until a signal comes. `options` are those of its `Session`."""
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from pyrapool.deploy.service import listen, run_app
    from pyrapool.workbench.app import make_app
    from pyrapool.workbench.kept_parts import is_station
    from pyrapool.workbench.session import Session
    from pyrapool.workbench.station_session import StationSession

    try:
        listener = listen(LOOPBACK, port)
    except SettingsError:
        raise SettingsError(f"Port {port} is not free. Give another --port, or leave it out.") from None
    with listener, ExitStack() as stack:
        session = (
            StationSession(folder, run, options["home"])
            if is_station(folder)
            else Session(folder, run, **options)
        )
        stack.callback(session.close)
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        for notice in session.notices:
            run.progress.notice(notice)
        amount = counted(len(session.folder.files), "image")
        say(f"Opened {amount}. Labels are saved at once to {session.labels.path}.", stderr=True)
        say(f"Next: work in your browser, at {address}", stderr=True)
        say("Press Ctrl-C here when you are done.", stderr=True)
        session.start_grouping()
        if browser:
            # A browser for the terminal would block until it is closed.
            Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        run_app(make_app(session), listener, run)
