import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from torch.nn import functional

from pyrapool.nn import int8
from pyrapool.nn.int8 import add_int8_linear, spreading_rotation
from pyrapool.nn.onnx_graph import Graph, open_session


def linear(tokens, weight, bias, after):
    graph, value = Graph(), helper.make_tensor_value_info
    result = add_int8_linear(graph, "x", np.float32(weight), np.float32(bias), after)
    whole = graph.model(
        "linear", [value("x", TensorProto.FLOAT, None)], {result: value("y", TensorProto.FLOAT, None)}
    )
    return open_session(whole.SerializeToString(), 1).run(None, {"x": np.float32(tokens)})[0]


@given(st.integers(2, 400))
def test_the_rotation_is_orthogonal_and_commutes_with_layer_norm(width):
    rotation = torch.from_numpy(spreading_rotation(width))
    tokens = torch.randn(3, width, generator=torch.Generator().manual_seed(width)) + 2
    assert torch.allclose(rotation @ rotation.T, torch.eye(width), atol=1e-5)
    first, second = (
        functional.layer_norm(tokens @ rotation, (width,)),
        functional.layer_norm(tokens, (width,)),
    )
    assert torch.allclose(first, second @ rotation, atol=1e-3)


@pytest.mark.parametrize("width", [384, 768, 1024, 1536])
def test_a_token_with_one_huge_channel_is_not_clipped(width):
    normed = functional.layer_norm(torch.from_numpy(spreading_rotation(width)), (width,), eps=0)
    assert normed.abs().max() < int8.NORMALISED_RANGE


@given(
    st.integers(1, 70),
    st.integers(16, 200),
    st.integers(1, 50),
    st.sampled_from(["norm", "attention", "gelu"]),
)
def test_it_is_near_the_exact_layer_and_no_token_affects_another(count, inputs, outputs, after):
    random = np.random.default_rng(count)
    weight, bias = random.normal(size=(inputs, outputs)), random.normal(size=outputs)
    tokens = random.normal(size=(count, inputs)).clip(-3.9, 3.9)
    if after != "norm":
        tokens = tokens * 10 ** random.uniform(-1, 3, (count, 1))
    if after == "gelu":
        tokens = functional.gelu(torch.from_numpy(tokens)).numpy()
    found = linear(tokens, weight, bias, after)
    assert (np.abs(found - tokens @ weight - bias).max(1) < 0.1 * np.linalg.norm(tokens, axis=1)).all()
    assert np.array_equal(linear(tokens[:1], weight, bias, after), found[:1])


def test_the_most_extreme_products_do_not_saturate():
    found = linear(np.full((40, 1536), 9), np.tile([1, -1], (1536, 8)), np.zeros(16), "norm")
    assert found == pytest.approx(np.tile([1, -1], (40, 8)) * 1536 * 127 * 8 / 255)


def test_a_blank_token_and_a_dead_output_stay_finite():
    found = linear([[0] * 16, [3] * 16], [[0, 1]] * 16, np.ones(2), "attention")
    assert found == pytest.approx(np.array([[1, 1], [1, 49]]))
