import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data import load_sample, read_dataset, read_inputs
from tests.data.files import held_out_part


def contents(root, notice, **options):
    samples = read_dataset(root, notice=notice, **options).samples
    return [(sample.source.relative_to(root).as_posix(), *sample.labels) for sample in samples]


def test_images_are_found_and_litter_is_not(put, heard):
    images = ["a/2.JPG", "a/10.Tiff", "a/deep/er/x.jfif", "b/y.webp"]
    litter = [".ipynb_checkpoints/c.png", "__MACOSX/a/d.png", "a/._2.JPG", "a/.DS_Store", "b/Thumbs.db"]
    root = put(*images, *litter)
    assert contents(root, heard) == [(name, name[0]) for name in images]
    assert heard == []
    assert held_out_part(root) is None
    assert contents(root, heard, part="test") == contents(root, heard)


def test_all_that_is_left_out_gets_a_notice(put, heard):
    root = put("a/1.png", "b/1.png", "no_label/1.png", "Unlabeled/1.png", "loose.png", "b/notes.txt")
    (root / "hollow").mkdir()
    assert contents(root, heard) == [("a/1.png", "a"), ("b/1.png", "b")]
    for name in ("no_label", "Unlabeled", "loose.png", "notes.txt", "hollow"):
        assert name in heard.text


def test_loose_images_join_a_models_good_parts_only_if_their_folder_is_so_named(put, heard):
    root = put("scratch/1.png", "fine/1.png")
    (sample,) = read_dataset(root / "fine", good="fine", adding=True, notice=heard).samples
    assert sample.labels == ("fine",)
    with pytest.raises(DataError, match="named after their class"):
        read_dataset(root / "scratch", good="fine", adding=True, notice=heard)


def test_class_names_are_kept_as_typed(put, heard):
    names = ["1", "2", "007", "10", "a, 'b'", "NA", "None", "train", "傷"]
    assert [label for _, label in contents(put(*(f"{name}/1.png" for name in names)), heard)] == names


def test_composed_and_decomposed_accents_name_one_class(put, heard):
    root = put("caf\u00e9/1.png", "cafe\u0301/2.png", "tea/1.png")
    assert [label for _, label in contents(root, heard)] == ["caf\u00e9", "caf\u00e9", "tea"]


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_links_are_followed_and_each_picture_is_used_once(put, heard):
    root = put("data/a/1.png", "data/b/1.png", "outside/2.png", "single.png") / "data"
    links = {"a/loop": ".", "a/up": "..", "a/same.png": "1.png", "a/z": "../../outside", "self": "."}
    for link, target in (links | {"b/3.png": "../../single.png", "b/knot": "knot"}).items():
        (root / link).symlink_to(target)
    assert contents(root, heard) == [("a/1.png", "a"), ("a/z/2.png", "a"), ("b/1.png", "b"), ("b/3.png", "b")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png"], "no class folders"),
        (["a/1.png"], "only one class, 'a'"),
        (["all/a/1.png", "all/b/1.png"], "one level down"),
        (["images/1.png", "labels.csv"], r"give that instead: .*labels\.csv"),
        (["train/1.png", "test/1.png"], "no class folders"),
    ],
)
def test_a_wrong_layout_is_refused_with_the_right_one(put, heard, names, message):
    with pytest.raises(DataError, match=message) as refusal:
        read_dataset(put(*names), notice=heard)
    assert f"scratch{os.sep}a.jpg" in str(refusal.value)


def test_a_ready_split_is_taken_as_one(put, heard):
    root = put("Train/a/1.png", "Train/b/1.png", "valid/a/2.png", "test/c/3.png", "masks/4.png")
    assert contents(root, heard) == [("Train/a/1.png", "a"), ("Train/b/1.png", "b")]
    assert "Not used: 'valid'" in heard.text
    assert "masks" in heard.text
    assert held_out_part(root) == "test"
    assert contents(root, heard, part="test") == [("test/c/3.png", "c")]
    assert contents(root, heard, part="val") == [("valid/a/2.png", "a")]
    with pytest.raises(DataError, match=r"no part 'dev'.*test, Train, valid"):
        contents(root, heard, part="dev")


def test_validation_stands_in_for_a_test_folder_without_labels(put, heard):
    root = put("train/a/1.png", "train/b/1.png", "val/a/2.png", "test/3.png")
    assert held_out_part(root) == "val"
    assert contents(root, heard, part="test") == [("val/a/2.png", "a")]
    assert "using 'val'" in heard.text


def test_requests_that_do_not_fit_the_data_are_refused(put, heard):
    root = put("a/1.png", "b/1.png")
    for path, options, message in [
        (root, {"part": "val"}, "not split"),
        (root, {"boxes": True}, "no boxes"),
        (root / "a/1.png", {}, "not labelled data"),
        (root / "gone", {}, "gone: .*Check the path"),
    ]:
        with pytest.raises(DataError, match=message):
            read_dataset(path, notice=heard, **options)


def test_inputs_keep_their_order_and_their_names(put, heard, monkeypatch):
    monkeypatch.chdir(put("new/10.png", "new/9.png", "new/sub/1.png", "z.png"))
    with open("new/list.csv", "w") as table:  # noqa: PTH123
        table.write("path,label,xmin,ymin,xmax,ymax\nsub\\1.png,,1,2,3,4\ngone.png,x\n")
    samples = read_inputs(["./z.png", "lost.jpg", "./new", "new/list.csv"], notice=heard)
    in_folder = [f"./new{os.sep}{name}" for name in ("9.png", "10.png", f"sub{os.sep}1.png")]
    assert [sample.name for sample in samples] == [
        "./z.png",
        "lost.jpg",
        *in_folder,
        "sub\\1.png",
        "gone.png",
    ]
    assert load_sample(samples[5])[1] == (1, 2, 3, 4)
    for index, message in [(1, "^lost.jpg: no such file"), (6, "row 3: new.gone.png: no such file")]:
        with pytest.raises(DataError, match=message):
            load_sample(samples[index])


