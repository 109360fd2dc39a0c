"""Shapes, attributes and empty images, as they arrive in `Dataset.images`."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from pyrapool.core.annotation import Annotation, MaskFile, Polygons
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data import rasterise, read_dataset
from pyrapool.data.layouts.exports.run_lengths import place_runs
from pyrapool.data.rasterising import encode_runs
from tests.data.files import blob, held_out_part, write

# `blob()`, as pycocotools and Label Studio's SDK encode it.
COCO_COUNTS = "Z1460000000\\3"
BRUSH = list(bytes.fromhex("00000320391bfeaf00c27ff8ec0309ffe3b00c27ff8ec0309fff016b0000"))
COLUMN_RUNS = [42, 4, 6, 4, 6, 4, 6, 4, 6, 4, 114]
SIZE = (20, 10)


def coco(*objects):
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": 20, "height": 10}],
        "categories": [{"id": 1, "name": "dent"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [4, 2, 5, 4], **found} for found in objects
        ],
    }


def cvat(*shapes):
    images = "".join(
        f'<image name="{name}.png">{shape}</image>' for name, shape in zip("ab", shapes, strict=False)
    )
    return f"<annotations>{images}</annotations>"


def result(question, kind, names, **geometry):
    sizes = {"original_width": 20, "original_height": 10}
    return {"from_name": question, "type": kind, "value": {kind: names, **geometry}, **sizes}


def label_studio(*results):
    """A list of results for each of a.png, b.png and so on; `None` for one that nobody opened."""
    return [
        {"data": {"image": f"{name}.png"}, "annotations": [] if found is None else [{"result": found}]}
        for name, found in zip("abcd", results, strict=False)
    ]


def read(put, files, notice, **options):
    path = write(put(*(f"{name}.png" for name in "abcd")), files)
    return read_dataset(path, adding=True, notice=notice, **options)


@pytest.mark.parametrize(
    "files",
    [
        {"e.json": coco({"segmentation": [[4, 2, 9, 2, 9, 6, 4, 6]]})},
        {"e.json": coco({"segmentation": {"counts": COCO_COUNTS, "size": [10, 20]}, "bbox": None})},
        {"e.json": coco({"segmentation": {"counts": COLUMN_RUNS, "size": [10, 20]}, "iscrowd": 1})},
        {"e.json": coco({"bbox": [4.5, 1.5, 4, 5], "attributes": {"occluded": False, "rotation": 90.0}})},
        {"e.xml": cvat('<polygon label="dent" points="4,2;9,2;9,6;4,6"/>')},
        {
            "e.xml": cvat(
                '<mask label="dent" rle="1, 5, 1, 5, 1, 5, 1, 5" left="3" top="2" width="6" height="4"/>'
            )
        },
        {"e.json": label_studio([result("q", "brushlabels", ["dent"], rle=BRUSH, format="rle")])},
        {
            "e.json": label_studio(
                [result("q", "polygonlabels", ["dent"], points=[[20, 20], [45, 20], [45, 60], [20, 60]])]
            )
        },
        {"data.yaml": "names: [dent]\ntrain: .", "a.txt": "0 .2 .2 .45 .2 .45 .6 .2 .6"},
    ],
)
def test_every_shape_gives_its_region_and_its_pixels(put, heard, files):
    dataset = read(put, files, heard)
    assert [(s.labels, s.region) for s in dataset.samples] == [(("dent",), (4, 2, 9, 6))]
    assert_array_equal(rasterise(dataset.images[0].annotations[0], SIZE), blob() > 0)


def test_a_true_crowd_is_ignored_but_cvats_masks_are_objects(put, heard):
    crowd = {"segmentation": {"counts": COLUMN_RUNS, "size": [10, 20]}, "iscrowd": 1}
    dataset = read(put, {"e.json": coco({}, crowd, crowd | {"attributes": {"occluded": False}})}, heard)
    assert [a.ignored for a in dataset.images[0].annotations] == [False, True, False]
    assert len(dataset.samples) == 2


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)), st.booleans(), st.integers(-7, 7))
def test_run_lengths_match_the_mask_that_they_encode(mask, by_column, left):
    mask[-1, 0] = True
    frame = Region(left, 1, left + mask.shape[1], 1 + mask.shape[0])
    region, shape = place_runs(encode_runs(mask.T if by_column else mask), frame, by_column)
    ys, xs = np.nonzero(mask)
    assert region == (left + xs.min(), 1 + ys.min(), left + xs.max() + 1, 2 + ys.max())
    expected = np.zeros((5, 5), bool)
    for y, x in zip(ys + 1, xs + left, strict=True):
        if y < 5 and 0 <= x < 5:
            expected[y, x] = True
    assert_array_equal(rasterise(Annotation("x", region, shape), (5, 5)), expected)


def test_what_has_no_area_or_no_shape_is_still_drawn(tmp_path):
    sliver = Polygons((np.array([[1.1, 3.1], [7.1, 3.1], [7.1, 3.2]]),))
    assert rasterise(Annotation("x", shape=sliver), SIZE)[3].nonzero()[0].tolist() == list(range(1, 8))
    assert rasterise(Annotation("x"), SIZE).all()
    assert rasterise(Annotation("x", Region(-5, -5, 2, 3)), SIZE).sum() == 6
    with pytest.raises(DataError, match="20 x 10 pixels, but its image is 9 x 9"):
        rasterise(Annotation("x", shape=MaskFile(write(tmp_path, {"m.png": blob()}))), (9, 9))


BOX = {"x": 20, "y": 20, "width": 25, "height": 40}
PARTS = [("weld", "sound"), ("bolt", "broken")]
CVAT_BOX = '<box label="{}" xtl="4" ytl="2" xbr="9" ybr="6"><attribute name="state">{}</attribute></box>'


def per_region(kind, state):
    return [result("state", "choices", [state], **BOX), result("label", "rectanglelabels", [kind], **BOX)]


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ({"e.xml": cvat(*(CVAT_BOX.format(*part) for part in PARTS))}, ["weld", "bolt"]),
        ({"e.json": coco(*({"attributes": {"state": state}} for _, state in PARTS))}, ["dent", "dent"]),
        ({"e.json": label_studio(*(per_region(*part) for part in PARTS))}, ["weld", "bolt"]),
        (
            {
                "e.json": label_studio(
                    *([result("label", "choices", [k]), result("state", "choices", [s])] for k, s in PARTS)
                )
            },
            ["weld", "bolt"],
        ),
    ],
)
def test_a_second_question_or_an_attribute_is_refused_until_one_is_chosen(put, heard, files, labels):
    with pytest.raises(DataError, match=r"state \(sound, broken\).*--label-from"):
        read(put, files, heard)
    for name, expected in (("state", ["sound", "broken"]), ("label", labels)):
        assert [s.labels for s in read(put, files, heard, label_from=name).samples] == [
            (x,) for x in expected
        ]
    with pytest.raises(DataError, match="no question or attribute 'colour'"):
        read(put, files, heard, label_from="colour")


def test_answers_for_each_region_are_found_in_a_csv_export(put, heard):
    root = put("a.png", "b.png")
    boxes = [BOX | {"x": x, "rectanglelabels": ["weld"]} for x in (0, 20, 50)]
    with (root / "e.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                ["annotation_id", "annotator", "image", "label", "state"],
                [1, 1, "a.png", json.dumps(boxes), json.dumps(["sound", "broken", "sound"])],
                [2, 1, "b.png", json.dumps(boxes[:1]), "broken"],
            ]
        )
    with pytest.raises(DataError, match="--label-from"):
        read_dataset(root / "e.csv", notice=heard)
    samples = read_dataset(root / "e.csv", label_from="state", notice=heard).samples
    assert [(*s.labels, s.region.xmin) for s in samples] == [
        ("sound", 0),
        ("broken", 4),
        ("sound", 10),
        ("broken", 0),
    ]


def test_an_attribute_that_never_varies_gets_a_notice(put, heard):
    read(put, {"e.xml": cvat(CVAT_BOX.format("weld", "new"), CVAT_BOX.format("bolt", "new"))}, heard)
    assert "never vary: state" in heard.text


def test_an_object_without_the_chosen_answer_is_no_good_part(put, heard):
    files = {"e.xml": cvat(CVAT_BOX.format("weld", "broken"), CVAT_BOX.format("weld", "__undefined__"))}
    assert [image.reviewed for image in read(put, files, heard, label_from="state").images] == [True, False]
    assert "1 annotation with no 'state'" in heard.text


@pytest.mark.parametrize(
    ("files", "reviewed"),
    [
        ({"e.json": label_studio(per_region("a", "b")[1:], [], None)}, [True, True, False]),
        ({"e.xml": cvat(CVAT_BOX.format("a", ""), "")}, [True, False]),
        ({"data.yaml": "nc: 1\ntrain: .", "a.txt": "0 .5 .5 .2 .2", "b.txt": ""}, [True, True, False, False]),
    ],
)
def test_images_left_empty_are_kept_apart_from_those_never_looked_at(put, heard, files, reviewed):
    dataset = read(put, files, heard)
    assert ([image.reviewed for image in dataset.images], len(dataset.samples)) == (reviewed, 1)


def yolo(put, description, *parts):
    root = put(*(f"images/{part}/a.png" for part in parts))
    return write(
        root, {"data.yaml": description} | {f"labels/{part}/a.txt": "0 .5 .5 .2 .2" for part in parts}
    )


@pytest.mark.parametrize("line", ["valid: images/valid", "Validation: images/valid", "val: gone", ""])
def test_yolos_validation_part_is_found(put, heard, line):
    path = yolo(put, f"nc: 2\ntrain: images/train\n{line}", "train", "valid")
    (sample,) = read_dataset(path, part="test", notice=heard).samples
    assert (sample.name, sample.labels) == ("images/valid/a.png", ("0",))


def test_yolos_training_part_never_stands_in_for_a_lost_one(put, heard):
    path = yolo(put, "names: [dent]\ntrain: images/train\nval: images/val", "train")
    assert held_out_part(path) is None
    with pytest.raises(DataError, match="no part 'test'"):
        read_dataset(path, part="test", notice=heard)
    with pytest.raises(DataError, match=r"only one class of boxes, 'dent'.*--detect"):
        read_dataset(path, notice=heard)
    (sample,) = read_dataset(path, detect=True, notice=heard).samples
    assert sample.region is None and [each.label for each in sample.objects] == ["dent"]


def test_label_studios_yolo_export_has_its_own_numbers_and_names(put, heard):
    root = put("photos/part 7.png")
    notes = {"categories": [{"id": 3, "name": "dent"}], "info": {"contributor": "Label Studio"}}
    write(
        root,
        {"e/classes.txt": "dent\n", "e/notes.json": notes, "e/labels/8f1c2a9b-part_7.txt": "3 .5 .5 .2 .2"},
    )
    (sample,) = read_dataset(root / "e", images=root / "photos", adding=True, notice=heard).samples
    assert (sample.source.name, sample.labels) == ("part 7.png", ("dent",))


def test_the_command_passes_on_which_is_the_label(put, pyrapool):
    path = write(put("a.png", "b.png"), {"e.xml": cvat(*(CVAT_BOX.format(*part) for part in PARTS))})
    status, _, message = pyrapool("train", path, "-o", path.with_name("m"), "--label-from", "colour")
    assert (status, "'colour'" in message) == (1, True)
