import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn
from scipy.ndimage import map_coordinates
from skimage.measure import block_reduce

from pyrapool.methods.pretrained.inspection import screen
from pyrapool.methods.pretrained.inspection.geometry import box_mean, placed, read_pixels, upright
from pyrapool.methods.pretrained.inspection.mixture import Mixture


def image_of(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3)).astype(np.float32) / 255


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(-4, 4))
def test_upright_undoes_placed(x, y, angle):
    pose, points = torch.tensor([x, y, angle]), torch.tensor([[1.0, 0], [-30, 20]])
    moved = placed(pose, points)
    assert moved[0].tolist() == pytest.approx([x + np.cos(angle), y + np.sin(angle)], abs=1e-3)
    assert torch.allclose(upright(pose, moved), points, atol=0.01)


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 20))
def test_pixels_are_read_as_scipy_interpolates_them(seed, height, width):
    image, points = (
        image_of(seed, height, width),
        np.random.default_rng(seed).integers(-40, 360, (50, 2)) / 16,
    )
    expected = [map_coordinates(each, points.T[::-1] - 0.5, order=1, mode="nearest") for each in image.T.mT]
    found = read_pixels(torch.tensor(image), torch.tensor(points).float())
    assert pytest.approx(np.array(expected), abs=1e-5) == found.numpy().T


@given(st.integers(0, 99), st.integers(1, 5), st.integers(5, 30), st.integers(5, 30))
def test_the_box_mean_is_that_of_whole_blocks(seed, factor, height, width):
    image = image_of(seed, height, width)
    expected = block_reduce(image, (factor, factor, 1), np.mean)[: height // factor, : width // factor]
    assert box_mean(torch.tensor(image), factor, 1).numpy() == pytest.approx(expected, abs=1e-5)


def test_the_screen_takes_the_dct_of_each_cell_and_the_same_in_bands(monkeypatch):
    image = torch.tensor(image_of(0, 70, 45))
    cell = image[:8, :8, 0]
    assert (cell.flatten() @ screen.DCT.T).square().sum() == pytest.approx(float(cell.square().sum()))
    assert (cell.flatten() @ screen.DCT).numpy() == pytest.approx(
        dctn(cell.numpy(), norm="ortho").ravel(), abs=1e-5
    )
    whole = screen.cell_features(image, (0, 1))
    monkeypatch.setattr(screen, "BAND", 2)
    assert torch.allclose(screen.cell_features(image, (0, 1)), whole, atol=1e-5)


def test_the_screen_joins_squares_as_pooling_does():
    planes, functional = torch.tensor(image_of(0, 5, 7)), torch.nn.functional
    assert torch.allclose(screen._of_squares(torch.add, planes) / 4, functional.avg_pool2d(planes, 2, 1))
    assert torch.equal(screen._of_squares(torch.maximum, planes), functional.max_pool2d(planes, 2, 1))


@given(st.integers(0, 396), st.integers(0, 296), st.sampled_from([-0.3, 0.3]))
def test_a_window_of_the_screen_holds_a_small_flaw_even_at_the_edge(x, y, contrast):
    good, flawed = torch.tensor(np.random.default_rng(0).normal(0.5, 0.03, (2, 300, 400, 1))).float()
    flawed[y : y + 4, x : x + 4] += contrast
    features = screen.cell_features(good, (0, 1)).flatten(1).T.numpy()
    one = screen.Screen(Mixture.fit(features, 1, floor=0.004, penalised=True), None, 1, 1, 48)
    centres, (read, unread) = one(one.scores(screen.cell_features(flawed, (0, 1)), torch.zeros(3)))
    assert (centres[0] + torch.tensor([200 - x - 2, 150 - y - 2])).abs().max() <= 24
    assert read > unread
