import json
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.core.run import Notice
from pyrapool.data import read_image

RAMP = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
PLANES = np.random.default_rng(0).integers(0, 65536, (12, 6, 8), np.uint16)


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth, rows=b"", extra=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND", b"")


@pytest.mark.parametrize("shape", [(701, 500), (701, 500, 3), (3, 140_000, 3)])
def test_a_large_image_is_whole_across_the_bands_in_which_it_is_scaled(shape, tmp_path):
    stored = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    Image.fromarray(stored).save(tmp_path / "large.bmp")
    assert_array_equal(read_image(tmp_path / "large.bmp"), stored / np.float32(255))


@pytest.mark.filterwarnings("ignore::pyrapool.core.run.Notice")
def test_every_real_format_gives_the_expected_pixels(shared):
    for name, expected in json.loads((shared / "formats/expected.json").read_text()).items():
        pixels = read_image(shared / "formats" / name)
        assert pixels.dtype == np.float32
        assert pixels.shape in [(expected["height"], expected["width"], *rgb) for rgb in [(), (3,)]], name
        errors = [np.abs(pixels[y, x] - np.array(colour)) for y, x, *colour in expected["probes"]]
        assert not errors or np.mean(errors) <= expected["mean_error"], name


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2)), st.booleans())
def test_8_and_16_bit_copies_are_equal_in_every_lossless_format(tmp_path_factory, grey, colour):
    folder = tmp_path_factory.mktemp("copies")
    stored = np.dstack([grey, 255 - grey, grey // 2]) if colour else grey
    deep = stored.astype(np.uint16) * 257
    for name in ("8.png", "8.bmp", "8.ppm", "8.tif"):
        Image.fromarray(stored).save(folder / name)
    (folder / "16.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite(folder / "16.tif", deep, photometric="rgb" if colour else "minisblack", byteorder=">")
    for path in folder.iterdir():
        assert_array_equal(read_image(path), stored / np.float32(255), path.name)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["8.png", "16.png", "8.tif"])
def test_orientation_is_applied_as_viewers_do(tmp_path, name, orientation):
    image = Image.fromarray(RAMP)
    image.getexif()[274] = orientation
    deep = Image.fromarray(RAMP.astype(np.uint16) * 257)
    (deep if name == "16.png" else image).save(tmp_path / name, exif=image.getexif())
    assert_allclose(read_image(tmp_path / name) * 255, ImageOps.exif_transpose(image), atol=1e-4)


@pytest.mark.parametrize("name", ["8.png", "16.png", "8.tif", "8.webp"])
def test_transparent_pixels_are_mid_grey_whatever_colour_they_hide(tmp_path, name):
    rgba = np.array([[[255, 0, 0, 255], [255, 0, 0, 0], [0, 90, 255, 0], [255, 255, 0, 51]]], np.uint8)
    if name == "16.png":
        (tmp_path / name).write_bytes(imagecodecs.png_encode(rgba.astype(np.uint16) * 257))
    else:
        Image.fromarray(rgba).save(tmp_path / name, lossless=True, exact=True)
    expected = [[[1, 0, 0], [0.5] * 3, [0.5] * 3, [0.6, 0.6, 0.4]]]
    assert_allclose(read_image(tmp_path / name), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("depth", "row"), [(1, b"\x40"), (2, b"\x30"), (4, b"\x0f"), (8, b"\0\xff"), (16, b"\0\0\xff\xff")]
)
def test_a_transparent_grey_level_is_found_at_every_depth(tmp_path, depth, row):
    white_is_transparent = png_chunk(b"tRNS", struct.pack(">H", 2**depth - 1))
    (tmp_path / "a.png").write_bytes(png(2, 1, depth, b"\0" + row, white_is_transparent))
    assert_array_equal(read_image(tmp_path / "a.png"), [[0, 0.5]])


def test_plain_text_pnm_keeps_its_depth(tmp_path):
    (tmp_path / "a.ppm").write_text("P3\n# made by hand\n1 1\n1000\n1 # red\n500 1000\n")
    assert_allclose(read_image(tmp_path / "a.ppm"), [[[0.001, 0.5, 1]]])


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_pixels_that_are_not_finite_are_refused(tmp_path, value):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0.5, value]]))
    with pytest.raises(DataError, match=r"a\.tif: has NaN or infinite pixels"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_the_first_of_several_pages_is_read_with_a_notice(tmp_path, name):
    pages = [Image.new("L", (8, 6), level) for level in (51, 200, 90)]
    pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:], lossless=True)
    with pytest.warns(Notice, match="only the first"):
        assert_allclose(read_image(tmp_path / name), 0.2)


