import json
import runpy
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pyrapool.nn import Description, Layer, MSPyrPool, MultiScaleTaps, Pooling, PyramidPooling, Tap, pad_batch
from tests.nn.reference import assert_same_values_and_gradients

SMALL = Description(
    layers=(Layer(4, 3, subsampling=2), Layer(5, 3, stride=2, subsampling=2)),
    taps=(
        Tap("conv1", 6, (Pooling((1, 2, 3)),), "tanh", strongest=True),
        Tap("pool1", 0, (Pooling(((3, 1),), "l2"),)),
        Tap("pool2", 6, (Pooling((1, 2)), Pooling((2,), "root")), "relu"),
    ),
    normalise=True,
)
sizes = st.lists(st.tuples(st.integers(12, 45), st.integers(12, 45)), min_size=1, max_size=3)


@given(sizes)
def test_an_image_does_not_depend_on_its_batch_mates(sizes):
    network = MSPyrPool(SMALL, 3).double()
    images = [torch.randn(1, *size, dtype=torch.float64, requires_grad=True) for size in sizes]
    together, alone = network(*pad_batch(images))[0], network(images[0][None])[0]
    assert_same_values_and_gradients(together, alone, [images[0], *network.parameters()])


@pytest.mark.parametrize("sizes", [[(13, 70)], [(41, 37)], [(44, 12), (12, 44), (30, 31)]])
@pytest.mark.parametrize("tile", [8, 20])
def test_tiles_change_nothing(sizes, tile):
    network = MSPyrPool(SMALL, 3).double()
    batch = pad_batch([torch.randn(1, *size, dtype=torch.float64) for size in sizes])
    whole = network(*batch)
    network.tile = tile
    assert_same_values_and_gradients(network(*batch), whole, list(network.parameters()))


def test_tiles_keep_no_maps_for_the_backward_pass():
    def kept(tile):
        network, storages = (
            MSPyrPool(replace(SMALL, layers=(Layer(32, 3, 1, 2), SMALL.layers[1])), 3, tile),
            {},
        )

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(torch.randn(1, 1, 200, 200))
        return sum(storages.values())

    assert kept(tile=64) < kept(tile=512) / 20


def test_gradcheck():
    images = torch.randn(1, 1, 21, 14, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(MSPyrPool(SMALL, 2).double(), images, fast_mode=True)


@given(st.integers(1, 60))
def test_a_fitted_side_is_the_least_that_is_read_to_its_last_pixel(side):
    deepest, fitted = SMALL.deepest, SMALL.fitted(side)
    assert (deepest.length(fitted) - 1) * deepest.stride + deepest.field == fitted >= side
    assert fitted == deepest.field or fitted - deepest.stride < side
    maps = MSPyrPool(SMALL, 2).trunk(torch.zeros(1, 1, fitted, 12))
    assert all(maps[name].shape[2] == SMALL.depths()[name].length(fitted) for name in maps)


def test_a_description_survives_json():
    assert Description.from_dict(json.loads(json.dumps(asdict(SMALL)))) == SMALL


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="conv1, pool1, conv2, pool2"):
        replace(SMALL, taps=(Tap("conv3"),))
    with pytest.raises(ValueError, match="pool2, need a tap"):
        replace(SMALL, taps=(Tap("conv1"),))
    with pytest.raises(ValueError, match="at least 12 x 12"):
        MSPyrPool(SMALL, 2)(torch.zeros(1, 1, 11, 40))


def backbone():
    return nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU(inplace=True), nn.Sequential(nn.MaxPool2d(2))).double()


def test_taps_pool_the_named_layers_and_keep_nothing():
    layers, pool, images = backbone(), PyramidPooling([1, 2], "average"), torch.randn(2, 1, 8, 6).double()
    taps = MultiScaleTaps(layers, {"2.0": pool, "0": pool})
    found = taps(images)
    expected = torch.cat([pool(layers(images)), pool(layers[0](images))], dim=1)
    assert_same_values_and_gradients(found, expected, list(layers.parameters()))
    assert not any(recorder.outputs for recorder in taps.recorders)
    torch.testing.assert_close(deepcopy(taps)(images), found)


def test_taps_leave_padding_out():
    taps = MultiScaleTaps(backbone(), {"0": PyramidPooling([2], "sum"), "2": PyramidPooling([2], "sum")})
    images = [torch.randn(1, 4, 10).double(), torch.randn(1, 12, 6).double()]
    torch.testing.assert_close(taps(*pad_batch(images)), torch.cat([taps(p[None]) for p in images]))


def test_taps_refuse_unknown_and_repeated_layers():
    with pytest.raises(ValueError, match=r"no layer '2\.1'.*2\.0"):
        MultiScaleTaps(backbone(), {"2.1": PyramidPooling()})
    shared = nn.ReLU()
    with pytest.raises(ValueError, match="ran 2 times"):
        MultiScaleTaps(nn.Sequential(shared, shared), {"0": PyramidPooling()})(torch.zeros(1, 1, 4, 4))


@pytest.mark.slow
def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_backbone.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) >= 0.9
