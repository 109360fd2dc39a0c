"""The label table: what `train` reads of it, and all that could lose a label."""

import errno
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from pyrapool import Region
from pyrapool.core.errors import DataError, OutputError
from pyrapool.data import read_dataset
from pyrapool.data.names import normal_name
from pyrapool.workbench.labels import Change, ConflictError, Edit, Setup, renamed_classes
from pyrapool.workbench.table import Mark

BOX = Region(20, 12, 30, 22)


def as_trained(data, **options):
    samples = read_dataset(data, adding=True, notice=lambda _: None, **options).samples
    return [(sample.source.name, sample.labels, *filter(None, [sample.region])) for sample in samples]


NAMES = st.sampled_from(["edge", "crack", "edge crack", "edge, crack", "=1+1", "007", "['a']"]) | st.text(
    "ab ,;\"'=é傷<>", min_size=1, max_size=5
).map(normal_name).filter(bool)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.tuples(NAMES, NAMES, NAMES))
def test_train_and_the_next_session_read_each_name_as_typed(
    open_session, write_parts, give, tmp_path, labels
):
    files = ['=é, "傷".png', "a#%20.png", "sub/b.png"]
    folder = write_parts(tmp_path, files)
    give(session := open_session(folder), dict(zip(files, labels, strict=True)))
    assert [found for _, found in as_trained(folder)] == [(label,) for label in labels]
    assert open_session(folder).labels.table.marks == session.labels.table.marks


def test_a_name_made_of_two_others_stays_one_class(open_session, few, give):
    give(open_session(few), {"a.png": "edge", "b.png": "crack", "c.png": "edge crack"})
    assert as_trained(few)[2] == ("c.png", ("edge crack",))


def test_boxes_are_objects_only_when_asked_for(open_session, few, give):
    marks = {"a.png": (Mark("dent"), Mark("pit", BOX)), "b.png": (Mark("pit", BOX),), "c.png": "good"}
    give(open_session(few), marks)
    assert as_trained(few) == [("a.png", ("dent",)), ("b.png", ("pit",)), ("c.png", ("good",))]
    assert as_trained(few, boxes=True) == [("a.png", ("pit",), BOX), ("b.png", ("pit",), BOX)]


def test_an_edit_of_what_another_tab_has_changed_is_refused_whole(open_session, few, give):
    give(session := open_session(few), {"a.png": "dent"})
    stale = [Change(name=name, before=(), after=(Mark("pit"),)) for name in ("b.png", "a.png")]
    with pytest.raises(ConflictError, match=r"changed a\.png"):
        session.labels.apply(Edit(changes=stale))
    with pytest.raises(ConflictError, match="the classes"):
        session.labels.apply(Edit(setup=(Setup(), Setup(classes=("pit",)))))
    assert as_trained(few) == [("a.png", ("dent",))]


def test_two_processes_keep_each_others_labels_and_classes(open_session, few, give):
    first, second = open_session(few), open_session(few)
    first.labels.apply(Edit(setup=(Setup(), Setup(classes=("unused", "fine"), good="fine"))))
    give(first, {"a.png": "dent"})
    give(second, {"b.png": "fine"})
    assert as_trained(few) == [("a.png", ("dent",)), ("b.png", ("fine",))]
    assert open_session(few).labels.setup == Setup(classes=("unused", "fine", "dent"), good="fine")


def test_a_second_process_keeps_the_choice_of_the_good_class(open_session, few, give):
    give(first := open_session(few), {"a.png": "fine"})
    second = open_session(few)
    first.labels.apply(Edit(setup=(first.labels.setup, Setup(classes=("fine",), good="fine"))))
    give(second, {"b.png": "dent"})
    assert (second.labels.good, open_session(few).labels.good) == ("fine", "fine")


