import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

from pyrapool.core.errors import DataError
from pyrapool.data import rasterise, read_dataset, read_inputs
from tests.data.files import blob, held_out_part, photo, write


def write_parts(root, good, bad, mask, level=255):
    """Three good parts, and three bad ones with masks. Each name has a {} for the part's number."""
    for number in range(3):
        files = {good: photo(number), bad: photo(9 + number), mask: blob(level)}
        write(root, {name.format(number): pixels for name, pixels in files.items()})


def masks_of(dataset, root):
    return {
        image.source.relative_to(root).as_posix(): a.shape and a.shape.path.relative_to(root).as_posix()
        for image in dataset.images
        for a in image.annotations
    }


@pytest.mark.parametrize(
    ("good", "bad", "mask"),
    [
        ("free/Imgs/{}.jpg", "dent/Imgs/{}.jpg", "dent/Imgs/{}.png"),
        ("free/{}.png", "dent/{}.png", "dent/{}_mask.png"),
        ("free/{}.png", "dent/{}.png", "dent/GT-{}.bmp"),
        ("free/{}.png", "dent/{}.png", "dent/masks/{}.png"),
        ("free/{}.png", "dent/{}.png", "mask/dent/{}.png"),
        ("free/{}.png", "dent/{}.png", "truth/dent/{}.png"),
        ("free/a{}.png", "dent/b{}.png", "Ground Truth/b{}.png"),
        ("images/free/{}.png", "images/dent/{}.png", "masks/dent/{}.png"),
        ("Data/Images/free/{}.JPG", "Data/Images/dent/{}.JPG", "Data/Masks/dent/{}.png"),
    ],
)
@pytest.mark.parametrize("level", [255, 3])
def test_masks_are_paired_and_are_neither_samples_nor_a_class(tmp_path, heard, good, bad, mask, level):
    write_parts(tmp_path, good, bad, mask, level)
    dataset = read_dataset(tmp_path, notice=heard)
    assert [sample.labels for sample in dataset.samples] == [("dent",)] * 3 + [("free",)] * 3
    pairs = {bad.format(n): mask.format(n) for n in range(3)} | {good.format(n): None for n in range(3)}
    assert masks_of(dataset, tmp_path) == pairs
    assert_array_equal(rasterise(dataset.images[0].annotations[0], (20, 10)), blob() > 0)
    assert "3 files as masks" in heard.text


@pytest.mark.parametrize("name", ["dent/0_mask.jpg", "dent/0_mask.png"])
def test_soft_and_compressed_masks_are_masks(tmp_path, heard, name):
    mask = np.zeros((96, 96), np.uint8)
    mask[20:40, 30:50] = 255
    write(tmp_path, {"ok/0.png": photo(), "dent/0.png": photo(1, (96, 96)), name: gaussian_filter(mask, 0.5)})
    dataset = read_dataset(tmp_path, notice=heard)
    assert len(dataset.samples) == 2
    assert_array_equal(rasterise(dataset.images[0].annotations[0], (96, 96)), mask > 0)


def test_mvtec_is_good_parts_to_train_on_and_masked_defects_to_test(tmp_path, heard):
    root = tmp_path / "nut"
    write_parts(root, "train/good/{}.png", "test/cut/{}.png", "ground_truth/cut/{}_mask.png")
    write(root, {"test/good/0.png": photo(5), "license.txt": ""})
    assert [sample.labels for sample in read_dataset(root, notice=heard).samples] == [("good",)] * 3
    assert (heard, held_out_part(root)) == ([], "test")
    pairs = masks_of(read_dataset(root, part="test", notice=heard), root)
    assert (pairs["test/cut/2.png"], pairs["test/good/0.png"]) == ("ground_truth/cut/2_mask.png", None)

    write_parts(tmp_path / "bolt", "train/good/{}.png", "test/cut/{}.png", "ground_truth/cut/{}_mask.png")
    with pytest.raises(DataError, match="whole data sets, not classes: bolt, nut"):
        read_dataset(tmp_path, notice=heard)


