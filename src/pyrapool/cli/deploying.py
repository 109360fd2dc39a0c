"""`pyrapool export` and `pyrapool serve`."""

import os
import sys
from ipaddress import ip_address
from pathlib import Path

from pyrapool.cli.terminal import say, terminal_run
from pyrapool.core.errors import SettingsError
from pyrapool.core.extras import require_extra
from pyrapool.core.run import Run
from pyrapool.storage.model_file import load_model


def export(model_file: Path, output: Path, verdict: bool | None, region: bool | None) -> None:
    """Writes the model as an ONNX graph, with an image on which to test it."""
    require_extra("onnx", "onnxscript")
    from pyrapool.deploy.export import export_model

    say("Exporting, and checking the result with ONNX Runtime.", stderr=True)
    model, run = load_model(model_file), terminal_run(device="cpu", keep_features=False)
    difference, files = export_model(model, output, run, verdict, region)
    if verdict is False and model.gives_verdicts:
        run.progress.notice("The graph gives no verdict, and its probabilities call an unseen defect good.")
    say(f"Wrote {output}. Its probabilities are within {difference:.1g} of pyrapool's.")
    say(f"\nNext: test your own program, in which {files[0]} must give {files[1]}.")


def serve(
    model_file: Path, host: str, port: int, token: str | None, max_upload: int, queue: int, run: Run
) -> None:
    """Answers requests until a signal comes. `max_upload` is in bytes."""
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from pyrapool.deploy import service
    from pyrapool.deploy.gate import Limits
    from pyrapool.deploy.live_model import LiveModel
    from pyrapool.deploy.request_log import background_log

    # typer takes an empty variable for none, which would leave the service open.
    _check_token(os.environ.get("PYRAPOOL_TOKEN") if token is None else token)
    listener = service.listen(host, port)
    address, port = listener.getsockname()[:2]
    limits = Limits(token, max_upload, queue, local=ip_address(address).is_loopback)
    live = LiveModel(model_file, run.progress)
    if not limits.local and not token:
        run.progress.notice("Anyone who can reach this port can use the model. --token restricts it.")
    say(
        f"Serving {model_file} at http://{f'[{address}]' if ':' in address else address}:{port}",
        stderr=True,
    )
    if why := live.current.model.why_no_verdict:
        run.progress.inform(why)
    with live.following(), background_log(_write_line) as log:
        service.run_app(service.make_app(live, limits, run, log), listener, run)


def _write_line(line: str) -> None:
    """Passes by the buffer of standard output, whose lock a blocked write would hold when Python exits."""
    content = f"{line}\n".encode()
    while content:
        content = content[os.write(sys.stdout.fileno(), content) :]


def _check_token(token: str | None) -> None:
    """Refuses a token that guards nothing, or that clients would send in differing ways or not at all."""
    if token == "":
        raise SettingsError("The token (--token or PYRAPOOL_TOKEN) is empty. Give one, or leave it out.")
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise SettingsError(
            "The token (--token or PYRAPOOL_TOKEN) cannot be sent in an HTTP header. "
            "Use ASCII letters, digits and punctuation, with no space at either end."
        )