def test_inputs_without_any_image_are_refused(tmp_path, heard):
    with pytest.raises(DataError, match="No images in"):
        read_inputs([tmp_path], notice=heard)


@pytest.mark.parametrize(
    ("image", "folder", "good", "label"),
    [
        ("set/OK/1.png", "set", None, "OK"),
        ("set/fine/1.png", "set", "fine", "fine"),
        ("Good/1.png", "Good", None, "Good"),
        ("ok/images/1.png", "ok", None, "ok"),
        ("fine/fine/1.png", "fine", "fine", "fine"),
        ("monday/1.png", "monday", "fine", "fine"),
    ],
)
def test_one_class_of_good_parts_is_enough(put, heard, image, folder, good, label):
    (sample,) = read_dataset(put(image) / folder, good=good, notice=heard).samples
    assert (sample.labels, heard) == ((label,), [])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/", "test_set/"),
        ("TrainData/", "Validation Images/"),
        ("seg_train/seg_train/", "seg_test/seg_test/"),
        ("images/train/", "images/eval/"),
        ("train/images/", "val/images/"),
        ("", "test/"),
    ],
)
def test_a_split_is_known_under_other_names(put, heard, train, test):
    root = put(f"{train}a/1.png", f"{train}b/1.png", f"{test}a/2.png")
    assert contents(root, heard) == [(f"{train}a/1.png", "a"), (f"{train}b/1.png", "b")]
    assert contents(root, heard, part=held_out_part(root)) == [(f"{test}a/2.png", "a")]


def test_a_flat_test_folder_is_no_class_and_training_images_do_not_stand_in_for_it(put, heard):
    root = put("a/1.png", "b/1.png", "test/1.png")
    assert contents(root, heard) == [("a/1.png", "a"), ("b/1.png", "b")]
    assert "Not used" in heard.text
    with pytest.raises(DataError, match="no part 'test'"):
        contents(root, heard, part="test")


@pytest.mark.parametrize("classes", [["invalid", "valid"], ["test tube", "train station"]])
def test_classes_that_only_sound_like_parts_stay_classes(put, heard, classes):
    assert [label for _, label in contents(put(*(f"{name}/x/1.png" for name in classes)), heard)] == classes


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["control/1.png", "test/1.png"], "test could be a class, or a part"),
        (["train/a/1.png", "train/b/1.png", "new/1.png"], "train could be a class, or a part"),
        (
            ["learn/ok/1.png", "learn/ng/1.png", "check/ok/1.png", "check/ng/1.png"],
            "not classes: check, learn",
        ),
        (["a/1.png", "b/1.png", "c/1.npy"], r"c holds no images, but NumPy data: 1\.npy. Save"),
        (["a/1.DCM", "b/1.dcm"], "DICOM.*16-bit"),
        (["a/1.raw", "b/1.raw"], "raw sensor data"),
        (["a/1.pdf", "b/1.pdf"], r"2 files with \.pdf"),
        (["photos.zip"], "an archive.*Unpack"),
        (["dent/1.png"], "--good dent"),
        (["1.png"], "--good with a name"),
    ],
)
def test_what_is_unclear_or_not_an_image_is_refused(put, heard, names, message):
    with pytest.raises(DataError, match=message):
        read_dataset(put(*names), notice=heard)


def test_an_archive_is_refused(put, heard):
    with pytest.raises(DataError, match="Unpack it"):
        read_dataset(put("set.zip") / "set.zip", notice=heard)


@pytest.mark.skipif(os.name == "nt", reason="no named pipes in folders")
def test_an_entry_that_cannot_be_read_fails_alone(put, heard, monkeypatch):
    root = put("a/1.png", "a/locked/1.png", "b/1.png", "b/vanishes.png")
    for name in ("a/pipe.png", "a/pipe.json"):
        os.mkfifo(root / name)
    (root / "b/loop.png").symlink_to("loop.png")

    def locked(method):
        def call(path, *arguments):
            if path.name == "locked":
                raise PermissionError(13, "Permission denied")
            return method(path, *arguments)

        return call

    # Permissions would not bind a test that is run as root.
    for name in ("iterdir", "open"):
        monkeypatch.setattr(Path, name, locked(getattr(Path, name)))
    listed = [read_dataset(root, notice=heard).samples, read_inputs([root], notice=heard)]
    (root / "b/vanishes.png").unlink()
    causes = [None, "Permission denied", "pipe", None, "symbolic links", "no such file"]
    for samples in listed:
        for sample, cause in zip(samples, causes, strict=True):
            with pytest.raises(DataError, match=cause) if cause else nullcontext():
                load_sample(sample)


@pytest.mark.parametrize("limit", ["MAX_CLASSES", "MAX_SAMPLES"])
@pytest.mark.parametrize("data", ["set", "t.csv"])
def test_too_many_samples_or_classes_are_refused(put, heard, monkeypatch, limit, data):
    root = put("set/a/1.png", "set/b/1.png", "set/c/1.png")
    (root / "t.csv").write_text("path,label\n" + "".join(f"set/{c}/1.png,{c}\n" for c in "abc"))
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(DataError, match="limit of 2"):
        read_dataset(root / data, notice=heard)
