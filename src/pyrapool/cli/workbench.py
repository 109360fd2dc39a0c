"""`pyrapool workbench`."""

import webbrowser
from contextlib import closing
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
    from pyrapool.workbench.session import Session

    try:
        listener = listen(LOOPBACK, port)
    except SettingsError:
        raise SettingsError(f"Port {port} is not free. Give another --port, or leave it out.") from None
    with listener, closing(Session(folder, run, **options)) as session:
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
