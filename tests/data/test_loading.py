import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pyrapool.core.errors import DataError
from pyrapool.core.run import Notice, Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data import as_sample, list_problems, load_sample, read_image, recent, survey

RAMP = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def pixels_of(image):
    return load_sample(as_sample(image))[0]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([[0, 51]], np.uint8), [[0, 0.2]]),
        (np.array([[[0], [13107]]], ">u2"), [[0, 0.2]]),
        (np.array([[False, True]]), [[0, 1]]),
        (np.array([[-300, 7]]), [[-300, 7]]),
        (np.array([[2.5, -1]], np.float16), [[2.5, -1]]),
        (np.array([[[51, 255]]], np.uint8), [[[0.2, 1, 0]]]),
        (np.array([[[255, 0, 0, 255], [255, 0, 0, 0]]], np.uint8), [[[1, 0, 0], [0.5, 0.5, 0.5]]]),
    ],
)
def test_arrays_are_scaled_like_files(array, expected):
    pixels = pixels_of(array)
    assert (pixels.dtype, pixels.shape) == (np.float32, np.shape(expected))
    assert_allclose(pixels, expected)


@pytest.mark.parametrize(
    "image",
    [np.zeros(5), np.zeros((3, 8, 8)), np.zeros((0, 4)), np.array([["a"]]), np.array([[np.nan]]), 7],
)
def test_what_is_no_image_is_refused(image):
    with pytest.raises(DataError):
        pixels_of(image)


def test_a_users_array_cannot_be_changed_through_its_pixels():
    array = np.ones((2, 2), np.float32)
    assert not pixels_of(array).flags.writeable
    assert array.flags.writeable


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_pil_image_reads_like_its_file(tmp_path, name, mode):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RAMP).convert(mode).save(tmp_path / name, exif=exif)
    with (tmp_path / name).open("rb") as file, Image.open(file) as image:
        for _ in range(2):
            assert_array_equal(pixels_of(image), read_image(tmp_path / name))


def test_an_opened_sideways_tiff_reads_like_its_file(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RAMP).save(tmp_path / "a.tif", exif=exif)
    with Image.open(tmp_path / "a.tif") as image:
        assert_array_equal(pixels_of(image), read_image(tmp_path / "a.tif"))


def test_a_closed_pil_image_is_refused(put):
    with Image.open(put("a.png") / "a.png") as image:
        pass
    with pytest.raises(DataError, match=r"a\.png: .*closed"):
        pixels_of(image)


@given(st.tuples(*[st.integers(-3, 11)] * 4))
def test_a_region_is_clipped_to_the_pixels_that_it_covers(box):
    y, x = np.indices(RAMP.shape)
    covered = RAMP[(box[0] <= x) & (x < box[2]) & (box[1] <= y) & (y < box[3])]
    sample = Sample(RAMP, Region(*box), name="ramp")
    if covered.size:
        assert_array_equal(load_sample(sample)[1].cut(RAMP).ravel(), covered)
    else:
        with pytest.raises(DataError, match=r"ramp: the region .* (is empty|lies outside)"):
            load_sample(sample)


def test_regions_share_one_decode_until_the_file_changes(tmp_path, monkeypatch):
    decoded, decode_file = [], recent.decode_file
    monkeypatch.setattr(recent, "decode_file", lambda path, planes: decoded.append(path) or decode_file(path))
    monkeypatch.setattr(recent, "SMALLEST_KEPT_BYTES", 0)
    path = tmp_path / "a.png"
    Image.fromarray(RAMP).save(path)
    samples = [Sample(path, Region(x, 0, x + 1, 1)) for x in range(8)]
    assert_allclose([found.high * 255 for found in survey(samples, Run(threads=4))], RAMP[0], atol=1e-4)
    assert len(decoded) == 1
    Image.new("L", (9, 9), 255).save(path)
    assert load_sample(samples[0])[0].min() == 1

    monkeypatch.setattr(recent, "BUDGET_BYTES", 1)
    Image.fromarray(RAMP).save(tmp_path / "b.png")
    load_sample(Sample(tmp_path / "b.png", Region(0, 0, 1, 1)))
    load_sample(samples[0])
    assert decoded == [path, path, tmp_path / "b.png", path]


def test_a_survey_goes_by_content(tmp_path):
    Image.fromarray(RAMP[1:3, 2:5]).save(tmp_path / "a.bmp")
    region = Sample(RAMP, Region(2, 1, 5, 3))
    others = map(as_sample, [tmp_path / "a.bmp", RAMP[1:3, 2:5].reshape(3, 2), tmp_path / "gone.png"])
    first, copy, reshaped, missing = survey([region, *others], Run(threads=2))
    assert first.digest == copy.digest
    assert np.array_equal(first.summary.signatures, copy.summary.signatures)
    assert (len(first.digest), first.width, first.height) == (16, 3, 2)
    assert (first.low, first.high) == pytest.approx((50 / 255, 100 / 255))
    assert reshaped.digest != first.digest
    assert isinstance(missing, DataError)
    assert "gone.png: no such file" in str(missing)


def test_a_survey_says_which_files_have_unused_pages(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(RAMP)])
    with pytest.warns(Notice, match=r"first page.*a\.tif"):
        survey([as_sample(tmp_path / "a.tif")], Run(threads=1))


def test_problems_are_listed_once_each_up_to_a_point():
    assert list_problems("Bad:", [DataError("a"), "b", "a"]) == "Bad:\n  a\n  b"
    assert list_problems("Bad:", range(1200)).endswith("\n  199\n  ... and 1,000 more")