@pytest.mark.parametrize(
    "classes",
    [
        {"mask/{}.png": photo, "face/{}.png": photo},
        {"mask/m{}.png": blob, "face/{}.png": photo},
        {"mask/{}.png": blob, "stencil/{}.png": blob},
        {"print/{}.png": blob, "metal/{}.png": photo},
        {"print/{}.png": blob, "metal/{}.png": photo, "wood/{}.png": photo},
    ],
)
def test_a_class_called_mask_and_black_and_white_images_stay_data(tmp_path, heard, classes):
    write(tmp_path, {name.format(n): make(200 + n) for name, make in classes.items() for n in range(3)})
    assert (len(read_dataset(tmp_path, notice=heard).samples), heard) == (3 * len(classes), [])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"masks/dent/7.png": blob()}, r"7\.png: no image has its name"),
        ({"masks/dent/1.png": blob(size=(30, 30))}, r"1\.png: is not of the size"),
        ({"masks/dent/1.png": photo()}, r"1\.png: .*photograph"),
        ({"masks/1.png": blob()}, r"1\.png: could belong to any of"),
        ({"dent/x.png": photo(), "outlines/x.png": blob()}, "outlines holds black-and-white"),
    ],
)
def test_a_partial_match_is_refused(tmp_path, heard, files, message):
    write_parts(tmp_path, "good/{}.png", "dent/{}.png", "masks/dent/{}.png")
    write(tmp_path, files)
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path, notice=heard)


def test_without_class_folders_a_mask_tells_good_from_bad(tmp_path, heard):
    write(tmp_path, {f"images/{n}.png": photo(n) for n in range(3)})
    write(tmp_path, {"masks/0.png": blob(), "masks/1.png": blob(0)})
    dataset = read_dataset(tmp_path, notice=heard)
    assert [sample.labels for sample in dataset.samples] == [("defect",), ("good",)]
    assert [image.reviewed for image in dataset.images] == [True, True, False]
    assert [sample.source.parent.name for sample in read_inputs([tmp_path], notice=heard)] == ["images"] * 3


def visa(root, *products):
    rows = ["object,split,label,image,mask"]
    for product in products:
        names = [f"{product}/Data/{name}" for name in ("Images/Normal/{}.JPG", "Images/Anomaly/{}.JPG")]
        mask = f"{product}/Data/Masks/Anomaly/{{}}.png"
        write_parts(root, *names, mask, level=2)
        for n, part in enumerate(["train", "train", "test"]):
            rows += [f"{product},{part},normal,{names[0]},".format(n)]
            rows += [f"{product},{part},anomaly,{names[1]},{mask}".format(n, n)]
    return write(root, {"split_csv/2cls.csv": "\n".join(rows)})


def test_visa_is_split_by_its_column(tmp_path, heard):
    for path in (visa(tmp_path, "pcb"), tmp_path):
        assert (len(read_dataset(path, notice=heard).samples), held_out_part(path)) == (4, "test")
        assert masks_of(read_dataset(path, part="test", notice=heard), tmp_path) == {
            "pcb/Data/Images/Normal/2.JPG": None,
            "pcb/Data/Images/Anomaly/2.JPG": "pcb/Data/Masks/Anomaly/2.png",
        }
    with pytest.raises(DataError, match="several products: pcb, nut"):
        read_dataset(visa(tmp_path, "pcb", "nut"), notice=heard)


def test_a_tables_bad_masks_are_refused_by_row(tmp_path, heard):
    write(tmp_path, {"a.png": photo(), "big.png": blob(size=(30, 30))})
    table = write(tmp_path, {"t.csv": "path,label,mask\na.png,x,gone.png\na.png,y,big.png"})
    with pytest.raises(DataError, match=r"(?s)row 2: .*missing.*row 3: .*size"):
        read_dataset(table, notice=heard)


def test_the_real_masks_are_all_paired(shared, heard):
    dataset = read_dataset(shared / "data/tyre", part="test", notice=heard)
    assert all(bool(a.shape) == (a.label != "good") for image in dataset.images for a in image.annotations)


def test_heic_photographs_of_one_name_are_no_masks(tmp_path, heard):
    heif = pytest.importorskip("pillow_heif")
    for seed, name in enumerate(["dent/1.heic", "good/1.heic"]):
        (tmp_path / name).parent.mkdir()
        heif.from_bytes("L", (20, 10), photo(seed).tobytes()).save(tmp_path / name)
    assert len(read_dataset(tmp_path, notice=heard).samples) == 2
    write(tmp_path, {"good/1.jpg": photo(1)})  # Phones export both.
    assert len(read_inputs([tmp_path], notice=heard)) == 3
