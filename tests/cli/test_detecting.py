import csv
import io
import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import example, given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from pyrapool import load
from pyrapool.core.detection import Detection
from pyrapool.core.evidence import Sized
from pyrapool.core.run import Progress, Run
from pyrapool.data import rasterise, read_dataset
from pyrapool.data.layouts.exports import coco as reader
from pyrapool.deploy.gate import Limits
from pyrapool.deploy.live_model import LiveModel
from pyrapool.deploy.service import make_app
from pyrapool.inference import coco
from pyrapool.inference.findings import measure, paint
from pyrapool.inference.rules import Rule
from pyrapool.report.decisions import held_out_decisions
from pyrapool.validation.inspection import HeldOutObjects
from tests.data.test_video import write

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")

CRACK, SHORT, PIT, STAIN = (10, 8, 50, 11), (10, 36, 30, 39), (72, 12, 76, 16), (60, 28, 70, 38)
PARTS = {
    "clean": {},
    "cracks": {"crack": [CRACK, SHORT]},
    "pit": {"pit": [PIT]},
    "pit-and-stain": {"pit": [PIT], "stain": [STAIN]},
    "stain": {"stain": [STAIN]},
}


@pytest.fixture(autouse=True)
def parts(surface, tmp_path, monkeypatch):
    """The folder `in`, the same as a table with boxes, and rules that allow a small pit."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    rows = ["path,label,xmin,ymin,xmax,ymax", "in/clean.png,good,,,,"]
    for name, marks in PARTS.items():
        Image.fromarray(surface(5, **marks)).save(f"in/{name}.png")
        rows += [f"in/{name}.png,{label},{str(box)[1:-1]}" for label in marks for box in marks[label]]
    Path("in.csv").write_text("\n".join(rows))
    Path("rules.csv").write_text("label,ignore_below,max_count\npit,0.5 mm,0\n")


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_row_for_each_finding_and_for_an_image_with_none(detectors, pyrapool):
    Path("in/cut.png").write_bytes(b"cut")
    assert pyrapool("review", detectors[0], "--mm-per-pixel", 0.1)[0] == 0
    status, out, _ = pyrapool("detect", detectors[0], "in.csv", "in/cut.png", "--masks", "m", "--draw", "d")
    clean, long, short, _, _, stain, cut = table(out)
    assert out.startswith("path,label,confidence,xmin,ymin,xmax,ymax,area,length,width,verdict,error,")
    assert list(long.values())[1:-3] == [
        *("crack", "0.9", "10", "8", "50", "11", "120", "40", "3", "fail", ""),
        *("1.2", "4", "0.3", "mask"),
    ]
    assert [(row["label"], row["verdict"]) for row in (clean, stain, cut)] == [
        ("", "pass"),
        ("anomaly", "fail"),
        ("", "review"),
    ]
    assert (status, stain["sized_by"], "cut.png" in cut["error"]) == (1, "map", True)
    assert np.array_equal(
        np.asarray(Image.open(short["mask"])), 255 * (np.asarray(Image.open(short["path"])) == 0)
    )
    assert not np.asarray(Image.open(clean["mask"])).any()
    drawn = [Image.open(row["picture"]).crop((0, 0, 560, 280)).resize((96, 48)) for row in (clean, long)]
    coloured = [np.ptp(np.asarray(each), axis=2) > 20 for each in drawn]
    assert (coloured[0].any(), coloured[1][39:42, 10:30].any(), coloured[1][37, 12:28].any()) == (0, 1, 0)


def test_every_command_gives_one_verdict_and_rules_excuse_nothing_unnamed(detectors, pyrapool):
    def verdicts(model):
        service = TestClient(make_app(LiveModel(model, Progress()), Limits(), Run(), id), "http://localhost")
        files = [Path(f"in/{name}.png") for name in PARTS]
        outputs = [
            table(pyrapool("predict", model, "in")[1]),
            table(pyrapool("detect", model, "in", "--min-confidence", 0.95)[1]),
            map(json.loads, pyrapool("watch", model, "in", "--once", "--settle", 0)[1].splitlines()),
            [service.post("/detect", files={"file": (f.name, f.read_bytes())}).json() for f in files],
        ]
        found = [
            {Path(row["path"]).stem: (row["verdict"], row["reason"] or "") for row in rows}
            for rows in outputs
        ]
        predictions = load(model).detect(files)
        assert all((each.defect_score > 0) == (each.verdict == "fail") for each in predictions)
        assert (
            found
            == [dict(zip(PARTS, ((each.verdict, each.reason) for each in predictions), strict=True))] * 4
        )
        return [name for name in PARTS if found[0][name] == ("pass", "")]

    assert verdicts(detectors[0]) == ["clean"]
    assert "takes a scale" in pyrapool("review", detectors[0], "--rules", "rules.csv")[2]
    assert "0.5 mm" in pyrapool("review", detectors[0], "--rules", "rules.csv", "--mm-per-pixel", 0.1)[1]
    assert verdicts(detectors[0]) == ["clean", "pit"]
    (both,) = load(detectors[0]).detect(["in/pit-and-stain.png"])
    assert {(each.label, each.excused) for each in both.findings} == {("pit", True), ("anomaly", False)}
    (larger,) = load(detectors[0]).set_rules(mm_per_pixel=0.2).classify(["in/pit.png"])
    assert larger.verdict == "fail"
    assert "is fixed" in pyrapool("review", detectors[0], "--good", "pit")[2]
    assert "--no-verdict" in pyrapool("export", detectors[0], "-o", "m.onnx")[2]


def test_without_good_parts_any_finding_fails_and_a_faint_one_is_only_listed(detectors, surface):
    classifier = load(detectors[1])
    images = [surface(1, crack=[CRACK]), surface(1, pit=[PIT]), surface(1, pit=[(9, 9, 11, 11)])]
    *found, faint = classifier.detect(images, min_confidence=0.1)
    assert [each.verdict for each in found] == ["fail", "fail"]
    assert (len(faint.findings), faint.defect_score < 0, classifier.classify(images)[2].findings) == (
        1,
        1,
        (),
    )
    assert classifier.set_rules("rules.csv", 0.1).classify(images)[1].defect_score < 0


def test_a_detector_that_nothing_has_validated_passes_no_part(detectors, surface):
    classifier = load(detectors[1])
    model, images = classifier.model_, [surface(1), surface(1, crack=[CRACK])]
    model = replace(model, validation=replace(model.validation, ood_scores=np.zeros(0)))
    blind = replace(model.detection.figures, recall=0.0)
    for figures, verdict in ((model.detection.figures, "pass"), (None, "review"), (blind, "review")):
        classifier.model_ = replace(model, detection=replace(model.detection, figures=figures))
        assert [each.verdict for each in classifier.classify(images)] == [verdict, "fail"]


def test_no_command_advises_to_update_a_detector(detectors, pyrapool):
    for command in (["predict", "--sort-into", "sorted"], ["explain", "-o", "maps"]):
        advice = pyrapool(command[0], detectors[0], "in/pit.png", *command[1:])[2].splitlines()[-1]
        assert ("train again" in advice, "update" in advice) == (True, False)


def test_held_out_figures_count_false_findings_and_the_rules(untaught_detectors):
    model = untaught_detectors[0]
    objects = model.inspection.objects
    pits = HeldOutObjects.table([[Sized("pit", 1.0, 4, 2)]] * len(objects.near_misses), model.classes)
    objects = replace(objects, found=pits, near_misses=0 * objects.near_misses - 1)
    pitted = replace(model, inspection=replace(model.inspection, objects=objects))
    strict, lenient = (
        held_out_decisions(pitted.with_policy(rules=rules)).false_rejects.share
        for rules in ((), (Rule("pit", max_count=1),))
    )
    assert (strict, lenient < 0.5) == (1, True)


def test_coco_is_read_back_by_pycocotools_and_by_training(detectors, pyrapool):
    assert pyrapool("detect", detectors[0], "in", "-o", "found.json")[0] == 0
    reference, cracked = COCO("found.json"), np.asarray(Image.open("in/cracks.png")) == 0
    first, second = reference.loadAnns(reference.getAnnIds(imgIds=2))
    assert np.array_equal(reference.annToMask(first) | reference.annToMask(second), cracked)
    assert (first["bbox"], first["score"], reference.imgs[2]["verdict"]) == ([10, 8, 40, 3], 0.9, "fail")
    image = read_dataset("found.json", detect=True, notice=print).samples[0]
    assert [(each.label, each.region) for each in image.objects] == [("crack", CRACK), ("crack", SHORT)]
    Path("found.json").write_text(corrected := Path("found.json").read_text().replace("crack", "seam"))
    assert pyrapool("detect", detectors[0], "in", "-o", "found.json")[0] == 0
    assert Path("found-earlier.json").read_text() == corrected


@example(np.pad([[False]], 1, constant_values=True))
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7)).filter(np.any))
def test_any_mask_survives_as_one_coco_polygon(mask):
    (height, width), size = mask.shape, (mask.shape[1] + 2, mask.shape[0])
    finding = measure(Detection(0, 1, (2, 0, 2 + width, height), mask), ("a",), None)
    with patch.object(coco, "MAX_TRACED", 20):  # The larger masks are then traced in strips.
        entry = json.loads(json.dumps(coco.annotation(finding))) | {"image_id": 1, "category_id": 1}
    (runs,) = coco_masks.frPyObjects(entry["segmentation"], *size[::-1])
    assert np.array_equal(coco_masks.decode(runs), paint([finding], *size))
    document = {"images": [{"id": 1, "file_name": "a"}], "categories": [{"id": 1, "name": "a"}]}
    (item,) = reader.from_json(Path("a.json"), document | {"annotations": [entry]}, "", None).items
    assert np.array_equal(rasterise(item.marks[0].annotation(size), size), paint([finding], *size))


def test_files_of_the_users_are_left_alone(detectors, pyrapool):
    for options in (["-o", "in.csv"], ["--masks", "in"], ["--masks", "x", "--draw", "x"]):
        assert pyrapool("detect", detectors[0], "in", *options)[:2] == (1, "")
    assert (len(list(Path("in").iterdir())), Path("in.csv").read_text()[:15]) == (5, "path,label,xmin")


def test_a_video_has_rows_and_masks_by_frame(detectors, pyrapool, surface):
    write(Path("clip.mkv"), [surface(5), surface(5), surface(5, crack=[CRACK])], "ffv1", "gray")
    rows = table(pyrapool("detect", detectors[0], "clip.mkv", "--stride", 2, "--masks", "m")[1])
    assert [(row["path"], row["frame"], row["label"], Path(row["mask"]).name) for row in rows] == [
        ("clip.mkv", "0", "", "clip-000000.png"),
        ("clip.mkv", "2", "crack", "clip-000002.png"),
    ]


@pytest.mark.parametrize("kind", [0, 1])
def test_evaluate_scores_the_findings_and_the_verdicts(detectors, pyrapool, kind):
    # One crack is left unmarked, and a pit is marked where there is none.
    rows = [row for row in Path("in.csv").read_text().splitlines() if "36" not in row and "stain" not in row]
    Path("test.csv").write_text("\n".join([*rows, "in/cracks.png,pit,80,30,90,40", "in/stain.png,stain,,,,"]))
    found = json.loads(pyrapool("evaluate", detectors[kind], "test.csv", "--json")[1])
    figures = found["detection"]
    assert figures["per_class"] == pytest.approx({"crack": 1, "pit": 0.5}, abs=0.01)
    assert (figures["images"], figures["recall"], figures["false_per_image"]) == (3, 2 / 3, 1 / 3)
    assert found["inspection"]["missed_defects"]["total"] == 3
    pyrapool("review", detectors[kind], "--rules", "rules.csv", "--mm-per-pixel", 0.05)
    status, out, _ = pyrapool("evaluate", detectors[kind], "test.csv", "--against", detectors[1 - kind])
    assert (status, "mAP at IoU 0.5: 75.2%" in out) == (0, True)
    assert out.splitlines()[0].partition(" of ")[2].startswith("2 ")  # The small pit is now acceptable.
