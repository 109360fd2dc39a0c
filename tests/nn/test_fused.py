import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call
from torch.nn import functional

from pyrapool.nn import DictionaryPyramid, MLPDict, PooledConv2d, PyramidPooling, fused, pad_batch
from tests.nn.reference import assert_same_values_and_gradients, pyramid

GRIDS = [(1, 1), (2, 2), (3, 1)]


def dictionary_pyramid(activation="tanh", strongest=False, grids=GRIDS, words=5):
    dictionary = MLPDict(3, words, activation, strongest)
    torch.nn.init.normal_(dictionary.bias)
    return DictionaryPyramid(dictionary, PyramidPooling(grids)).double()


def gradcheck_parameters(layer, maps):
    names, values = zip(*layer.named_parameters(), strict=True)

    def run(maps, *values):
        return functional_call(layer, dict(zip(names, values, strict=True)), (maps,))

    return torch.autograd.gradcheck(run, (maps, *values), fast_mode=True)


def test_both_readings_of_the_dictionary_by_hand():
    layer = MLPDict(2, 3)
    layer.weight.data = torch.tensor([[1.0, 0], [0, 1], [-1, -1]])
    maps = torch.tensor([[[[2.0, -1]], [[1, -2]]]])
    assert layer(maps)[0, :, 0].T.tolist() == [[2, 1, -3], [-1, -2, 3]]
    layer.strongest = True
    assert layer(maps)[0, :, 0].T.tolist() == [[2, 0, 0], [0, 0, 3]]


@pytest.mark.parametrize("strongest", [False, True])
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3),
    st.sampled_from(["linear", "tanh", "relu"]),
    st.sampled_from([GRIDS, [(5, 3), (2, 7)]]),
    st.sampled_from([1, 17, 60, 2**18]),
)
def test_fused_pooling_equals_coding_then_pooling(strongest, sizes, activation, grids, codes_at_once):
    layer = dictionary_pyramid(activation, strongest, grids)
    images = [torch.randn(3, *size, dtype=torch.float64, requires_grad=True) for size in sizes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fused, "CPU_CODES", codes_at_once)
        found = layer(*pad_batch(images))
    expected = torch.stack([pyramid(layer.dictionary(p[None])[0], grids, "max") for p in images])
    assert_same_values_and_gradients(found, expected, [*images, *layer.parameters()])


@pytest.mark.parametrize("strongest", [False, True])
def test_fused_pooling_gradcheck(strongest):
    maps = torch.randn(2, 3, 5, 4, dtype=torch.float64, requires_grad=True)
    assert gradcheck_parameters(dictionary_pyramid(strongest=strongest), maps)


def test_nothing_as_large_as_the_codes_is_kept_for_the_backward_pass():
    kept = []
    layer, maps = dictionary_pyramid(words=200), torch.randn(1, 3, 40, 40, dtype=torch.float64)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        layer(maps.requires_grad_())
    assert 0 < sum(kept) < 40 * 40 * 200 / 10


@given(
    st.tuples(st.integers(14, 60), st.integers(14, 30)),
    st.sampled_from([1, 3]),
    st.sampled_from([9, 10]),
    st.sampled_from([2, 3, 5]),
)
def test_pooled_convolution_equals_convolving_then_pooling(size, channels, side, window):
    layer = PooledConv2d(channels, 4, side, subsampling=window).double()
    images = torch.randn(2, channels, *size, dtype=torch.float64)
    found = layer(images)
    assert "PooledConvolution" in type(found.grad_fn).__name__
    expected = functional.max_pool2d(functional.conv2d(images, layer.weight, layer.bias), window)
    assert_same_values_and_gradients(found, expected, list(layer.parameters()))


def test_pooled_convolution_in_single_precision_is_close_to_the_exact_result():
    layer, images = PooledConv2d(1, 8, 16, subsampling=5), torch.randn(1, 1, 70, 50)
    exact = functional.conv2d(images.double(), layer.weight.double(), layer.bias.double())
    expected = functional.max_pool2d(exact, 5).float()
    assert_same_values_and_gradients(layer(images), expected, list(layer.parameters()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("for_images", [False, True])
def test_pooled_convolution_gradcheck(for_images):
    images = torch.randn(1, 2, 13, 12, dtype=torch.float64, requires_grad=for_images)
    assert gradcheck_parameters(PooledConv2d(2, 2, 9, subsampling=2).double(), images)
