import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from pyrapool.nn import int8
from pyrapool.nn.int8 import Int8Linear, spreading_rotation


@given(st.integers(2, 400))
def test_the_rotation_is_orthogonal_and_commutes_with_layer_norm(width):
    rotation = spreading_rotation(width)
    tokens = torch.randn(3, width, generator=torch.Generator().manual_seed(width)) + 2
    assert torch.allclose(rotation @ rotation.T, torch.eye(width), atol=1e-5)
    first, second = (
        functional.layer_norm(tokens @ rotation, (width,)),
        functional.layer_norm(tokens, (width,)),
    )
    assert torch.allclose(first, second @ rotation, atol=1e-3)


@pytest.mark.parametrize("width", [384, 768, 1024, 1536])
def test_a_token_with_one_huge_channel_is_not_clipped(width):
    normed = functional.layer_norm(torch.eye(width) @ spreading_rotation(width), (width,), eps=0)
    assert normed.abs().max() < int8.NORMALISED_RANGE


@given(st.integers(1, 70), st.integers(16, 200), st.integers(1, 50), st.booleans())
def test_it_is_near_the_exact_layer_and_the_same_without_its_kernel(count, inputs, outputs, normalised):
    random = torch.Generator().manual_seed(count)
    weight, bias = torch.randn(outputs, inputs, generator=random), torch.randn(outputs, generator=random)
    tokens = torch.randn(1, count, inputs, generator=random).clamp(-4, 4)
    tokens = tokens if normalised else 50 * tokens + 20
    layer, exact = Int8Linear(weight, bias, normalised), functional.linear(tokens, weight, bias)
    found, scale = layer(tokens), tokens.norm(dim=2).max()
    assert (found - exact).abs().max() < 0.1 * scale
    layer.kernel = None
    assert (found - layer(tokens)).abs().max() < 1e-4 * scale


def test_the_most_extreme_products_do_not_saturate():
    layer = Int8Linear(torch.tensor([[1.0], [-1.0]]).repeat(8, 1536), torch.zeros(16), normalised=True)
    assert torch.allclose(layer(torch.full((40, 1536), 9.0)), torch.tensor([6144.0, -6144.0]).repeat(40, 8))


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs x86 with AVX2")
def test_this_version_of_pytorch_has_the_kernel():
    assert int8.has_int8_kernel()


def test_a_flat_token_and_a_dead_output_stay_finite():
    layer = Int8Linear(torch.tensor([[0.0] * 16, [1.0] * 16]), torch.ones(2), normalised=False)
    assert layer(torch.full((1, 16), 3.0))[0].tolist() == [1, 49]


@pytest.mark.parametrize("normalised", [False, True])
def test_onnx_runtime_computes_it_in_integers_for_any_number_of_tokens(normalised):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    layer, tokens = Int8Linear(torch.randn(24, 32), torch.randn(24), normalised).eval(), torch.randn(1, 9, 32)
    free = ({1: torch.export.Dim.AUTO},)
    graph = torch.onnx.export(layer, (tokens[:, :4].clone(),), dynamic_shapes=free, verbose=False).model_proto
    assert "MatMulInteger" in [node.op_type for node in graph.graph.node]
    (found,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"tokens": tokens.numpy()})
    assert found == pytest.approx(layer(tokens).numpy(), abs=1e-3)
