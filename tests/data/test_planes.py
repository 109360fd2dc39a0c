import builtins
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pyrapool.core import limits
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.sample import Planes, Region, Sample
from pyrapool.data import decode_bytes, load_sample, parse_planes, read_image, recent, upright_size
from pyrapool.data.zones import read_zones

ZCYX = np.random.default_rng(0).integers(0, 65536, (3, 5, 6, 8), np.uint16)
PROJECTED = {"max": ZCYX.max(0), "mean": ZCYX.mean(0), "middle": ZCYX[1]}
WRITERS = [
    ("ZCYX", {"imagej": True}),
    ("ZCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
    ("ZCYX", {"ome": True, "compression": "zlib"}),
    ("CZYX", {"ome": True}),
    ("CZYX", {"truncate": True}),
    ("ZYXC", {"planarconfig": "contig"}),
    ("ZYXC", {}),
    ("XYCZ", {}),
]


def write(path, axes="ZCYX", **options):
    stored = ZCYX.transpose(["ZCYX".index(axis) for axis in axes])
    tifffile.imwrite(path, stored, photometric="minisblack", metadata={"axes": axes}, **options)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("axes", "options"), WRITERS)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3, unique=True), st.sampled_from(list(PROJECTED)))
def test_chosen_planes_match_numpy(tmp_path_factory, axes, options, channels, projection):
    path = write(tmp_path_factory.getbasetemp() / "stack.tif", axes, **options)
    pixels = read_image(path, channels, projection)
    expected = np.dstack([PROJECTED[projection][channel - 1] for channel in channels]) / 65535
    assert_allclose(np.atleast_3d(pixels)[..., : len(channels)], expected, atol=1e-6)
    assert_array_equal(decode_bytes(path.read_bytes(), Planes(tuple(channels), projection)).pixels, pixels)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_the_samples_of_one_page_are_channels(tmp_path, planar, monkeypatch):
    stored = np.dstack(ZCYX[0]) if planar == "contig" else ZCYX[0]
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planar, metadata=None)
    assert_allclose(read_image(tmp_path / "a.tif", "5,1,2"), np.dstack(ZCYX[0, [4, 0, 1]]) / 65535, atol=1e-6)
    monkeypatch.setattr(limits, "MAX_PAGE_VALUES", 100)
    with pytest.raises(DataError, match="240 values, past the limit"):
        read_image(tmp_path / "a.tif", "1")


def test_a_colour_stack_is_projected_in_colour(tmp_path):
    stored = np.moveaxis(ZCYX[:, :3], 1, -1)
    tifffile.imwrite(tmp_path / "a.tif", stored, ome=True, photometric="rgb", metadata={"axes": "ZYXS"})
    assert_allclose(read_image(tmp_path / "a.tif", [2], "max"), stored.max(0) / 65535, atol=1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_ordinary_images_are_unaffected(tmp_path, name, mode):
    Image.fromarray(np.dstack(ZCYX[0, :3]).astype(np.uint8)).convert(mode).save(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name, [4, 2], "max"), read_image(tmp_path / name))


def test_refusals_name_the_option(tmp_path):
    path = write(tmp_path / "a.tif", imagej=True)
    for channels, message in [("", "--channels 1,2,4"), ("1", "--projection max"), ("6", "5 channels, too")]:
        with pytest.raises(DataError, match=message):
            read_image(path, channels)


def test_recent_images_are_kept_apart_by_their_planes(tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "SMALLEST_KEPT_BYTES", 0)
    path = write(tmp_path / "a.tif", imagej=True)
    for channel in (1, 2):
        pixels, _ = load_sample(Sample(path, Region(0, 0, 2, 2), planes=Planes((channel,), "middle")))
        assert_allclose(pixels, ZCYX[1, channel - 1] / 65535, atol=1e-6)


