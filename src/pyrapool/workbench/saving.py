"""The model as a file, and the commands that run it or train it again."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pyrapool.core.errors import OutputError
from pyrapool.core.extras import require_extra
from pyrapool.core.run import Run
from pyrapool.data.messages import command_line
from pyrapool.inference.policy import Policy
from pyrapool.storage.locking import sole_writer
from pyrapool.storage.model_file import save_model
from pyrapool.workbench.labels import ConflictError
from pyrapool.workbench.results import Results

# No folder can be named, and every system allows these characters. Many scripts need more than `\w`.
FILE_NAME = re.compile(r'\w[^\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]*')
MAX_NAME_BYTES = 200


class Saving(BaseModel):
    """A request for the file `name` + "." + `kind`. `replace` allows it to take an earlier one's place."""

    name: str
    kind: Literal["pyra", "onnx"]
    replace: bool = False

    def destination(self, home: Path) -> Path:
        """Gives the file in the folder `home`.

        Raises:
            OutputError: the name is not a plain file name.
            ConflictError: there is such a file, and it is not to be replaced.
        """
        if not FILE_NAME.fullmatch(self.name) or len(self.name.encode()) > MAX_NAME_BYTES:
            raise OutputError("Give a name that is short, and has no slash or other signs, such as line-3.")
        path = home / f"{self.name.removesuffix(f'.{self.kind}')}.{self.kind}"
        if path.is_symlink():
            raise OutputError(f"{path.name} is a link to another file. Give another name.")
        if path.exists() and not self.replace:
            raise ConflictError(f"There is already a file {path.name}.")
        return path


def save(results: Results, path: Path, run: Run) -> None:
    """Writes the model file or, by its suffix, the ONNX graph. Neither replaces a file of another kind."""
    if path.suffix != ".onnx":
        with run.progress.task("Saving the model", None), sole_writer(path):
            return save_model(results.model, path)
    require_extra("onnx", "onnxscript")
    with run.progress.task("Exporting, and checking with ONNX Runtime", None):
        from pyrapool.deploy.export import export_model, gives_verdict_in_onnx

        export_model(results.model, path, run, verdict=gives_verdict_in_onnx(results.model))


def commands(results: Results, model: Path, table: Path, rules: Path) -> list[tuple[str, str]]:
    """Gives what there is to do with the saved `model`, each with its command line."""
    verb = "Inspect" if results.model.gives_verdicts else "Classify"
    policy = [
        word
        for name in ("false_rejects", "missed_defects", "review_below")
        if (value := getattr(results.model.policy, name)) != getattr(Policy, name)
        and not (name == "false_rejects" and results.model.policy.missed_defects is not None)
        for word in (f"--{name.replace('_', '-')}", f"{value:g}")
    ]
    scale = results.model.policy.mm_per_pixel
    sizes = ["--mm-per-pixel", scale] * bool(scale) + ["--rules", rules] * bool(results.model.policy.rules)
    listed: dict[str, list[object]] = {
        f"{verb} a folder of images": ["predict", model, "NEW_IMAGES", "-o", "results.csv"],
        f"{verb} each image that a camera saves": ["watch", model, "CAMERA_FOLDER", "--log", "results.jsonl"],
        "Answer other programs over HTTP": ["serve", model],
        "Train it again without the workbench": ["train", table, "-o", model, *results.options, *policy],
    }
    if sizes:
        listed["Then give it the scale and the rules again"] = ["review", model, *sizes]
    if results.model.detects:
        finding = ["detect", model, "NEW_IMAGES", "-o", "findings.csv", "--draw", "drawn"]
        listed = {"Find and measure each defect": finding, **listed}
    return [(purpose, command_line(["pyrapool", *words])) for purpose, words in listed.items()]
