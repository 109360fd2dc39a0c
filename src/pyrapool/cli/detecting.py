"""`pyrapool detect`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from pyrapool import __version__
from pyrapool.cli import next_steps
from pyrapool.cli.tables import check_not_input, destination, raise_unusable, say_written, write_table
from pyrapool.core.errors import DataError, OutputError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import read_inputs
from pyrapool.data.inputs import whole_images
from pyrapool.data.messages import counted
from pyrapool.data.video import Frame
from pyrapool.inference import coco
from pyrapool.inference.detecting import Searched, check_detectable, detect_each, why_rough
from pyrapool.inference.drawing import png
from pyrapool.inference.drift_monitor import DriftMonitor
from pyrapool.inference.findings import ANOMALY, paint
from pyrapool.inference.model import Model
from pyrapool.inference.rows import FINDING_COLUMNS, cells, finding_cells, finding_columns
from pyrapool.storage.atomic import check_destination, make_folder, write_beside_others
from pyrapool.storage.locking import sole_writer
from pyrapool.storage.model_file import load_model

COCO_START = '{"info": {"description": "Findings of pyrapool'


class Made(NamedTuple):
    """What is made of one image while its pixels are at hand.

    Attributes:
        size: its width and height.
        files: the content of each PNG, by the column that is to hold its path.
        annotations: of its findings, if COCO is wanted.
    """

    size: tuple[int, int]
    files: dict[str, bytes]
    annotations: list[dict[str, Any]]


class Result(NamedTuple):
    """One image's own `cells`, those of its `findings`, and what was `made` of it, unless it has an error."""

    cells: dict[str, Any]
    findings: list[dict[str, Any]]
    made: Made | None


def detect(
    model_file: Path,
    inputs: list[str],
    images: Path | None,
    output: Path | None,
    min_confidence: float | None,
    draw: Path | None,
    masks: Path | None,
    stride: int,
    run: Run,
) -> None:
    """Writes a row for each finding, or a COCO file if `output` ends in .json."""
    as_coco = output is not None and output.suffix.lower() == ".json"
    if output:
        own = (COCO_START if as_coco else ",".join(FINDING_COLUMNS)).encode()
        check_destination(output, "an earlier file of findings", lambda start: own in start)
        check_not_input(output, inputs)
    model = load_model(model_file)
    check_detectable(model, min_confidence)
    samples = whole_images(read_inputs(inputs, images=images, stride=stride, notice=run.progress.notice))
    folders = {name: folder for name, folder in (("picture", draw), ("mask", masks)) if folder}
    _make_folders(list(folders.values()), samples)
    if why := why_rough(model):
        run.progress.inform(why)
    tally = Counter[str]()

    def results() -> Iterator[Result]:
        drift, make = DriftMonitor(run.progress), partial(_make, tuple(folders), as_coco)
        each = detect_each(model, samples, run, min_confidence, make)
        for result, sample, name in zip(each, samples, _file_names(samples), strict=True):
            prediction, made = (result, None) if isinstance(result, DataError) else result
            drift.add(model, sample, prediction)
            row = cells(model, sample, prediction)
            row = {key: row[key] for key in ("path", "frame", "verdict", "reason", "error") if key in row}
            for key, content in made.files.items() if made else ():
                row[key] = str(write_beside_others(folders[key] / name, content))
            findings = () if isinstance(prediction, DataError) else prediction.findings or ()
            tally.update({"findings": len(findings), row.get("verdict", ""): 1})
            yield Result(row, list(map(finding_cells, findings)), made)

    names = ["path", *FINDING_COLUMNS, "verdict", "error", *finding_columns(model), "reason"]
    names += ["frame"] * any(isinstance(sample.source, Frame) for sample in samples) + list(folders)
    rows = (result.cells | found for result in results() for found in result.findings or [{}])
    if output is None:
        write_table(None, names, rows)
        return next_steps.after_detection(model_file, bool(draw))
    with sole_writer(output):
        _write_coco(output, model, results()) if as_coco else write_table(output, names, rows)
    found = f"{counted(tally.pop('findings', 0), 'finding')} in {counted(len(samples), 'image')}"
    say_written(output, found, tally)
    next_steps.after_detection(model_file, bool(draw))


def _make_folders(folders: Sequence[Path], samples: Sequence[Sample]) -> None:
    """Refuses a folder in which the new files would be taken for the images, or for each other."""
    taken = {path.resolve() for path in {s.source.parent for s in samples if isinstance(s.source, Path)}}
    for folder in folders:
        make_folder(folder)
        if folder.resolve() in taken:
            raise OutputError(
                f"{folder}: holds some of the images to be searched, or is named twice. "
                "Give --draw and --masks each a folder of its own."
            )
        taken.add(folder.resolve())


def _file_names(samples: Sequence[Sample]) -> Iterator[str]:
    """Each image's own name, with its place among the inputs if another has that name too."""

    def stem(sample: Sample) -> str:
        if isinstance(frame := sample.source, Frame):
            return f"{Path(frame.clip.name).stem[:50]}-{frame.index:06}"
        return Path(str(sample).replace("\\", "/")).stem[:50]

    counts = Counter(stem(sample).casefold() for sample in samples)
    for number, name in enumerate(map(stem, samples), 1):
        yield f"{name}.png" if counts[name.casefold()] == 1 else f"{name}-{number}.png"


def _make(wanted: Sequence[str], as_coco: bool, model: Model, searched: Searched) -> Made:
    (height, width), findings, files = searched.pixels.shape[:2], searched.findings, {}
    if "picture" in wanted:
        files["picture"] = png(searched.prediction.drawn_on(searched.pixels))
    if "mask" in wanted:
        files["mask"] = png(Image.fromarray(paint(findings, width, height)).convert("L"))
    return Made((width, height), files, [coco.annotation(each) for each in findings if as_coco])


def _write_coco(output: Path, model: Model, results: Iterable[Result]) -> None:
    """Writes each annotation as it comes. If some images have an error, that is raised at the end."""
    ids = {name: number for number, name in enumerate(model.classes, 1) if name != model.policy.good}
    if model.inspects:
        ids.setdefault(ANOMALY, len(model.classes) + 1)
    images, errors, count = [], [], 0
    with destination(output) as write:
        write(f'{COCO_START} {__version__}"}}, "licenses": [], "annotations": [')
        for number, (row, findings, made) in enumerate(results, 1):
            if made is None:
                errors.append(row)
                continue
            name = Path(row.pop("path")).as_posix()
            images.append(
                {"id": number, "file_name": name, "width": made.size[0], "height": made.size[1]} | row
            )
            for found, annotation in zip(findings, made.annotations, strict=True):
                count += 1
                entry = {"id": count, "image_id": number, "category_id": ids[found["label"]]}
                write("," * (count > 1) + json.dumps(entry | annotation))
        categories = [{"id": number, "name": name} for name, number in ids.items()]
        rest = {"images": images, "categories": categories, "errors": errors}
        write("], " + json.dumps(rest).removeprefix("{"))
    raise_unusable([row["error"] for row in errors], "the key `errors`")