def test_an_edit_may_be_sent_again_but_not_to_another_folder(open_session, few):
    labels, changes = open_session(few).labels, [Change(name="a.png", before=(), after=(Mark("pit"),))]
    with pytest.raises(ConflictError, match="another folder"):
        labels.apply(Edit(changes=changes, table="/elsewhere/pyrapool-labels.csv"))
    for _ in range(2):
        labels.apply(Edit(changes=changes, table=str(labels.path)))
    assert as_trained(few) == [("a.png", ("pit",))]


def test_a_class_is_known_as_renamed_only_if_all_its_marks_agree():
    def marks(labels):
        return {str(number): (Mark(label),) for number, label in enumerate(labels)}

    assert renamed_classes(marks("aabbccdde"), marks("bbaacxxy")) == {"a": "b", "b": "a"}


def test_outlines_boxes_and_plain_labels_share_a_table(open_session, few, give):
    outlined = Mark("pit", Region(1, 2, 3, 4), (35, 2, 67, 1))
    give(session := open_session(few), {"a.png": (outlined,), "b.png": (Mark("pit", BOX),), "c.png": "pit"})
    assert open_session(few).labels.table.marks == session.labels.table.marks
    assert [labels for _, labels in as_trained(few)] == [("pit",)] * 3
    (few / "a.png").unlink()  # Training leaves it out, as any image that cannot be read.
    assert len(as_trained(few)) == 3


def test_a_spreadsheets_edit_is_taken_up_and_what_it_drops_is_kept(open_session, few, give):
    give(session := open_session(few), {"a.png": "dent", "b.png": "pit"})
    table, earlier = session.labels.path, session.labels.path.read_text()
    table.write_text("\ufeffPath;Label;Note\r\na.png;dent;ask Q\r\nb.png;;\r\ngone.png;pit;\r\n", "utf-8")
    give(session, {"a.png": "scratch", "c.png": "pit"})
    assert table.read_text() == "path,label,Note\na.png,scratch,ask Q\nc.png,pit,\ngone.png,pit,\n"
    assert (few / "pyrapool-labels-earlier.csv").read_text() == earlier
    assert "b.png. The table as it was before is kept as" in session.notices[0]


def test_the_users_cells_in_a_row_without_a_label_are_kept(open_session, few, give):
    (few / "pyrapool-labels.csv").write_text(typed := "path,label,Note\na.png,dent,\nb.png,,ask Q\n")
    give(session := open_session(few), {"c.png": "pit"})
    give(session, {"c.png": "dent"})
    assert [copy.read_text() for copy in few.glob("*-earlier*.csv")] == [typed]


@pytest.mark.parametrize(
    "broken", [b'path,label\n"a.png,dent\n', b"path,label\na.png,\xe9\n", b"path,kind\na,b\n"]
)
def test_a_table_that_cannot_be_read_is_never_overwritten(open_session, few, give, broken):
    give(session := open_session(few), {"a.png": "dent"})
    (table := session.labels.path).write_bytes(broken)
    for each in (session, open_session(few)):
        with pytest.raises(DataError, match=table.name):
            give(each, {"b.png": "pit"})
        assert table.name in each.status()["problem"]
    assert table.read_bytes() == broken
    table.unlink()
    give(session, {"b.png": "pit"})
    assert as_trained(few) == [("a.png", ("dent",)), ("b.png", ("pit",))]


def test_a_full_disk_refuses_the_edit_and_keeps_the_table(open_session, few, give, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    give(session := open_session(few), {"a.png": "dent"})
    files = {path: path.read_bytes() for path in few.iterdir()}
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OutputError, match="No space left"):
        give(session, {"a.png": "pit"})
    with pytest.raises(OutputError, match="No space left"):
        session.labels.apply(Edit(setup=(session.labels.setup, Setup(classes=("dent",), good="dent"))))
    assert (session.labels.table.marks, session.labels.good) == ({"a.png": (Mark("dent"),)}, None)
    assert {path: path.read_bytes() for path in few.iterdir()} == files