@pytest.mark.parametrize("channels", ["1,2,4", " 1, 2 4,", [1, 2, 4], np.array([1, 2, 4])])
def test_channels_are_parsed(channels):
    assert parse_planes(channels, "max") == Planes((1, 2, 4), "max")


@pytest.mark.parametrize(
    "planes", [("0", None), ("1,1", None), ("1,2,3,4", None), ([1.5], None), (None, "z")]
)
def test_bad_planes_are_refused(planes):
    with pytest.raises(SettingsError, match=r"--(channels|projection)"):
        parse_planes(*planes)


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "empty"), (b"hello", "not an image"), (b"II*\0", "damaged")]
)
def test_bad_bytes_are_refused_like_files(data, message):
    with pytest.raises(DataError, match=message):
        decode_bytes(data)


@pytest.mark.filterwarnings("ignore:.*closed file")
def test_bytes_never_bring_in_a_companion_file(tmp_path, monkeypatch):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{tmp_path}/{c}.tif">u{c}</UUID></TiffData>'
        for c in range(2)
    )
    for c in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="u{c}"><Image><Pixels DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="8" SizeY="6" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{c}.tif", ZCYX[0, c], description=xml, metadata=None)
    assert_allclose(read_image(tmp_path / "0.tif")[..., 1], ZCYX[0, 1] / 65535, atol=1e-6)
    data, opened, real_open = (tmp_path / "0.tif").read_bytes(), [], open
    monkeypatch.setattr(
        builtins, "open", lambda path, *a, **k: opened.append(path) or real_open(path, *a, **k)
    )
    with pytest.raises(DataError, match="planes in other files"):
        decode_bytes(data)
    assert not [path for path in opened if Path(path).suffix == ".tif"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(("count", "axis"), [(4, 0), (2, 2), (4, 2), (5, 2)])
def test_the_stains_of_a_plainly_saved_array_are_channels(tmp_path, dtype, count, axis):
    stains, path = (ZCYX[0, :count] // 300).astype(dtype), tmp_path / "a.tif"
    # These are tifffile's defaults for four planes, which it warns will change.
    options = {"photometric": "rgb", "planarconfig": "contig" if axis else "separate"} if count == 4 else {}
    tifffile.imwrite(path, np.moveaxis(stains, 0, axis), **options)
    expected = np.dstack(stains[[-1, 0]]) / (1 if dtype == np.float32 else np.iinfo(dtype).max)
    assert_allclose(read_image(path, [count, 1])[..., :2], expected, atol=1e-6)
    assert upright_size(path) == (8, 6)
    if count == 2:
        assert_allclose(read_image(path)[..., 1::-1], expected, atol=1e-6)
    else:
        with pytest.raises(DataError, match=f"has {count} channels"):
            read_image(path)


def test_real_alpha_in_a_plainly_saved_array_stays_alpha(tmp_path):
    rgba = np.full((6, 8, 4), 255, np.uint8)
    rgba[0, :, 3] = 0
    tifffile.imwrite(tmp_path / "a.tif", rgba)
    assert read_image(tmp_path / "a.tif")[:2, 0].tolist() == [[0.5] * 3, [1] * 3]


def test_the_options_say_what_the_pages_of_a_plainly_saved_array_are(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ZCYX[0])
    assert_allclose(read_image(tmp_path / "a.tif", [5]), ZCYX[0, 4] / 65535, atol=1e-6)
    assert_allclose(read_image(tmp_path / "a.tif", projection="max"), ZCYX[0].max(0) / 65535, atol=1e-6)


def test_a_zone_may_be_drawn_on_a_stack(tmp_path):
    write(tmp_path / "stack.tif", imagej=True)
    (tmp_path / "z.csv").write_text("path,name,xmin,ymin,xmax,ymax,action\nstack.tif,rim,2,1,99,5,ignore")
    assert [zone.box for zone in read_zones(tmp_path / "z.csv", print)] == [(2, 1, 8, 5)]
