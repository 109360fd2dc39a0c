import numpy as np
import pytest
import torch

from pyrapool.features.runtimes import Runtime, run_backbone
from pyrapool.features.trainable import LowRankUpdate, TrainableBackbone
from pyrapool.features.weights import fetch_backbone


def in_onnx(backbone, pixels):
    return run_backbone(backbone, Runtime((1, 3), torch.device("cpu"), torch.float32), pixels)


@pytest.mark.parametrize("frozen", [0, 1, 2])
def test_it_gives_the_backbones_tokens_before_and_after_a_step(tiny, frozen):
    backbone = fetch_backbone(tiny["backbone"])
    pixels = torch.rand(2, 3, 16, 40, generator=torch.Generator().manual_seed(0))
    network = TrainableBackbone(backbone, (1, 3), frozen)
    states = network.prefix(pixels)
    before = network(states)
    assert torch.allclose(before, in_onnx(backbone, pixels), atol=1e-3)

    before[..., -1].mean().backward()
    with torch.no_grad():
        for values in filter(lambda each: each.requires_grad, network.parameters()):
            values -= 0.1 * values.grad.sign()
    tuned, after = network.tuned(), network(states)
    assert not torch.allclose(after, before, atol=0.1)
    assert torch.allclose(after, in_onnx(tuned, pixels), atol=0.02)
    changed = [
        name for name, array in tuned.weights.items() if not np.array_equal(array, backbone.weights[name])
    ]
    assert {name.split(".")[2] for name in changed} == {str(number) for number in range(frozen, 3)}


def test_the_mean_of_updates_changes_each_weight_by_the_mean_of_their_changes(tiny):
    backbone, random, name = (
        fetch_backbone(tiny["backbone"]),
        np.random.default_rng(0),
        "encoder.layer.0.mlp.fc1",
    )
    updates = [
        LowRankUpdate({name: random.normal(size=(2, 32))}, {name: random.normal(size=(64, 2))})
        for _ in range(3)
    ]
    *each, mean = (
        update.applied_to(backbone).weights[f"{name}.weight"]
        for update in (*updates, LowRankUpdate.mean(updates))
    )
    assert np.allclose(mean, np.mean(each, axis=0), atol=0.01)
    assert not np.allclose(mean, each[0], atol=0.1)