@pytest.mark.parametrize(
    "marks",
    [
        {"../x.png": "dent"},
        {"a.png": "a|b"},
        {"a.png": "a\nb"},
        {"a.png": (Mark("dent", Region(5, 5, 5, 9)),)},
        {"a.png": (Mark("dent", BOX, (1, 2, 3)),)},
        {"a.png": (Mark("dent", BOX, (1,) * 70_000),)},
    ],
)
def test_what_the_table_could_not_give_back_is_refused(open_session, few, give, marks):
    with pytest.raises(DataError):
        give(session := open_session(few), marks)
    assert not session.labels.path.exists()


def test_class_folders_keep_their_split_and_masks(open_session, write_parts, give, tmp_path):
    write_parts(
        tmp_path, ["train/good/a.png", "train/good/b.png", "val/pit/v.png", "test/pit/c.png", "new.png"]
    )
    (tmp_path / "ground_truth/pit").mkdir(parents=True)
    (mask := Image.new("L", (40, 32))).paste(255, BOX)
    mask.save(tmp_path / "ground_truth/pit/c_mask.png")
    session = open_session(tmp_path)
    assert (session.status()["imported"], len(session.folder.files)) == ("class folders", 5)
    assert not session.labels.path.exists()
    give(session, {"train/good/b.png": "pit", "new.png": "good"})
    assert as_trained(tmp_path) == [("new.png", ("good",)), ("a.png", ("good",)), ("b.png", ("pit",))]
    assert as_trained(tmp_path, part="val") == [("v.png", ("pit",))]
    (tested,) = read_dataset(tmp_path, part="test", notice=print).images
    assert (tested.source.name, tested.annotations[0].shape.path.name) == ("c.png", "c_mask.png")


def test_an_export_of_polygons_opens_with_its_table_kept_elsewhere(open_session, few, give, tmp_path):
    images = [{"id": n, "file_name": f"{name}.png", "width": 40, "height": 32} for n, name in enumerate("ab")]
    box = {"id": 1, "image_id": 0, "category_id": 1, "bbox": [20, 12, 10, 10]}
    box["segmentation"] = [[20, 12, 30, 12, 30, 22, 20, 22]]
    export = {"images": images, "annotations": [box], "categories": [{"id": 1, "name": "pit"}]}
    (few / "coco.json").write_text(json.dumps(export))
    files, home = set(few.iterdir()), tmp_path / "work"
    give(open_session(few / "coco.json", home=home), {"c.png": "good"})
    runs = tuple(number for x in range(20, 30) for number in (32 * x + 13, 10))
    marks = {"a.png": (Mark("pit", BOX, runs),), "c.png": (Mark("good"),)}
    assert open_session(few, home=home).labels.table.marks == marks
    assert [labels for _, labels in as_trained(home, detect=True)] == [("pit",), ("good",)]
    assert set(few.iterdir()) == files


def test_a_multi_label_table_keeps_its_groups_and_its_empty_rows(open_session, few, give):
    (few / "own.csv").write_text("path,labels,group\na.png,dent|pit,coil 1\nb.png,,coil 2\n")
    give(open_session(few / "own.csv"), {"c.png": "pit"})
    samples = read_dataset(few, notice=print).samples
    expected = [(("dent", "pit"), "coil 1"), ((), "coil 2"), (("pit",), None)]
    assert [(sample.labels, sample.group) for sample in samples] == expected


def test_a_lone_subfolder_is_no_class(open_session, write_parts, tmp_path):
    session = open_session(write_parts(tmp_path, ["monday/a.png", "monday/b.png"]))
    assert (session.labels.table.marks, session.notices) == ({}, [])


def test_the_commands_refuse_with_the_way_on(pyrapool, few, tmp_path):
    status, _, message = pyrapool("train", few, "-o", tmp_path / "m.pyra")
    assert (status, f"pyrapool workbench {few}" in message) == (1, True)
    (tmp_path / "empty").mkdir()
    for name, cause in (("empty", "No images in"), ("missing", "no such file")):
        status, _, message = pyrapool("workbench", tmp_path / name, "--no-browser")
        assert (status, cause in message) == (1, True)
