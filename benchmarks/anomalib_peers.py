"""Runs anomalib's AnomalyDINO and PatchCore for the other benchmarks, in an environment of their own.

anomalib needs torchvision, which does not import beside a CPU-only torch from PyPI:

    micromamba create -p ENV -c conda-forge python=3.11 'pytorch=2.13.*=cpu*' 'torchvision=0.28.*=cpu*' pip
    ENV/bin/pip install anomalib

This file imports nothing of pyrapool. It reads {"peer": NAME, "splits": [[GOOD_PATHS, TEST_PATHS], ...]}
from standard input. It prints each split's scores, and the median seconds from a test file to its score.
"""

import json
import sys
import time

import numpy as np
import torch
from PIL import Image

# The input's shorter side: that of AnomalyDINO's paper, where anomalib's default is 252; and PatchCore's own.
SIDES = {"anomalydino": 448, "anomalydino-masked": 448, "patchcore": 256, "patchcore-coreset": 256}
CORESET_SHARE = 0.1


def build(peer: str) -> tuple[torch.nn.Module, torch.nn.Module]:
    """The peer's model, and the backbone within it."""
    from anomalib.models.image.anomaly_dino.torch_model import AnomalyDINOModel
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel

    if peer.startswith("anomalydino"):
        model = AnomalyDINOModel(masking=peer.endswith("masked"))
        backbone = model.feature_encoder
    else:
        model = PatchcoreModel(layers=["layer2", "layer3"], backbone="wide_resnet50_2")
        backbone = model.feature_extractor
    # The image's score does not depend on the blurred map, which would count against the peer's time.
    model.anomaly_map_generator.forward = lambda patch_scores, *_, **__: patch_scores
    return model, backbone


def input_size(peer: str, path: str) -> list[int]:
    """The width and height that keep this image's aspect ratio, up to 2."""
    size, step = Image.open(path).size, 14 if peer.startswith("anomalydino") else 32
    return [round(SIDES[peer] * min(length / min(size), 2) / step) * step for length in size]


def pixels(path: str, size: list[int]) -> torch.Tensor:
    image = torch.tensor(np.array(Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC)))
    standard = (image / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return standard.permute(2, 0, 1)[None]


@torch.no_grad()
def run(peer: str, splits: list[list[list[str]]]) -> dict:
    features: dict[str, dict[str, torch.Tensor]] = {}
    scores, seconds, size = [], [], input_size(peer, splits[0][0][0])
    for good, tests in splits:
        model, backbone = build(peer)
        extract = backbone.forward

        def apply(path: str, model=model, backbone=backbone, extract=extract):
            """Splits share images, so the backbone's output for each is kept."""

            def remembered(batch: torch.Tensor) -> dict[str, torch.Tensor]:
                if path not in features:
                    features[path] = dict(extract(batch))
                return dict(features[path])

            backbone.forward = remembered
            return model(pixels(path, size))

        model.train()
        backbone.eval()
        for path in good:
            apply(path)
        if peer.endswith("coreset"):
            model.subsample_embedding(CORESET_SHARE)
        else:
            model.memory_bank = torch.vstack(model.embedding_store)
        model.eval()
        scores.append([])
        for path in tests:
            is_new, started = path not in features, time.perf_counter()
            scores[-1].append(float(apply(path).pred_score))
            seconds += [time.perf_counter() - started] * is_new
    return {"scores": scores, "seconds": float(np.median(seconds))}


if __name__ == "__main__":
    torch.manual_seed(0)
    print(json.dumps(run(**json.load(sys.stdin))))
