import pytest

from pyrapool.core.errors import DataError
from pyrapool.data import read_dataset
from tests.data.files import held_out_part


def annotation(*objects):
    template = (
        "<object><name>{}</name><difficult>{}</difficult><part><name>hand</name></part>"
        "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    return f"<annotation>{''.join(template.format(*fields) for fields in objects)}</annotation>"


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def summary(path, notice, **options):
    return [
        (s.source.name, s.labels, s.ignored) for s in read_dataset(path, notice=notice, **options).samples
    ]


@pytest.fixture
def voc(put):
    root = put(*(f"VOCdevkit/VOC2007/JPEGImages/{name}" for name in ("1.jpg", "2.png", "3.jpg")))
    root /= "VOCdevkit/VOC2007"
    first = annotation(("cat", 0, 1, 1, 20, 10), ("cat", 1, 2, 2, 4, 4), ("tv_set", 1, 2, 2, 4, 4))
    second = annotation(("tv_set", 0, 5, 6.0, 5, 7.5))
    write(root / "Annotations", {"1.xml": first, "2.xml": second, "3.xml": annotation()})
    return root


@pytest.fixture
def sets(voc):
    lists = {"trainval.txt": "1\n2\n", "train.txt": "1\n", "val.txt": "2\n", "test.txt": "3\n"}
    flags = {"cat_trainval.txt": "1  1\n2 -1\n", "tv_set_trainval.txt": "1  0\r\n2  1\r\n"}
    write(voc / "ImageSets/Main", lists | flags | {"cat_test.txt": "3  1\n"})
    return voc / "ImageSets/Main"


TRAINING = [("1.jpg", ("cat",), ("tv_set",)), ("2.png", ("tv_set",), ())]


def test_without_image_sets_labels_come_from_the_annotations(voc, put, heard):
    put("VOCdevkit/VOC2007/JPEGImages/4.jpg")
    assert summary(voc, heard) == [*TRAINING, ("3.jpg", (), ())]
    assert "4.jpg" in heard.text
    assert read_dataset(voc, notice=heard).multilabel
    assert held_out_part(voc) is None


def test_image_sets_give_the_parts_and_the_flags(voc, sets, heard):
    for path in (voc, voc.parent, voc.parent.parent):
        assert summary(path, heard) == TRAINING
        assert summary(path, heard, part="test") == [("3.jpg", ("cat",), ())]
        assert summary(path, heard, part="val") == TRAINING[1:]
        assert held_out_part(path) == "test"
    assert heard == []


def test_neither_withheld_labels_nor_a_part_of_trainval_are_held_out(voc, sets):
    write(sets, {"cat_test.txt": "3  0\n"})
    assert held_out_part(voc) is None


def test_boxes_count_from_0_and_difficult_ones_are_left_out(voc, heard):
    dataset = read_dataset(voc, boxes=True, notice=heard)
    assert not dataset.multilabel
    boxes = [(sample.labels, sample.region, sample.group) for sample in dataset.samples]
    assert boxes == [(("cat",), (0, 0, 20, 10), "1"), (("tv_set",), (4, 5, 5, 8), "2")]
    assert heard[0] == "Left out 2 boxes marked as difficult."
    assert [len(image.annotations) for image in dataset.images] == [3, 1, 0]


def test_all_bad_annotations_are_named_at_once(voc, heard):
    entity = '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'
    files = {"1.xml": "<annotation>", "2.xml": entity, "3.xml": annotation(("cat", 0, 1, 1, "x", 4))}
    write(voc / "Annotations", files)
    with pytest.raises(DataError, match=r"(?s)3 files.*1\.xml.*2\.xml.*3\.xml, object 1: xmax is 'x'"):
        read_dataset(voc, boxes=True, notice=heard)


def test_a_bad_flag_is_refused_with_its_line(voc, sets, heard):
    write(sets, {"cat_trainval.txt": "1 1\n2 yes\n"})
    with pytest.raises(DataError, match=r"cat_trainval\.txt, line 2"):
        read_dataset(voc, notice=heard)


def test_two_years_are_ambiguous(voc, put, heard):
    put("VOCdevkit/VOC2012/JPEGImages/1.jpg", "VOCdevkit/VOC2012/Annotations/1.xml")
    with pytest.raises(DataError, match=r"VOC2007, .*VOC2012"):
        read_dataset(voc.parent, notice=heard)


def test_real_boxes_match_the_tables_made_from_them(shared, heard):
    def boxes(path):
        samples = read_dataset(shared / path, boxes=True, notice=heard).samples
        return {(sample.source.name, sample.labels, sample.region, sample.group) for sample in samples}

    listed = boxes("suite/neu-boxes-all/train-0.csv") | boxes("suite/neu-boxes-all/test-0.csv")
    images = {box[0] for box in listed}
    annotated = {box for box in boxes("data/neu-det") if box[0] in images}
    assert len(annotated) > 4000
    assert annotated - listed == set()


def test_a_nul_in_a_name_is_refused(put, heard):
    root = put("JPEGImages/a.jpg")
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/train.txt").write_text("a\0\n")
    for path in (root, root / "a\0"):
        with pytest.raises(DataError, match="NUL"):
            read_dataset(path, notice=heard)
