"""Framing, the stages, batching and the loss, each against something simpler."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from pyrapool.core.sample import Region, Sample
from pyrapool.core.source import Decoded
from pyrapool.core.targets import Targets
from pyrapool.methods.mspyrpool import METHOD, stages
from pyrapool.methods.mspyrpool.augmentation import Augmentation, describe_augmentation, draw_augmentations
from pyrapool.methods.mspyrpool.batching import steps
from pyrapool.methods.mspyrpool.framing import LUMA, Framing
from pyrapool.methods.mspyrpool.learner import Learner
from pyrapool.methods.mspyrpool.objective import Objective
from pyrapool.methods.mspyrpool.optimisers import Muon, orthogonalised
from pyrapool.nn import Description, Layer, MSPyrPool, Pooling, Tap

ANY_SIZE = Description((Layer(1, 1),), (Tap("conv1"),))
TWO_TAPS = Description(
    (Layer(3, 4, subsampling=2), Layer(4, 3, stride=2)),
    (Tap("conv1", 5, (Pooling((1, 2, 3)),), "tanh"), Tap("conv2", 5, (Pooling((2,)), Pooling((4,), "root")))),
)
STEEL = Framing((0, 1), min_side=100, max_side=500, margin=0, each_picture=False)
IMAGE = np.random.default_rng(0).random((300, 1200), np.float32)


@pytest.mark.parametrize(
    ("region", "window"),
    [
        (Region(140, 130, 160, 250), Region(100, 130, 200, 250)),
        (Region(0, 290, 9, 300), Region(0, 200, 100, 300)),
    ],
)
def test_a_small_region_grows_into_its_surroundings(region, window):
    framed = STEEL.frame(Sample(IMAGE, region), ANY_SIZE)
    assert framed.window == window
    np.testing.assert_array_equal(framed.pixels[:, :, 0], window.cut(IMAGE))


def test_a_bare_crop_is_padded_with_its_mean():
    pixels = STEEL.frame(Sample(np.float32([[0.25, 0.75]])), ANY_SIZE).pixels[:, :, 0]
    assert pixels.shape == (100, 100)
    assert pixels[49, 49:51].tolist() == [0.25, 0.75]
    assert (pixels == 0.5).sum() == 100 * 100 - 2


@pytest.mark.parametrize("channels", [1, 3])
def test_framing_copies_a_large_image_only_once(channels):
    image = np.random.default_rng(0).random((3000, 100, 3), np.float32)
    framing, description = Framing((0, 2), 1, None, 4, False), replace(ANY_SIZE, channels=channels)
    tracemalloc.start()
    pixels = framing.frame(Sample(Decoded(image)), description).pixels
    # The view itself is PyTorch's, which is not traced.
    _, in_numpy = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = (image if channels == 3 else (image @ LUMA)[:, :, None]) / 2
    np.testing.assert_allclose(pixels[4:-4, 4:-4], expected, atol=1e-6)
    assert in_numpy < image.nbytes / 2


def test_a_large_region_shrinks_in_proportion():
    assert STEEL.frame(Sample(IMAGE), ANY_SIZE).pixels.shape == (125, 500, 1)
    assert STEEL.frame(Sample(IMAGE, Region(0, 0, 1000, 20)), ANY_SIZE).window == Region(0, 0, 1000, 200)


@given(st.integers(0, 299), st.integers(1, 1200), st.integers(0, 5), st.sampled_from([None, 40]))
def test_a_view_holds_all_of_its_region(top, right, margin, max_side):
    region = Region(right // 3, top, right, 300)
    pixels, window, _ = Framing((0, 1), 20, max_side, margin, False).frame(Sample(IMAGE, region), TWO_TAPS)
    assert window.xmin <= region.xmin < region.xmax <= window.xmax
    assert window.ymin <= region.ymin < region.ymax <= window.ymax
    assert all(TWO_TAPS.fitted(side) == side >= 20 for side in pixels.shape[:2])


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([None, 30]), st.sampled_from([16, 512]))
def test_the_stages_score_as_the_network_does_in_any_tiling(height, width, max_side, tile):
    torch.manual_seed(0)
    network, framing = MSPyrPool(TWO_TAPS, 3), Framing((0, 1), 1, max_side, 1, False, 0.5, 0.3)
    sample, pipeline = Sample(IMAGE[:height, :width]), stages.to_pipeline(network, framing, {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "TILE_SIDE", tile)
        found = pipeline.head.scores(pipeline.vectors(sample))
    expected = network.double()(framing.tensor(framing.frame(sample, TWO_TAPS).pixels, 1)[None].double())
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


def test_fields_are_bounded_and_say_where_they_look():
    network, image = MSPyrPool(TWO_TAPS, 2), np.zeros((40, 1300), np.float32)
    image[25, 1100] = 1
    encoder = stages.to_pipeline(network, Framing((0, 1), 1, None, 0, False), {}).encoder
    fields = [field for field in encoder.encode(Sample(image)) if field.depth == "conv1"]
    assert max(field.shape[1] for field in fields) <= stages.TILE_SIDE
    values, positions = (
        np.concatenate([getattr(f, name) for f in fields]) for name in ("values", "positions")
    )
    touched = np.abs(values - values[0]).max(axis=1) > 1e-4
    np.testing.assert_allclose(positions[touched].mean(axis=0), (1100.5, 25.5), atol=0.6)


@pytest.mark.parametrize("whitened", [0, 2])
def test_standardising_the_pooled_vector_changes_no_score(whitened):
    network, images = MSPyrPool(TWO_TAPS, 3).double(), torch.randn(9, 1, 20, 20, dtype=torch.float64)
    expected = network(images)
    learner = Learner(network, network.pooled(images).detach(), True, whitened)
    torch.testing.assert_close(learner(images, torch.full((9, 2), 20)), expected)
    torch.testing.assert_close(learner.release()(images), expected)


def test_whitening_evens_out_the_leading_axes_and_keeps_the_length():
    torch.manual_seed(0)
    network = MSPyrPool(TWO_TAPS, 3).double()
    features = network.head.in_features
    pooled = (torch.randn(40, features) + 3 * torch.randn(40, 2) @ torch.randn(2, features)).double()
    network.head.register_forward_pre_hook(lambda _, given: seen.append(torch.linalg.svdvals(given[0])))
    seen = []
    for whitened in (0, 4):
        Learner(network, pooled, False, whitened).classify(pooled)
    plain, even = seen
    assert plain[0] > 5 * plain[4]
    torch.testing.assert_close(even[:4], even[4].expand(4), rtol=1e-3, atol=0)
    torch.testing.assert_close(even.norm(), plain.norm(), rtol=1e-3, atol=0)


@given(
    st.lists(st.tuples(st.integers(9, 400), st.integers(9, 99)), min_size=1, max_size=50), st.integers(1, 20)
)
def test_an_epoch_shows_every_image_once_in_full_steps(sizes, batch):
    plan = steps([Augmentation(*pair) for pair in enumerate(sizes)], batch, "cpu", np.random.default_rng(0))
    assert sorted(s.number for step in plan for piece in step for s in piece) == list(range(len(sizes)))
    assert all(batch <= sum(map(len, step)) < 2 * batch for step in plan[:-1])


def test_augmentation_does_what_the_settings_state():
    def shown(preset=None, **changes):
        settings, image = METHOD.configure(preset, changes), torch.tensor(IMAGE[None, :41, :61])
        augmentations = draw_augmentations(
            np.zeros(30, int), [(41, 61)], settings, TWO_TAPS, np.random.default_rng(0)
        )
        return image, augmentations, describe_augmentation(settings)

    image, augmentations, statement = shown("steel")
    assert statement == "none"
    assert all(torch.equal(augmentation.apply(image), image) for augmentation in augmentations)
    assert not any(augmentation.mirrored_axes for augmentation in shown()[1])
    image, augmentations, statement = shown("steel", flip="horizontal")
    assert statement == "flip horizontal"
    assert (
        5 < sum(torch.equal(augmentation.apply(image), image.flip(2)) for augmentation in augmentations) < 25
    )
    widths = [augmentation.apply(image).shape[2] for augmentation in shown(zoom=0.5)[1]]
    assert 61 / 1.5 - 2 <= min(widths) < 61 < max(widths) <= 61 * 1.5 + 2


def test_every_class_weighs_the_same_in_an_epoch():
    labels = np.repeat([0, 1, 2], [100, 9, 1])
    objective = Objective(Targets.from_indices(labels), np.arange(110), True, 0, repeat=True)
    by_class = [objective.shown[labels[objective.shown] == k].tolist() for k in range(3)]
    assert list(map(len, by_class)) == [100, 27, 8]
    losses = [objective.loss(torch.zeros(len(rows), 3), rows).item() for rows in by_class]
    assert losses == pytest.approx([135 / 3 * np.log(3)] * 3)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("balance", [False, True])
def test_chance_is_the_least_loss_of_any_constant_prediction(multilabel, balance):
    signs = Targets.from_indices(np.repeat([0, 1, 2], [20, 6, 2])).signs
    objective = Objective(Targets(signs, multilabel), np.arange(28), balance, 0.1, repeat=True)
    rows = objective.shown.tolist()
    best = minimize(
        lambda x: objective.loss(torch.tensor(x).float().expand(len(rows), 3), rows).item(),
        np.ones(3),
        method="Powell",
    )
    assert objective.chance(rows) == pytest.approx(best.fun, rel=1e-3)


def test_an_ignored_label_has_no_gradient():
    targets = Targets(np.int8([[1, 0], [-1, 1], [-1, -1]]), multilabel=True)
    logits = torch.zeros(3, 2, requires_grad=True)
    Objective(targets, np.arange(3), True, 0.1, repeat=True).loss(logits, [0, 1, 2]).backward()
    np.testing.assert_array_equal(-logits.grad.sign(), targets.signs)


def test_relative_steps_move_small_and_large_weights_by_the_same_share():
    generator = torch.Generator().manual_seed(0)
    first, gradient = torch.randn(2, 8, 30, generator=generator, dtype=torch.float64)
    weights = [first.clone(), 100 * first]
    for weight in weights:
        weight.grad = gradient
    Muon(weights, {"lr": 0.01, "weight_decay": 0, "relative": True}).step()
    torch.testing.assert_close(weights[1] / 100, weights[0])
    assert (weights[0] - first).norm() / first.norm() == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(core, torch.eye(6), atol=0.35, rtol=0)
