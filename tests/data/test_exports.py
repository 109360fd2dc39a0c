import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data import load_sample, read_dataset, read_inputs
from pyrapool.data.layouts.exports.drawings import Box
from tests.data.files import held_out_part, write

UPLOADS = ["/data/upload/3/8f1c2a9b-a.png", "/data/local-files/?d=line%201/b.png", "https://host/c.png?x=1"]
RECTANGLE = {"x": 10, "y": 20, "width": 50, "height": 70, "rotation": 0, "rectanglelabels": ["dent"]}
BOX = ("a.png", ("dent",), (2, 2, 12, 9))
YOLO_LINE = "1 0.35 0.55 0.5 0.7\n"


def rows(path, notice, **options):
    samples = read_dataset(path, adding=True, notice=notice, **options).samples
    return [(s.source.name, s.labels, s.region) for s in samples]


def label_studio(root, form, annotations):
    """`annotations` holds (task, value): a list of choices, a rectangle, or `None` for a skip."""
    tasks, flat = {}, []
    for number, (task, value) in enumerate(annotations, 1):
        data = {"image": UPLOADS[task], "coil": f"c{task}"}
        is_box = isinstance(value, dict)
        result = {
            "type": "rectanglelabels" if is_box else "choices",
            "value": value if is_box else {"choices": value},
        }
        annotation = {"id": number, "result": [result] if value else [], "was_cancelled": value is None}
        tasks.setdefault(task, {"id": task, "data": data, "annotations": []})["annotations"].append(
            annotation
        )
        cell = [value] if is_box else "" if not value else value[0] if len(value) == 1 else {"choices": value}
        flat.append(
            {
                **data,
                "id": task + 1,
                "annotation_id": number,
                "annotator": 1,
                "choice": cell,
                "lead_time": 2.5,
            }
        )
    if form != "csv":
        return write(root, {"export.json": list(tasks.values()) if form == "json" else flat})
    with (root / "export.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted(flat[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(
            {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in flat
        )
    return root / "export.csv"


def coco(name="a.png", **changes):
    return {
        "images": [
            {"id": 0, "file_name": name, "width": 20, "height": 10},
            {"id": 1, "file_name": "bare.png"},
        ],
        "categories": [{"id": 0, "name": "all"}, {"id": 7, "name": "dent"}],
        "annotations": [{"image_id": 0, "category_id": 7, "bbox": [2, 2, 9.5, 7], "iscrowd": 0, **changes}],
    }


def cvat(*images):
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def image(name, shapes, subset="default"):
    return f'<image name="{name}" subset="{subset}" width="20" height="10">{shapes}</image>'


@pytest.fixture
def root(put):
    return put("photos/a.png", "photos/line 1/b.png", "photos/c.png")


@pytest.mark.parametrize("form", ["csv", "json", "min"])
class TestLabelStudio:
    def test_choices(self, root, heard, form):
        path = label_studio(root, form, [(0, ["007"]), (1, ["[red]"]), (2, None)])
        assert rows(path, heard, images=root / "photos") == [
            ("a.png", ("007",), None),
            ("b.png", ("[red]",), None),
        ]
        assert "Left out 1" in heard.text
        assert not read_dataset(path, images=root / "photos", notice=heard).multilabel

    def test_several_choices_are_multilabel(self, root, heard, form):
        path = label_studio(root, form, [(0, ["x", "y"]), (1, ["y"])])
        dataset = read_dataset(path, images=root / "photos", group_by="coil", notice=heard)
        assert dataset.multilabel
        assert [(s.labels, s.group) for s in dataset.samples] == [(("x", "y"), "c0"), (("y",), "c1")]

    @pytest.mark.parametrize("boxes", [False, True])
    def test_rectangles(self, root, heard, form, boxes):
        path = label_studio(root, form, [(0, RECTANGLE), (1, [])])
        assert rows(path, heard, images=root / "photos", boxes=boxes) == [BOX]
        assert "1 image with no box" in heard.text
        inputs = read_inputs([path], images=root / "photos", notice=heard)
        assert [(s.name, s.labels, s.region) for s in inputs] == [
            (UPLOADS[0], (), BOX[2]),
            (UPLOADS[1], (), None),
        ]

    def test_the_newest_annotation_counts(self, root, heard, form):
        path = label_studio(root, form, [(0, ["old"]), (0, ["new"])])
        assert rows(path, heard, images=root / "photos") == [("a.png", ("new",), None)]
        assert "differ" in heard.text

    def test_missing_images_name_the_option(self, root, heard, form):
        with pytest.raises(DataError, match="--images"):
            rows(label_studio(root, form, [(0, ["x"])]), heard)

    def test_ambiguous_images_are_refused_together(self, root, put, heard, form):
        put("photos/3/a.png", "photos/old/c.png")
        with pytest.raises(DataError, match=r"(?s)2 entries.*a\.png could be.*c\.png.* could be"):
            rows(
                label_studio(root, form, [(0, ["x"]), (1, ["y"]), (2, ["y"])]),
                heard,
                images=root / "photos",
            )


def test_an_unclear_column_of_choices_is_refused(root, heard):
    text = "annotation_id,annotator,url,defect,shift\n1,1,photos/a.png,dent,night\n"
    with pytest.raises(DataError, match="which of defect, shift"):
        rows(write(root, {"t.csv": text}), heard)
    assert len(read_inputs([root / "t.csv"], notice=heard)) == 1
    assert rows(write(root, {"t.csv": text.replace("night", "")}), heard) == [("a.png", ("dent",), None)]
    assert "taken from the column 'defect'" in heard.text


def test_cvat_tags_and_boxes(put, heard):
    root = put("images/a.png", "images/frame_1.PNG")
    tags = cvat(image("a.png", '<tag label="x"/><tag label="y"/>'), image("frame_1", '<tag label="x"/>'))
    write(root, {"annotations.xml": tags})
    assert rows(root, heard) == [("a.png", ("x", "y"), None), ("frame_1.PNG", ("x",), None)]
    shapes = '<box label="dent" xtl="2.4" ytl="2" xbr="11.6" ybr="9"/><points label="x"/><tag label="y"/>'
    assert rows(write(root, {"annotations.xml": cvat(image("a.png", shapes))}), heard) == [BOX]
    assert "points" in heard.text
    assert "whole images are not used" in heard.text


def test_cvat_subsets_are_parts(put, heard):
    root = put("images/Train/a.png", "images/Test/a.png")
    write(
        root, {"annotations.xml": cvat(*(image("a.png", '<tag label="x"/>', s) for s in ("Train", "Test")))}
    )
    assert held_out_part(root) == "Test"
    assert read_dataset(root, part="test", notice=heard).samples[0].source == root / "images/Test/a.png"


@pytest.mark.parametrize(
    ("file", "location", "parts"),
    [
        ("{}/_annotations.coco.json", "{}/a.png", ["train", "valid"]),
        ("annotations/instances_{}2017.json", "{}2017/a.png", ["train", "val"]),
        ("annotations/instances_{}.json", "images/{}/a.png", ["Train", "Validation"]),
    ],
)
def test_coco_parts(put, heard, file, location, parts):
    root = put(*map(location.format, parts))
    write(root, {file.format(part): coco() for part in parts} | {file.format("test"): {"images": []}})
    assert rows(root, heard) == [BOX]
    assert "no box: bare.png" in heard.text
    assert held_out_part(root) == parts[1]
    (sample,) = read_dataset(root, part="test", notice=heard).samples
    assert (sample.source, sample.group) == (root / location.format(parts[1]), "a.png")


def test_an_image_of_another_size_gets_a_notice(tmp_path, heard):
    Image.new("L", (10, 20)).save(tmp_path / "a.png")
    rows(write(tmp_path, {"a.json": coco()}), heard)
    assert "another size" in heard.text


@pytest.mark.parametrize(
    ("files", "folders", "held_out"),
    [
        ({"classes.txt": "x\ndent\n"}, [("images", "labels")], None),
        ({"classes.txt": "x\ndent\n"}, [(".", ".")], None),
        ({"obj.names": "x\ndent"}, [("obj_train_data",) * 2, ("obj_valid_data",) * 2], "valid"),
        ({"data.yaml": "names: [x, dent]\ntrain: images\nval: images"}, [("images", "labels")], None),
        (
            {
                "data.yaml": "names: [x, dent]\ntrain: ../train/images\n"
                "val: ../valid/images\ntest: ../test/images"
            },
            [("train/images", "train/labels"), ("valid/images", "valid/labels")],
            "val",
        ),
        (
            {
                "mine.yml": "path: /elsewhere\ntrain: images/train\nval: images/val\ntest:\n"
                "names:\n  0: x\n  1: dent"
            },
            [("images/train", "labels/train"), ("images/val", "labels/val")],
            "val",
        ),
        (
            {
                "data.yaml": "names: [x, dent]\ntrain: t.txt\nval: v.txt",
                "t.txt": "./images/1/a.png\nimages/1/bare.png",
                "v.txt": "data/images/2/a.png",
            },
            [("images/1", "labels/1"), ("images/2", "labels/2")],
            "val",
        ),
    ],
)
def test_yolo_layouts(put, heard, files, folders, held_out):
    root = put(*(f"{images}/{name}.png" for images, _ in folders for name in ("a", "bare")))
    write(root, files | {f"{labels}/a.txt": YOLO_LINE for _, labels in folders})
    assert rows(root, heard) == [BOX]
    assert "1 image with no box" in heard.text
    assert ("where it says for test" in heard.text) == ("../test" in files.get("data.yaml", ""))
    assert held_out_part(root) == held_out
    assert read_dataset(root, part="test", notice=heard).samples[0].source == root / folders[-1][0] / "a.png"


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_yolo_fractions_are_of_the_upright_image(tmp_path, heard, name):
    outline = "0 0.1 0.2 0.6 0.2 0.3 0.9"
    write(tmp_path, {"set/data.yaml": "names: [no, 007]", "set/labels/a.txt": YOLO_LINE + outline})
    exif = Image.Exif()
    exif[274] = 6
    Image.new("L", (10, 20)).save(tmp_path / name, exif=exif)
    with pytest.raises(DataError, match="--images"):
        rows(tmp_path / "set", heard)
    assert rows(tmp_path / "set", heard, images=tmp_path) == [
        (name, ("007",), BOX[2]),
        (name, ("no",), BOX[2]),
    ]


def test_a_damaged_image_fails_only_when_loaded(tmp_path, heard):
    write(tmp_path, {"classes.txt": "x\ny", "labels/a.txt": YOLO_LINE, "images/a.png": "oops"})
    with pytest.raises(DataError, match="not an image"):
        load_sample(read_dataset(tmp_path, adding=True, notice=heard).samples[0])


def test_bad_yolo_lines_are_refused_together(put, heard):
    root = put("images/a.png")
    lines = [
        "5 .5 .5 .1 .1",
        "0 .5 .5",
        "0 10 5 4 4",
        "0 .5 .5 0 .1",
        "0 nan .5 .1 .1",
        "0 0,5 .5 .1 .1",
        "inf 0 0 1 1",
    ]
    write(root, {"classes.txt": "x", "labels/a.txt": "\n".join(lines)})
    with pytest.raises(DataError, match=r"(?s)7 entries.*line 1: class 5 has no name.*line 3: .*fractions"):
        rows(root, heard)


def test_classes_named_images_and_labels_stay_classes(put, heard):
    assert read_dataset(put("images/a.png", "labels/b.png"), notice=heard).layout == "class folders"


@given(st.integers(1, 9000), st.data())
def test_whole_pixels_survive_six_decimals(side, data):
    low = data.draw(st.integers(0, side - 1))
    high = data.draw(st.integers(low + 1, side))
    centre, size = round((low + high) / 2 / side, 6), round((high - low) / side, 6)
    box = Box(centre - size / 2, centre - size / 2, size, size, in_fractions=True)
    assert box.placed((side, side)).region == (low, low, high, high)


def test_a_turned_box_is_covered():
    assert Box(10, 10, 8, 2, degrees=90).placed((1, 1)).region == (8, 10, 10, 18)
    assert Box(10, 10, 8, 2, degrees=90, pivot=0.5).placed((1, 1)).region == (13, 7, 15, 15)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "[" * 100_000, "200 levels deep"),
        ("a.json", '["\\ud800"]', "not readable JSON"),
        ("a.json", {"a": 1}, "neither"),
        ("a.json", [1], "entry 1"),
        ("a.json", coco(bbox=[1, 2]), "annotation 1: bbox"),
        ("a.json", coco(bbox=[1, 2, 1e999, 1]), "impossible"),
        ("a.json", coco(image_id=9), "no image has the id 9"),
        ("a.json", coco(category_id=9), "no class has the id 9"),
        ("a.json", coco("a\0" + "x" * 5000), "not found"),
        ("a.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "not plain"),
        ("a.yaml", "names: " + "[" * 600, "not readable YAML"),
        ("a.yaml", 'names: ["\\UFFFFFFFF"]', "not readable YAML"),
        ("a.yaml", "train: x", "names"),
    ],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_bad_exports_are_refused(tmp_path, heard, name, content, message):
    with pytest.raises(DataError, match=message):
        rows(write(tmp_path, {name: content}), heard)


@pytest.mark.parametrize("name", ["a.json", "a.xml", "a.yaml"])
def test_large_exports_are_refused(tmp_path, heard, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_YAML_BYTES" if name == "a.yaml" else "MAX_EXPORT_BYTES", 1)
    with pytest.raises(DataError, match="more than the limit"):
        rows(write(tmp_path, {name: "[]"}), heard)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["choices", *RECTANGLE]), inner)
    ),
    max_leaves=6,
)


@given(VALUES, st.sampled_from(["bbox", "image_id", "iscrowd"]))
def test_any_value_is_read_or_refused(tmp_path_factory, value, key):
    root = tmp_path_factory.getbasetemp()
    task = {"data": {"image": "a.png"}, "annotations": [{"result": [{"type": "choices", "value": value}]}]}
    for document in (coco(**{key: value}), [task], [{"image": "a.png", "label": value}], value):
        with pytest.raises(DataError):
            rows(write(root, {"any.json": json.dumps(document)}), [].append)
