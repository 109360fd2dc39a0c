"""Masks as maps of classes, in the folders and tables in which people keep them."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.data import rasterise, read_dataset
from pyrapool.data.objects import ground_truth
from tests.data.files import held_out_part, photo, write

SIZE = (48, 32)
COLOURS = np.uint8([(0, 0, 0), (250, 50, 83), (48, 112, 32)])


def classes_of(number):
    """In turn: a dent (1), a scratch (2) that is one pixel wide, both, and nothing."""
    classes = np.zeros(SIZE[::-1], np.uint8)
    classes[4:12, 5:14] = number % 4 in (0, 2)
    classes[np.arange(16, 28), np.arange(24, 36)] = 2 * (number % 4 in (1, 2))
    return classes


def with_rim(values, classes, rim):
    grown = np.any([np.roll(classes, (y, x), (0, 1)) for y in (-1, 0, 1) for x in (-1, 0, 1)], axis=0)
    values = values.copy()
    values[grown & (classes == 0)] = rim
    return values


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


def write_set(root, image="images/{}.jpg", mask="masks/{}.png", encode=lambda classes: classes, first=0):
    for number in range(first, first + 4):
        write(root, {image.format(number): photo(number, SIZE)})
        (path := root / mask.format(number)).parent.mkdir(parents=True, exist_ok=True)
        stored = encode(classes_of(number))
        if path.suffix == ".tif":
            tifffile.imwrite(path, stored)
        else:
            (Image.fromarray(stored) if isinstance(stored, np.ndarray) else stored).save(path)
    return root


def check(path, names, notice=print, **options):
    """Each of the four images has just its own classes, with all their pixels."""
    dataset = read_dataset(path, detect=True, notice=notice, **options)
    assert len(dataset.samples) == 4
    for number, sample in enumerate(dataset.samples):
        found = {a.label: rasterise(a, SIZE) for a in sample.objects if not a.ignored}
        expected = {name: classes_of(number) == value for value, name in enumerate(names, 1)}
        assert found.keys() == {name for name, mask in expected.items() if mask.any()}
        for name, mask in found.items():
            assert_array_equal(mask, expected[name])
    assert dataset.samples[3].labels == ("good",)
    return dataset


@pytest.mark.parametrize(
    ("encode", "suffix", "names"),
    [
        (lambda c: c, "png", ("1", "2")),
        (lambda c: c + 1, "png", ("2", "3")),
        (lambda c: c.astype(np.uint16) * 300, "png", ("300", "600")),
        (lambda c: c.astype(np.int64), "tif", ("1", "2")),
        (lambda c: c.astype(np.float32), "tif", ("1", "2")),
        (lambda c: np.dstack([c] * 3), "bmp", ("1", "2")),
        (lambda c: np.uint8([0, 20, 255])[c], "png", ("20", "255")),
        (lambda c: COLOURS[c], "png", ("#fa3253", "#307020")),
        (lambda c: np.uint8([(255,) * 3, *COLOURS[1:]])[c], "png", ("#fa3253", "#307020")),
        (
            lambda c: np.dstack([COLOURS[c] + 9 * (c == 0)[..., None], 255 * (c > 0)]).astype("u1"),
            "png",
            ("#fa3253", "#307020"),
        ),
        (lambda c: paletted(c, COLOURS), "png", ("1", "2")),
        (lambda c: paletted(c, [(120, 120, 120), *COLOURS[1:]]), "png", ("1", "2")),
        (lambda c: paletted(c, np.zeros((256, 3), int)), "png", ("1", "2")),
        (lambda c: with_rim(c, c, 255), "png", ("1", "2")),
        (lambda c: with_rim(c * 7, c, 255), "png", ("7", "14")),
        (lambda c: with_rim(c.astype(np.int16), c, -1), "tif", ("1", "2")),
        (lambda c: with_rim(COLOURS[c], c, (224, 224, 192)), "png", ("#fa3253", "#307020")),
        (lambda c: paletted(with_rim(c, c, 255), [*COLOURS, *[(9, 9, 200)] * 253]), "png", ("1", "2")),
    ],
)
def test_each_class_has_all_its_pixels(tmp_path, encode, suffix, names):
    check(write_set(tmp_path, mask="masks/{}." + suffix, encode=encode), names)


def test_a_rim_is_neither_an_object_nor_background(tmp_path):
    dataset = check(write_set(tmp_path, encode=lambda c: with_rim(c, c, 255)), ("1", "2"))
    truth = ground_truth(dataset.samples[0], ["1", "2"], SIZE)
    assert [[each.mask.sum() for each in kind] for kind in truth] == [[72], [38]]


def test_a_classifier_keeps_its_verdicts(tmp_path):
    dataset = read_dataset(write_set(tmp_path), notice=print)
    assert [sample.labels for sample in dataset.samples] == [("1",), ("2",), ("1",), ("good",)]
    assert ([a.label for a in dataset.images[2].annotations], dataset.multilabel) == (["1", "2"], False)


@pytest.mark.parametrize(
    ("name", "content", "in_colour"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, oil stain\n2, type 2", False),
        ("masks/classes.csv", '\ufeffLine 3\r\nname;id\r\n"oil stain";1\r\n\r\ntype 2;2.0\r\n', False),
        ("classes.txt", "oil stain\ntype 2\n", False),
        ("class_names.txt", "__ignore__\n_background_\noil stain\ntype 2\nunused", False),
        ("labels.txt", "0 steel\n1 oil stain\n2 type 2", False),
        ("id2label.json", {"0": "background", "1": "oil stain", "2": "type 2"}, False),
        ("classes.json", {"oil stain": [250, 50, 83], "type 2": [48, 112, 32]}, True),
        ("labelmap.txt", "# label:color_rgb:parts:actions\noil stain:250,50,83::\ntype 2:48,112,32::", True),
        ("label_colors.txt", "250 50 83\toil stain\n48 112 32 type 2\n0 0 0\tVoid", True),
        ("class_dict.csv", "name,r,g,b\noil stain,250,50,83\ntype 2,48,112,32", True),
        ("classes.txt", "#fa3253,oil stain\n#307020,type 2", True),
    ],
)
def test_a_table_names_the_classes(tmp_path, name, content, in_colour):
    write(tmp_path, {name: content})
    check(write_set(tmp_path, encode=lambda c: COLOURS[c] if in_colour else c), ("oil stain", "type 2"))


def test_a_list_that_does_not_fit_names_nothing(tmp_path, heard):
    write(tmp_path, {"classes.txt": "steel\ndent\nscratch"})
    check(write_set(tmp_path), ("1", "2"), heard)
    assert "no names" in heard.text


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("img_dir/{part}/{}.jpg", "ann_dir/{part}/{}.png"),
        ("images/{part}/{}.jpg", "annotations/{part}/{}.png"),
        ("{part}/{}.jpg", "{part}/{}_mask.png"),
        ("{part}/{}_camera.jpg", "{part}/{}_mask.png"),
        ("{part}/images/{}.png", "{part}/targets/{}.png"),
        ("{part}_images/image{}.png", "{part}_masks/mask{}.png"),
        ("{part}/{}.png", "{part}_labels/{}_L.png"),
        ("JPEGImages/{part}/{}.jpg", "Annotations/{part}/{}.jpg.png"),
        ("steel/{part}/{}.jpg", "SegmentationClass/{part}/{}.png"),
        ("{part}/part{}/img.png", "{part}/part{}/label.png"),
    ],
)
def test_masks_keep_their_split_whatever_their_folders_are_called(tmp_path, image, mask):
    for first, part in ((0, "train"), (4, "val")):
        write_set(tmp_path, image.replace("{part}", part), mask.replace("{part}", part), first=first)
    assert held_out_part(tmp_path).startswith("val")
    for part in ("train", "val"):
        samples = check(tmp_path, ("1", "2"), part=part).samples
        assert all(part in sample.source.relative_to(tmp_path).as_posix() for sample in samples)


def test_voc_takes_the_masks_of_classes_in_the_lists_of_its_parts(tmp_path):
    for first in (0, 4):
        write_set(tmp_path, "JPEGImages/{}.jpg", "SegmentationObject/{}.png", lambda c: c * 3, first)
        write_set(tmp_path, "JPEGImages/{}.jpg", "SegmentationClass/{}.png", first=first)
    write(tmp_path / "ImageSets/Segmentation", {"train.txt": "4\n5\n6\n7", "val.txt": "0\n1\n2\n3"})
    assert (check(tmp_path, ("1", "2")).samples[0].source.name, held_out_part(tmp_path)) == ("4.jpg", "val")

    # CVAT's XML files hold only boxes, so one without any may show a polygon.
    write(tmp_path, {f"Annotations/{number}.xml": "<annotation/>" for number in range(8)})
    images = read_dataset(tmp_path, notice=print).images
    assert [image.reviewed for image in images] == [False, False, False, True] * 2
    check(tmp_path, ("1", "2"), format="masks")


def test_voc_lists_that_name_no_image_with_a_mask_are_refused(tmp_path):
    write_set(tmp_path, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    write(tmp_path / "ImageSets/Segmentation", {"train.txt": "0.jpg\n1.jpg", "val.txt": "2.jpg\n3.jpg"})
    with pytest.raises(DataError, match=r"Segmentation.*without its suffix"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("mask", ["masks/{name}/{}.png", "masks/{}_{name}.png", "{name}_masks/{}.png"])
def test_binary_masks_may_be_filed_by_class(tmp_path, mask):
    for value, name in ((1, "dent"), (2, "scratch")):
        write_set(tmp_path, mask=mask.replace("{name}", name), encode=lambda c, value=value: c == value)
    check(tmp_path, ("dent", "scratch"))


def test_folders_that_may_be_batches_are_refused_until_the_format_is_given(tmp_path):
    for first, day in ((0, "monday"), (4, "tuesday")):
        write_set(tmp_path, day + "/img/{}.jpg", day + "/masks/{}.png", first=first)
    with pytest.raises(DataError, match=r"monday, tuesday.*--format masks"):
        read_dataset(tmp_path, notice=print)
    for format, classes in (("masks", {"1", "2", "good"}), ("folders", {"monday", "tuesday"})):
        samples = read_dataset(tmp_path, format=format, notice=print).samples
        assert {label for sample in samples for label in sample.labels} == classes


def test_compressed_masks_lose_no_dim_mark_and_name_no_classes(tmp_path):
    write_set(tmp_path, mask="masks/{}.jpg", encode=lambda c: np.uint8([0, 100, 255])[c])
    (marked,) = read_dataset(tmp_path, detect=True, notice=print).samples[2].objects
    assert marked.label == "defect" and (rasterise(marked, SIZE) != (classes_of(2) > 0)).sum() <= 2
    write(tmp_path, {"classes.txt": "100,dent\n255,scratch"})
    with pytest.raises(DataError, match="blurred edges"):
        read_dataset(tmp_path, notice=print)


def test_black_on_white_is_refused_until_the_background_is_named(tmp_path):
    write_set(tmp_path, encode=lambda c: c != 1)
    with pytest.raises(DataError, match="mostly white"):
        read_dataset(tmp_path, notice=print)
    write(tmp_path, {"classes.txt": "255,background\n0,dent"})
    check(tmp_path, ("dent",))


def test_white_beside_unseen_levels_stays_the_class(tmp_path):
    """CrackForest gives the ground that cracks enclose a level of 3."""
    check(write_set(tmp_path, encode=lambda c: np.uint8([0, 255, 3])[c]), ("defect",))


def runs(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False)).reshape(-1, 2)
    return " ".join(f"{start + 1} {end - start}" for start, end in edges)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image,mask", "images/{number}.jpg,masks/{number}.png"),
        ("ImageId,ClassId,EncodedPixels", "{number}.jpg,{value},{runs}"),
        ("ImageId_ClassId,EncodedPixels", "{number}.jpg_{value},{runs}"),
        ("id;class;rle", "{number}.jpg;{value};{runs}"),
    ],
)
def test_a_table_gives_the_classes_of_its_masks_or_runs(tmp_path, header, row):
    cells = [{"number": n, "value": v, "runs": runs(classes_of(n) == v)} for n in range(4) for v in (1, 2)]
    rows = dict.fromkeys(row.format(**each) for each in cells)
    check(write(write_set(tmp_path), {"t.csv": "\n".join([header, *rows])}), ("1", "2"))


def test_rows_that_share_a_mask_each_take_their_own_class(tmp_path):
    rows = [(0, "dent"), (1, "scratch"), (2, "dent"), (2, "scratch"), (3, "good")]
    text = "path,label,mask\n" + "".join(f"images/{n}.jpg,{label},masks/{n}.png\n" for n, label in rows)
    table = write(write_set(tmp_path), {"t.csv": text})
    with pytest.raises(DataError, match=r"2\.png has several classes, but none is named 'dent'"):
        read_dataset(table, detect=True, notice=print)
    write(tmp_path, {"classes.txt": "dent\nscratch"})
    check(table, ("dent", "scratch"))


def test_a_defect_without_runs_is_no_good_part(tmp_path):
    table = write(write_set(tmp_path), {"t.csv": "id,class,rle\n0.jpg,dent,1 2\n1.jpg,pit,\n3.jpg,,"})
    assert [s.labels for s in read_dataset(table, notice=print).samples] == [("dent",), ("pit",), ("good",)]


@pytest.mark.parametrize("cell", ["1 2 3", "0 4", "5 9 7 2", "1536 2", "1 x", "1 " + "9" * 30])
def test_runs_that_cannot_be_are_refused_by_row(tmp_path, cell):
    table = write(write_set(tmp_path), {"t.csv": f"ImageId,EncodedPixels\n0.jpg,1 2\n1.jpg,{cell}"})
    with pytest.raises(DataError, match="row 3: the runs"):
        read_dataset(table, detect=True, notice=print)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("monday/ann/0.jpg.json", {"objects": [{"classTitle": "dent"}]}, r"of Supervisely.*0\.jpg\.json"),
        ("via.json", {"0.jpg": {"regions": [{"shape_attributes": {}}]}}, r"VGG.*via\.json"),
        ("monday/0.txt", "0 0.5 0.5 0.1 0.1", r"0\.txt"),
        ("monday/0.xml", "<doc><outputs><object><item/></object></outputs></doc>", r"0\.xml"),
        ("labels.csv", "path,label\nmonday/0.jpg,dent", r"Give that instead: .*labels\.csv"),
    ],
)
def test_folders_are_no_classes_beside_annotations_that_nothing_read(put, name, content, message):
    root = put("monday/0.jpg", "tuesday/1.jpg")
    harmless = {"monday/camera.json": {"exposure": 3}, "list.csv": "path,label\nmonday/0.jpg,Monday"}
    assert len(read_dataset(write(root, harmless).parent.parent, notice=print).samples) == 2
    write(root, {name: content})
    with pytest.raises(DataError, match=message + ".*--format folders"):
        read_dataset(root, notice=print)
    assert len(read_dataset(root, format="folders", notice=print).samples) == 2


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("bad/a{}.jpg", "mask_dir/b{}.png"),
        ("imagesTr/c_{}_0000.png", "labelsTr/c_{}.png"),
        ("leftImg8bit/{}_leftImg8bit.png", "gtFine/{}_gtFine_labelIds.png"),
        ("x/{}.png", "y/{}.png"),
    ],
)
def test_masks_that_are_not_paired_are_no_class(tmp_path, image, mask):
    with pytest.raises(DataError, match=r"cannot be paired|If they are masks"):
        read_dataset(write_set(tmp_path, image, mask), notice=print)


def test_a_format_is_checked_and_reaches_every_command(put, pyrapool, pretrained):
    root = put("a/0.png", "b/0.png")
    with pytest.raises(SettingsError, match="Give one of: folders, masks"):
        read_dataset(root, format="darknet", notice=print)
    pretrained.save(model := root / ".model")
    for command in (["train"], ["evaluate", model], ["update", model]):
        output = ["-o", root / ".new"] * (command[0] != "evaluate")
        status, _, message = pyrapool(*command, root, *output, "--format", "coco")
        assert (status, "no labels in the format 'coco'" in " ".join(message.split())) == (1, True)
