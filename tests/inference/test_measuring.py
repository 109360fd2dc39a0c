import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from skimage.draw import disk

from pyrapool import Region
from pyrapool.core.detection import Detection
from pyrapool.inference.findings import measure
from pyrapool.inference.measuring import count_pieces, shape_length
from pyrapool.inference.rough import anomaly_detections, patches


def crack(length, degrees, bend=0.0, width=3, seed=0):
    """The mask of a line of this length, which turns by about `bend` radians every 12 pixels."""
    steps = max(2, int(length / 12))
    angles = np.radians(degrees) + np.random.default_rng(seed).normal(0, bend, steps).cumsum()
    points = np.vstack([(0, 0), np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(0) * length / steps])
    points -= points.min(axis=0) - width
    image = Image.new("L", tuple(4 * np.ceil(points.max(axis=0) + width).astype(int)))
    ImageDraw.Draw(image).line((4 * points).ravel().tolist(), 255, 4 * width, joint="curve")
    return np.asarray(image.reduce(4)) > 127


@given(st.integers(40, 600), st.integers(0, 179), st.sampled_from([0, 0.1, 0.3]), st.integers(0, 99))
def test_a_crack_has_its_length_and_width_at_any_angle(length, degrees, bend, seed):
    mask = crack(length, degrees, bend, seed=seed)
    finding = measure(Detection(0, 1, (0, 0, *mask.shape[::-1]), mask), ("crack",), 0.1)
    assert finding.length == pytest.approx(length, rel=0.07)
    assert finding.width == pytest.approx(3, abs=0.6)
    assert (finding.length_mm, finding.area_mm2) == pytest.approx((finding.length / 10, mask.sum() / 100))


def test_branches_pieces_and_rings_have_their_whole_length():
    bent = np.zeros((110, 100), bool)
    bent[:3] = bent[:100, :3] = True
    assert shape_length(bent) == pytest.approx(197, abs=4)
    bent[:43, 50:53] = True
    assert shape_length(bent) == pytest.approx(237, abs=6)
    bent[107:, 20:80] = True
    assert shape_length(bent) == pytest.approx(297, abs=8)
    ring = abs(np.hypot(*np.mgrid[-95:96, -95:96]) - 90) < 1.5
    assert shape_length(ring) == pytest.approx(565, rel=0.02)


@given(st.integers(1, 4), st.integers(5, 30), st.floats(0, np.pi))
def test_touching_discs_are_counted(count, radius, angle):
    mask = np.zeros((16 * radius,) * 2, bool)
    for step in 1.85 * radius * np.arange(count):
        mask[disk(8 * radius + step * np.array([np.sin(angle), np.cos(angle)]), radius)] = True
    assert count_pieces(mask) == count


@pytest.mark.parametrize("side", [1, 3, 41])
def test_solid_shapes(side):
    disc = np.zeros((side, side), bool)
    disc[disk((side // 2, side // 2), side / 2)] = True
    assert shape_length(disc) == pytest.approx(side, rel=0.02)
    assert shape_length(np.ones((side, 3 * side), bool)) == pytest.approx(3 * side)


def test_a_thick_crack_is_one_piece_of_its_length():
    thick = crack(600, 30, 0.2, width=30)
    assert (shape_length(thick), count_pieces(thick)) == (pytest.approx(600, rel=0.06), 1)


def test_a_box_has_its_own_sizes_and_at_least_a_pixel():
    finding = measure(Detection(None, 0.5, (9.8, 5.1, 20.3, 45)), (), None)
    assert (finding.label, finding.box, finding.sized_by) == ("anomaly", (10, 5, 20, 45), "box")
    assert (finding.area, finding.length, finding.width, finding.length_mm) == (400, 40, 10, None)
    assert measure(Detection(None, 0.5, (0, 7.6, 0.2, 8)), (), None).box == (0, 7, 1, 8)


def test_patches_lie_where_their_cells_do():
    values = np.zeros((10, 20), np.float32)
    values[2:4, 5:9], values[9, 19], values[7, 1] = 1, 0.6, 0.4
    (high, box, mask), (low, corner, _) = patches(values, 0, 0.5, Region(100, 50, 300, 150))
    assert (high, low) == pytest.approx((1, 0.6))
    assert np.abs(np.subtract([box, corner], [(150, 70, 190, 90), (290, 140, 300, 150)])).max() <= 1
    assert mask.shape == (box.height, box.width)


@given(st.floats(-5, 5), st.integers(0, 99), st.integers(1, 6))
def test_a_map_has_a_patch_just_if_the_part_fails(defect_score, seed, side):
    values = np.random.default_rng(seed).random((side, side), np.float32)
    found = anomaly_detections(5 * values, Region(0, 0, 50, 9), 3, defect_score)
    assert bool(found) == (defect_score > 0)
    assert all(each.confidence >= 0.5 and each.mask.any() for each in found)
