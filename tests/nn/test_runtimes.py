"""The layers under torch.compile, autocast, ONNX and CUDA."""

import shutil
from copy import deepcopy

import pytest
import torch
from torch import nn

from pyrapool.nn import (
    Description,
    DictionaryPyramid,
    Layer,
    MLPDict,
    MSPyrPool,
    MultiScaleTaps,
    Pooling,
    PyramidPooling,
    Tap,
    WeightedPooling,
    pad_batch,
)
from tests.nn.reference import assert_same_values_and_gradients


class EveryLayer(nn.Module):
    def __init__(self, strongest=True):
        super().__init__()
        taps = (
            Tap("pool1", 5, (Pooling((1, 2)),), "tanh", strongest),
            Tap("conv2", 4, (Pooling(((3, 2),), "l2"), Pooling((1,), "root")), "relu"),
        )
        self.network = MSPyrPool(Description((Layer(4, 9, 1, 2), Layer(6, 2)), taps, normalise=True), 3)
        backbone = nn.Sequential(nn.Conv2d(1, 3, 3, stride=2))
        self.taps = MultiScaleTaps(backbone, {"0": WeightedPooling(3, 2, grid=2)})

    def forward(self, images, sizes=None):
        return torch.cat([self.network(images, sizes), self.taps(images, sizes)], dim=1)


def batch(*sizes):
    return pad_batch([torch.randn(1, *size) for size in sizes])


def test_one_graph_serves_every_size():
    layers = EveryLayer().double()
    compiled = torch.compile(layers, fullgraph=True, dynamic=True, backend="eager")
    for images, sizes in batch(*[(30, 21)] * 6, (12, 25)), batch((41, 33), (20, 20), (13, 12)):
        inputs = images.double(), sizes
        assert_same_values_and_gradients(compiled(*inputs), layers(*inputs), list(layers.parameters()))
        compiled = torch.compiler.set_stance("fail_on_recompile")(compiled)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiled_code_gives_the_same_values_and_gradients():
    layer = DictionaryPyramid(MLPDict(1, 4, "tanh"), PyramidPooling([1, 2])).double()
    images, sizes = batch((5, 6), (1, 3))
    inputs = images.double(), sizes
    found = torch.compile(layer, fullgraph=True)(*inputs)
    assert_same_values_and_gradients(found, layer(*inputs), list(layer.parameters()))


def test_autocast_stays_close_to_single_precision():
    layers, inputs = EveryLayer(strongest=False), batch((40, 31), (22, 25))
    with torch.autocast("cpu", torch.bfloat16):
        rough = layers(*inputs)
    exact = layers(*inputs)
    torch.testing.assert_close(rough.float(), exact, atol=0.05 * exact.abs().max().item(), rtol=0)
    gradients = [
        torch.cat([g.flatten() for g in torch.autograd.grad(output.sum(), list(layers.parameters()))])
        for output in (rough, exact)
    ]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "padded"), [(EveryLayer, True), (lambda: PyramidPooling([(1, 3)]), False)], ids=["all", "bare"]
)
def test_onnx_is_right_at_other_sizes(build, padded):
    onnxruntime = pytest.importorskip("onnxruntime")
    layers, any_size = build().eval(), torch.export.Dim.DYNAMIC
    shapes = ({0: any_size, 2: any_size, 3: any_size}, {0: any_size})
    program = torch.onnx.export(
        layers, batch((40, 31), (22, 25))[: 1 + padded], dynamic_shapes=shapes[: 1 + padded], verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for inputs in batch((12, 12) if padded else (1, 1)), batch((57, 14), (19, 90), (33, 33)):
        inputs = inputs[: 1 + padded]
        feed = {wanted.name: x.numpy() for wanted, x in zip(session.get_inputs(), inputs, strict=True)}
        found = torch.from_numpy(session.run(None, feed)[0])
        torch.testing.assert_close(found, layers(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_agrees_with_the_cpu():
    layers, (images, sizes) = EveryLayer().double(), batch((40, 31), (12, 25))
    moved = deepcopy(layers).cuda()
    here, there = layers(images.double(), sizes), moved(images.double().cuda(), sizes)
    torch.testing.assert_close(there.cpu(), here)
    torch.testing.assert_close(
        torch.autograd.grad(there.sum(), list(moved.parameters())),
        torch.autograd.grad(here.sum(), list(layers.parameters())),
        check_device=False,
    )
