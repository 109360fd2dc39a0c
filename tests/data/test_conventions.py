"""What labelling programs mean by what they write, and by what they leave out."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from skimage.measure import points_in_poly

from pyrapool.core.annotation import Annotation, Polygons
from pyrapool.core.errors import DataError
from pyrapool.data import load_sample, rasterise, read_dataset
from pyrapool.data.objects import ground_truth
from tests.data.files import blob, held_out_part, write
from tests.data.test_annotations import BOX, COLUMN_RUNS, SIZE, coco, cvat, label_studio, result
from tests.data.test_sidecars import labelme, shape, voc

LINE = "0 .325 .4 .25 .4"
NOTES = {"categories": [{"id": 0, "name": "dent"}], "info": {"contributor": "Label Studio"}}


def truth_of(path, size=SIZE):
    sample = read_dataset(path, detect=True, notice=print).samples[0]
    return ground_truth(sample, ["dent"], size)


def square(label, left, top, side, group=None):
    corners = [[left, top], [left + side, top], [left + side, top + side], [left, top + side]]
    return shape(label, points=corners, group_id=group)


@pytest.mark.parametrize(
    ("shapes", "areas", "ignored"),
    [
        ([square("dent", 1, 1, 8), square("_background_", 3, 3, 4)], [48], 0),
        ([square("_background_", 0, 0, 10), square("dent", 1, 1, 8)], [64], 0),
        ([square("dent", 3, 3, 2), square("_background_", 2, 2, 4), square("dent", 12, 1, 3)], [9], 0),
        ([square("dent", 1, 1, 4), square("__ignore__", 12, 1, 3)], [16], 1),
        ([square("dent", 1, 1, 4, 0), square("dent", 6, 1, 2, 1), square("dent", 12, 1, 3, 0)], [25, 4], 0),
    ],
)
def test_labelmes_background_ignore_and_groups(put, shapes, areas, ignored):
    truth = truth_of(write(put("a.png"), {"a.json": labelme("a.png", *shapes)}).parent)
    assert [(each.label, each.mask.sum()) for each in truth.objects] == [(0, area) for area in areas]
    assert [each.label for each in truth.ignored] == [0] * ignored


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc("<size><width>20</width><height>10</height></size>", "dent", 5, 3, 9, 6)},
        {"e.json": coco({"segmentation": [[4, 2, 9, 2, 9, 6, 4, 6]]})},
        {"e.json": coco({"segmentation": {"counts": COLUMN_RUNS, "size": [10, 20]}})},
    ],
)
def test_shapes_in_stored_pixels_are_turned_with_their_image(tmp_path, files, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(blob()).save(tmp_path / "a.png", exif=exif)
    (sample,) = read_dataset(write(tmp_path, files).parent, detect=True, notice=print).samples
    upright, (found,) = load_sample(sample)[0] > 0, sample.objects
    assert_array_equal(rasterise(found, (10, 20)), upright)
    assert (found.region.cut(upright).sum(), found.region.width * found.region.height) == (20, 20)


@pytest.mark.parametrize(
    ("points", "length"), [("1,1;4,4;15,4", 15), ("1,1;4,4;4,8", 8), ("2,10;9,10", 8), ("2,2.97;9,2.97", 8)]
)
def test_a_polyline_keeps_its_level_stretches(put, points, length):
    path = write(put("a.png"), {"e.xml": cvat(f'<polyline label="dent" points="{points}"/>')})
    assert [each.mask.sum() for each in truth_of(path).objects] == [length]


@given(st.integers(0, 10**6))
def test_a_polygon_covers_the_pixels_whose_centres_it_holds(seed):
    vertices = np.random.default_rng(seed).uniform(-4, 24, (7, 2))
    expected = points_in_poly(np.argwhere(np.ones(SIZE)) + 0.5, vertices).reshape(SIZE).T
    if expected.any():
        assert_array_equal(rasterise(Annotation("x", shape=Polygons((vertices,))), SIZE), expected)


@pytest.mark.parametrize(
    ("files", "is_good"),
    [
        ({"classes.txt": "dent"}, True),
        ({"classes.txt": "dent\ncrack"}, False),
        ({"classes.txt": "dent\nnone"}, True),
        ({"classes.txt": "dent\ncrack", "labels/val/c.txt": "1 .5 .5 .2 .2"}, True),
        ({"classes.txt": "dent", "notes.json": NOTES}, False),
    ],
)
def test_an_empty_label_file_is_a_good_part_unless_shapes_may_have_been_dropped(put, heard, files, is_good):
    root = put("images/train/a.png", "images/train/b.png", "images/train/ok/d.png", "images/val/c.png")
    write(root, {"labels/train/a.txt": LINE, "labels/train/b.txt": "", "labels/train/ok/d.txt": ""} | files)
    samples = read_dataset(root, detect=True, notice=heard).samples
    assert [s.source.stem for s in samples if s.labels == ("good",)] == ["b"] * is_good + ["d"]
    assert ("Not taken for good parts" if not is_good else "Took 1 image") in heard.text


@pytest.mark.parametrize(
    ("owner", "files"),
    [("<owner><name>Label Studio</name></owner>", {}), ("", {"labelmap.txt": "dent:1,2,3::\ncrack:4,5,6::"})],
)
def test_a_voc_file_that_lost_its_shapes_is_no_good_part(put, owner, files):
    root = put("JPEGImages/a.png", "JPEGImages/b.png")
    write(root / "Annotations", {"a.xml": voc(owner, "dent", 5, 3, 9, 6)})
    write(root, files | {"Annotations/b.xml": f"<annotation>{owner}</annotation>"})
    assert [s.source.stem for s in read_dataset(root, detect=True, notice=print).samples] == ["a"]


@pytest.mark.parametrize("points", [".3 .3 2", ".3 .3 2 .9 .9 2", "0.0 0.0 0 .9 .9 2.0", "0 0 0 0 0 0"])
def test_key_points_after_a_box_are_no_outline(put, points):
    root = put("images/a.png")
    write(root, {"classes.txt": "dent", "labels/a.txt": f"{LINE} {points}"})
    assert [(each.box, each.mask) for each in truth_of(root).objects] == [((4, 2, 9, 6), None)]


def test_label_studios_turned_box_is_refused_where_it_shows(put):
    root = put("images/a.png")
    write(root, {"classes.txt": "dent", "notes.json": NOTES, "labels/a.txt": "0 .9 .2 .6 .1"})
    with pytest.raises(DataError, match=r"a\.txt: .*turned.*as JSON"):
        truth_of(root)


def test_an_object_that_label_studio_imported_twice_is_one(put):
    outline = [[20, 20], [45, 20], [45, 60], [20, 60]]
    results = [
        result("label_rectangles", "rectanglelabels", ["dent"], **BOX),
        result("labelpolygons", "polygonlabels", ["dent"], points=outline),
        result("label_rectangles", "rectanglelabels", ["dent"], **BOX | {"x": 60}),
    ]
    objects = truth_of(write(put("a.png"), {"e.json": label_studio(results)})).objects
    assert [(each.box, each.mask is None) for each in objects] == [
        ((4, 2, 9, 6), False),
        ((12, 2, 17, 6), True),
    ]


@pytest.mark.parametrize(
    ("names", "held_out"), [(["annotations.json"], None), (["ann/my_train.json", "ann/my_val.json"], "val")]
)
def test_a_coco_file_of_any_name_is_found_in_its_folder(put, names, held_out):
    root = put("JPEGImages/a.png", "Visualization/b.png")
    write(root, dict.fromkeys(names, coco({})))
    assert ([each.box for each in truth_of(root).objects], held_out_part(root)) == ([(4, 2, 9, 6)], held_out)


def test_a_file_of_findings_does_not_relabel_its_folder(put):
    root = put("a/a.png", "b/b.png")
    write(root, {"found.json": json.dumps({"info": {"description": "Findings of pyrapool"}} | coco({}))})
    assert read_dataset(root, notice=print).layout == "class folders"
