"""The routines under grouping, each against a slow or known answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import affine_transform, gaussian_filter
from skimage import data

from pyrapool.data.signatures import oriented, summarise
from pyrapool.validation import matching
from pyrapool.validation.matching import Query
from pyrapool.validation.near_duplicates import _Tree

GRAVEL = np.float32(data.gravel())


def distance(image, other):
    known = Query(summarise(other))
    return Query(summarise(image)).compare(known.summary.signatures[0], known.description())


@settings(max_examples=20)
@given(st.floats(-8, 8), st.floats(0.8, 1), st.floats(-10, 10), st.integers(0, 7))
def test_a_warped_copy_is_near_and_another_piece_is_far(degrees, zoom, shift, orientation):
    cos, sin = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin], [sin, cos]])
    copy = oriented(
        affine_transform(GRAVEL, matrix, 114 + shift - matrix @ [64, 64], (128, 128)), orientation
    )
    assert distance(copy, GRAVEL[50:178, 50:178]).overall < 0.03
    assert distance(copy, GRAVEL[300:428, 300:428]).trimmed > 0.5


@pytest.mark.parametrize("strength", [10, 30, 60])
def test_the_distance_by_hashes_follows_the_correlation_of_the_pixels(strength):
    image = GRAVEL[:128, :128]
    other = image + gaussian_filter(np.random.default_rng(0).normal(0, 3 * strength, image.shape), 2)
    correlation = np.corrcoef([matching._detail(np.float32(each)).ravel() for each in (image, other)])[0, 1]
    assert distance(image, other).overall == pytest.approx(1 - correlation, rel=0.3, abs=0.005)


def test_a_flaw_counts_overall_but_not_once_trimmed():
    flawed = GRAVEL[:128, :128].copy()
    flawed[30:66, 30:66] = GRAVEL[300:336, 300:336]
    overall, trimmed = distance(flawed, GRAVEL[:128, :128])
    assert trimmed < 0.01 < 0.04 < overall


@settings(max_examples=30)
@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([0, 1e-3, 1, 1e6]), st.integers(0, 9))
def test_an_image_of_any_shape_and_contrast_equals_itself(height, width, contrast, seed):
    image = np.float32(np.random.default_rng(seed).random((height, width)) * contrast)
    assert distance(image, image) == pytest.approx((0, 0), abs=1e-5)


def test_stored_hashes_never_change():
    """Model files hold them all. The signature is as format 1 has it."""
    query = Query(summarise(np.float32(data.astronaut()) / 255))
    described = query.description()
    found = query.summary.signatures[0], described["cells"][24:32].ravel()
    stored = (
        "588d7b3428fe7e93ab19fa85858a5b32d15696b785cf0ccc391c8722a3a705b7",
        "95961e73cd616ac55e90d0c4ec9c48edec7aa9bf420888595a0d33f4c99c92a1",
    )
    for now, then in zip(found, stored, strict=True):
        assert np.bitwise_count(now[:32] ^ np.frombuffer(bytes.fromhex(then), np.uint8)).sum() <= 2
    best = np.frombuffer(bytes.fromhex("5d6aee148a1a5dbaf2f6a68d13e2c37b"), np.uint8)
    assert np.bitwise_count(described["keypoints"]["descriptor"] ^ best).sum(axis=1).min() <= 4


@given(st.integers(0, 60), st.integers(0, 99))
def test_a_small_search_agrees_with_counting_bits(count, seed):
    query, *strings = np.random.default_rng(seed).integers(0, 256, (count + 1, 16), np.uint8)
    strings = np.array(strings, np.uint8).reshape(count, 16)
    unequal = np.bitwise_count(strings ^ query).sum(axis=1)
    found = _Tree(strings).nearest(query[None], 3)
    assert [bits for bits, _ in found] == [unequal[row] for _, row in found] == sorted(unequal)[:3]
