"""The ways in which a table gives an image several labels."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyrapool.core.errors import DataError
from pyrapool.data import read_dataset
from pyrapool.data.layouts.label_cells import parse_label_cells
from tests.data.files import held_out_part, write

TASK = {"1.jpg": {"dent"}, "2.jpg": {"oil stain"}, "3.jpg": {"dent", "oil stain"}}


def task(path, notice, **options):
    dataset = read_dataset(path, notice=notice, **options)
    return dataset.multilabel, {sample.source.name: set(sample.labels) for sample in dataset.samples}


@pytest.mark.parametrize("folder", ["", "train_images/"])
@pytest.mark.parametrize(
    "text",
    [
        "image,labels\n1.jpg,dent\n2.jpg,oil stain\n3.jpg,oil stain dent",
        'id,tags\n1,dent\n2,oil stain\n3,"dent, oil stain"',
        "image_id,label\n1,dent\n2,oil stain\n3,dent;oil stain",
        "image,labels\n1.jpg,['dent']\n2.jpg,['oil stain']\n3.jpg,\"['dent', 'oil stain']\"",
        "ImageId,ClassId\n3,dent\n1,dent\n2,oil stain\n3,oil stain\n1,dent",
        "filename, dent, oil stain\n1.jpg, 1, 0\n2.jpg, 0, 1\n3.jpg, 1, 1",
        "Image\n\nid;dent;oil stain\n1;TRUE;0\n2;FALSE;1,0\n3;1;yes",
        "id,dent,oil stain,remarks\n1.0,1,,late\n2.0,,1,\n3.0,1,1e0,",
    ],
)
def test_every_form_is_the_same_task(put, heard, text, folder):
    root = put(*(folder + name for name in [*TASK, "4.jpg"]), "test_images/1.jpg")
    assert task(write(root, {"train.csv": text}), heard) == (True, TASK)
    assert "1 image that no row" in heard.text


@pytest.mark.parametrize(
    ("cells", "several", "last"),
    [
        (["red iron", "iron sheet ash"], True, ("iron sheet ash",)),
        (["scratch", "deep scratch"], False, ("deep scratch",)),
        (["dent", "dent, deep"], False, ("dent, deep",)),
        (["a|b", "a", "b", "a b"], True, ("a b",)),
        (["scratch", "deep scratch|"], True, ("deep scratch",)),
        (["a,b", "b,c"], True, ("b", "c")),
        (["clear primary", "clear primary slash_burn"], True, ("clear", "primary", "slash_burn")),
    ],
)
def test_a_cell_is_cut_only_on_evidence(cells, several, last):
    assert parse_label_cells(cells, several)[cells[-1]] == last


@pytest.mark.parametrize("cells", [["scratch", "deep scratch"], ["pit", "a, b"], ["a", "b", "a b", "c d"]])
def test_a_doubtful_cell_is_refused(cells):
    with pytest.raises(DataError, match=f"'{cells[-1]}' could be one class or several"):
        parse_label_cells(cells, several=True)


NAMES = ["dent", "oil stain", "007", "rolled in scale"]


@given(st.lists(st.lists(st.sampled_from(NAMES), unique=True)), st.sampled_from(["|", ",", ", ", ";", " "]))
def test_joined_labels_come_back(rows, mark):
    rows = [*([name] for name in NAMES), NAMES, *rows]
    parsed = parse_label_cells(map(mark.join, rows), several=True)
    assert [list(parsed[mark.join(row)]) for row in rows] == rows


def test_roboflows_tables_are_parts_and_its_unlabeled_column_is_no_class(put, heard):
    root = put("train/a.jpg", "train/b.jpg", "train/c.jpg", "valid/a.jpg")
    header = "filename, Unlabeled, mask\n"
    rows = {"train": "a.jpg, 0, 1\nb.jpg, 0, 0\nc.jpg, 1, 0", "valid": "a.jpg, 0, 0"}
    write(root, {f"{part}/_classes.csv": header + text for part, text in rows.items()})
    assert task(root, heard) == (True, {"a.jpg": {"mask"}, "b.jpg": set()})
    assert "no label: c.jpg" in heard.text
    assert held_out_part(root) == "valid"


def test_another_column_is_the_label_only_if_it_is_named(put, heard):
    table = write(put("a.png", "b.png"), {"t.csv": "path,Kind,night\na.png,x,0\nb.png,y,1"})
    with pytest.raises(DataError, match="--label-from"):
        task(table, heard)
    assert task(table, heard, label_from="kind") == (False, {"a.png": {"x"}, "b.png": {"y"}})


@pytest.mark.parametrize(
    ("text", "message"),
    [("a.png,OK\na.png,dent", "a.png: OK, dent"), ("a,x\nb,y", r"row 3: b could be any of .*b\.jpg")],
)
def test_contradictions_and_unclear_ids_are_refused(put, heard, text, message):
    with pytest.raises(DataError, match=message):
        task(write(put("a.png", "b.png", "b.jpg"), {"t.csv": f"path,label\n{text}"}), heard)


def test_bad_one_hot_cells_are_refused_by_row(put, heard):
    table = write(put("a.png"), {"t.csv": "path,x,y\na.png,1,0\na.png,,1\na.png,0,n/a"})
    with pytest.raises(DataError, match=r"(?s)row 3: the cell of 'x' is ''.*row 4: the cell of 'y' is 'n/a'"):
        task(table, heard)


def test_a_region_may_show_several_classes_or_none(put, heard):
    text = "path,labels,xmin,ymin,xmax,ymax\na.png,x|y,0,0,5,5\na.png,,5,0,9,5"
    dataset = read_dataset(write(put("a.png"), {"t.csv": text}), notice=heard)
    assert [(s.labels, s.region) for s in dataset.samples] == [(("x", "y"), (0, 0, 5, 5)), ((), (5, 0, 9, 5))]
    assert [[a.label for a in image.annotations] for image in dataset.images] == [["x", "y"]]