@pytest.mark.filterwarnings("error")
def test_a_thumbnail_is_not_a_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RAMP)
        tiff.write(RAMP[::2, ::2], subfiletype=1)
    assert read_image(tmp_path / "a.tif").shape == (6, 8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
@pytest.mark.parametrize("channels", [2, 3])
def test_every_stain_is_used(tmp_path, kind, channels):
    options = {kind: True, "metadata": {"axes": "CYX"}, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", PLANES[:channels], **options)
    pixels = read_image(tmp_path / "a.tif")
    assert_allclose(pixels[..., :channels], np.dstack(PLANES[:channels]) / 65535, atol=1e-7)
    assert not pixels[..., channels:].any()


@pytest.mark.parametrize(
    ("options", "axes", "first"),
    [
        ({"imagej": True}, "TCYX", [0, 1, 2]),
        ({"imagej": True, "truncate": True}, "TCYX", [0, 1, 2]),
        ({"ome": True}, "TCYX", [0, 1, 2]),
        ({"ome": True}, "CTYX", [0, 3, 6]),
    ],
)
def test_a_time_lapse_gives_all_stains_of_its_first_frame(tmp_path, options, axes, first):
    lapse = PLANES[:9].reshape(3, 3, 6, 8)
    tifffile.imwrite(tmp_path / "a.tif", lapse, metadata={"axes": axes}, photometric="minisblack", **options)
    with pytest.warns(Notice):
        assert_allclose(read_image(tmp_path / "a.tif"), np.dstack(PLANES[first]) / 65535, atol=1e-7)


@pytest.mark.parametrize("planar", [False, True])
def test_ome_colour_is_colour(tmp_path, planar):
    stored = PLANES[:3] if planar else np.dstack(PLANES[:3])
    tifffile.imwrite(tmp_path / "a.tif", stored, ome=True, photometric="rgb", planarconfig=1 + planar)
    assert_allclose(read_image(tmp_path / "a.tif"), np.dstack(PLANES[:3]) / 65535, atol=1e-7)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize(("axes", "message"), [("CYX", "5 channels.*Arrange"), ("ZYX", "5 slices.*Project")])
def test_many_channels_and_z_stacks_are_refused(tmp_path, kind, axes, message):
    tifffile.imwrite(tmp_path / "a.tif", PLANES[:5], metadata={"axes": axes}, **{kind: True})
    with pytest.raises(DataError, match=message):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize("kept", [0.3, 0.6, 0.9])
def test_a_stain_lost_to_truncation_is_noticed(tmp_path, kind, kept):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.ones((2, 100, 100), np.uint16), metadata={"axes": "CYX"}, **{kind: True})
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(DataError, match="cut short"):
        read_image(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [17_500, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "a.png").write_bytes(png(side, side, 8))
    with pytest.raises(DataError, match="limit of 300 megapixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
def test_pillows_lower_limit_does_not_apply(tmp_path):
    (tmp_path / "a.png").write_bytes(png(16_000, 16_000, 16))
    with pytest.raises(DataError, match="cut short"):
        read_image(tmp_path / "a.png")


def test_the_pixel_limit_holds_for_tiff(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", RAMP.size - 1)
    tifffile.imwrite(tmp_path / "a.tif", RAMP)
    with pytest.raises(DataError, match="8 x 6 pixels is past the limit"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("kept", [0, 0.001, 0.02, 0.5, 0.9])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "16.png", "a.tif", "a.bmp", "a.gif", "a.webp", "a.pgm"])
def test_truncated_files_are_refused_quietly(tmp_path, capfd, name, kept):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint16 if name == "16.png" else np.uint8)
    path = tmp_path / name
    Image.fromarray(noise).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(DataError, match=name):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    for name, cause in [
        ("page.jpg", "not an image"),
        ("gone.jpg", "no such file"),
        ("", "cannot be opened"),
    ]:
        with pytest.raises(DataError, match=f"{name}: {cause}"):
            read_image(tmp_path / name)


def test_heic_asks_for_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(DataError, match=r"pyrapool\[heic\]"):
        read_image(tmp_path / "a.heic")


def test_channels_stored_side_by_side_are_all_used(tmp_path):
    stored = np.dstack(PLANES[:2])
    options = {"photometric": "minisblack", "planarconfig": "contig", "metadata": {"axes": "YXC"}}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_allclose(read_image(tmp_path / "a.tif")[..., :2], stored / 65535, atol=1e-7)
