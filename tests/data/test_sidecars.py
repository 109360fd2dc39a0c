"""LabelMe's JSON and VOC's XML, in a file for each image."""

import base64

import pytest
from numpy.testing import assert_array_equal

from pyrapool.core.errors import DataError
from pyrapool.data import rasterise, read_dataset
from tests.data.files import blob, held_out_part, write

CORNERS = [[4, 2], [9, 2], [9, 6], [4, 6]]


def labelme(image, *shapes, **flags):
    return {"version": "5.4.1", "flags": flags, "shapes": list(shapes), "imagePath": image, "imageData": None}


def shape(label, kind="polygon", points=CORNERS, **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}, **more}


def rows(path, notice, **options):
    return [(s.source.name, s.labels, s.region) for s in read_dataset(path, notice=notice, **options).samples]


def test_flags_are_the_labels_whatever_the_folders_are_called(put, heard):
    root = put("monday/a.jpg", "monday/b.jpg", "tuesday/a.jpg", "tuesday/unseen.jpg")
    files = {
        "monday/a.json": labelme("before renaming.jpg", ok=True, dent=False),
        "labels/b.json": labelme("..\\monday\\b.jpg", ok=False, dent=True),
        "tuesday/a.json": labelme("a.jpg", ok=False, dent=True),
        "tuesday/camera.json": {"exposure": 3},
    }
    write(root, files)
    samples = read_dataset(root, notice=heard).samples
    expected = {"monday/a.jpg": ("ok",), "monday/b.jpg": ("dent",), "tuesday/a.jpg": ("dent",)}
    assert {sample.name: sample.labels for sample in samples} == expected
    assert "no label: tuesday/unseen.jpg" in heard.text
    assert {labels for _, labels, _ in rows(root, heard, label_from="folder")} == {("monday",), ("tuesday",)}


def test_each_kind_of_shape_is_placed(put, heard):
    root = put("a.png", "empty.png", "dotted.png")
    patch = base64.b64encode(write(root / ".patch", {"m.png": blob()[2:6, 4:9] // 255}).read_bytes()).decode()
    same = [
        shape("x"),
        shape("x", "rectangle", [[9, 6], [4, 2]]),
        shape("x", "mask", [[4, 2], [8, 5]], mask=patch),
    ]
    others = [shape("y", "circle", [[10, 5], [13, 5]]), shape("y", "linestrip", [[1.5, 1.5], [6.5, 1.5]])]
    write(root, {"a.json": labelme("a.png", *same, *others), "empty.json": labelme("empty.png")})
    write(root, {"dotted.json": labelme("dotted.png", shape("x", "point", [[1, 1]]))})
    dataset = read_dataset(root, notice=heard)
    assert [s.region for s in dataset.samples] == [(4, 2, 9, 6)] * 3 + [(7, 2, 13, 8), (1, 1, 7, 2)]
    *masks, circle, line = (rasterise(a, (20, 10)) for a in dataset.images[0].annotations)
    for mask in masks:
        assert_array_equal(mask, blob() > 0)
    assert (circle.sum(), line.sum()) == (32, 6)
    assert [(i.name, i.reviewed) for i in dataset.images[1:]] == [("dotted.png", False), ("empty.png", True)]


@pytest.mark.parametrize("label", ["Dent", "defect"])
def test_class_folders_stay_if_the_files_only_say_where(put, heard, label):
    root = put("train/good/a.png", "train/dent/b.png", "test/dent/c.png")
    write(root, {"train/dent/b.json": labelme("b.png", shape(label))})
    dataset = read_dataset(root, notice=heard)
    assert [(s.labels, s.region) for s in dataset.samples] == [(("dent",), None), (("good",), None)]
    assert [a.region for a in dataset.images[0].annotations] == [None, (4, 2, 9, 6)]
    assert held_out_part(root) == "test"


def test_a_tables_rows_get_the_polygons_beside_their_images(put, heard):
    root = put("a.png", "b.png")
    far = shape("Pit", points=[[12, 1], [18, 1], [12, 8]])
    write(root, {"a.json": labelme("a.png", far, shape("Pit")), "b.json": labelme("b.png", shape("Pit"))})
    text = "path,label,xmin,ymin,xmax,ymax\na.png,pit,4,2,10,6\nb.png,rust,,,,\na.png,pit,0,7,3,9"
    dataset = read_dataset(write(root, {"t.csv": text}), notice=heard)
    assert [sample.name for sample in dataset.samples] == ["a.png", "b.png", "a.png"]
    (outlined, bare), (whole,) = (image.annotations for image in dataset.images)
    assert (outlined.label, outlined.region, bare.shape, whole.region) == ("pit", (4, 2, 10, 6), None, None)
    for annotation in (outlined, whole):
        assert_array_equal(rasterise(annotation, (20, 10)), blob() > 0)


def test_bad_files_are_refused_together(put, heard):
    root = put("a.png", "b.png")
    write(
        root, {"a.json": '{"shapes": [], "imageP', "b.json": labelme("b.png", shape("x", "circle", [[1, 1]]))}
    )
    with pytest.raises(DataError, match=r"(?s)a\.json: not readable.*b\.json: a circle"):
        rows(root, heard)


def voc(maker, label, *corners):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    found = f"<object><name>{label}</name><bndbox>{box}</bndbox></object>"
    return f"<annotation><filename>old.png</filename>{maker}{found}</annotation>"


@pytest.mark.parametrize(
    ("image", "xml", "maker", "corners", "held_out"),
    [
        (
            "images/{}.png",
            "Annotations/{}.xml",
            "<owner><name>Label Studio</name></owner>",
            (4, 2, 9, 6),
            None,
        ),
        (
            "train/{}.png",
            "train/{}.xml",
            "<source><database>roboflow.com</database></source>",
            (5, 3, 10, 7),
            "valid",
        ),
        ("{}.png", "{}.xml", "", (5, 3, 9, 6), None),
    ],
)
def test_voc_files_as_each_program_writes_them(put, heard, image, xml, maker, corners, held_out):
    files = {xml.format(name): voc(maker, name.upper(), *corners) for name in "ab"}
    root = put(image.format("a"), image.format("b"), *["valid/c.png"] * bool(held_out))
    write(root, files | ({"valid/c.xml": voc(maker, "A", *corners)} if held_out else {}))
    assert rows(root, heard) == [("a.png", ("A",), None), ("b.png", ("B",), None)]
    assert rows(root, heard, boxes=True) == [("a.png", ("A",), (4, 2, 9, 6)), ("b.png", ("B",), (4, 2, 9, 6))]
    assert held_out_part(root) == held_out
