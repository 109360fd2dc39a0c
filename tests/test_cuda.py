"""Each method on a GPU, against the CPU. These tests skip where there is none."""

import numpy as np
import pytest
import torch

from pyrapool import Classifier, load
from pyrapool.core.run import Progress
from pyrapool.methods.mspyrpool import METHOD

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

NETWORK = {"maps": (6, 8, 8), "words": 12, "epochs": 6, "min_side": 1, "device": "cuda"}


def on_the_cpu(classifier, folder):
    classifier.save(folder / "model.pyra")
    return load(folder / "model.pyra").set_params(device="cpu")


def test_the_backbone_runs_on_the_gpu_unasked(tiny, stripes):
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    Classifier(**tiny).fit(*stripes(3, seed=7))
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before + 100


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_model_from_the_gpu_says_the_same_on_the_cpu(fine_tune, tiny, stripes, tmp_path):
    settings = tiny | {"device": "cuda", "fine_tune": fine_tune}
    trained, (images, labels) = Classifier(**settings).fit(*stripes(8)), stripes(5, seed=1)
    moved = on_the_cpu(trained, tmp_path)
    assert list(trained.predict(images)) == labels
    np.testing.assert_allclose(trained.predict_proba(images), moved.predict_proba(images), atol=0.01)


@pytest.mark.parametrize("preset", [None, "fast"])
def test_verdicts_on_tiled_images_are_those_of_the_cpu(preset, tiny, flawed, tmp_path):
    settings = {"backbone": tiny["backbone"], "preset": preset, "good": "sound", "device": "cuda"}
    trained, images = Classifier(**settings).fit(*flawed(16, 150, 220)[:2]), flawed(8, 150, 220, seed=1)[0]
    there, here = trained.classify(images), on_the_cpu(trained, tmp_path).classify(images)
    assert [each.verdict for each in there[::2]] == ["fail"] * 4
    scores = [[each.defect_score for each in predictions] for predictions in (there, here)]
    np.testing.assert_allclose(*scores, rtol=0.05, atol=0.1)


def test_pixels_far_out_of_range_do_not_overflow_half_precision(real, stripes):
    trained = Classifier(**real, device="cuda").fit(*stripes(3))
    (prediction,) = trained.classify([np.random.default_rng(0).normal(0, 1e6, (60, 60)).astype(np.float32)])
    assert prediction.unknown
    assert np.isfinite(prediction.logits).all()


@pytest.mark.parametrize(
    "changes", [{}, {"optimiser": "adamw"}, {"optimiser": "sgd", "learning_rate": 0.002}, {"feature_rate": 0}]
)
def test_the_network_learns(changes, stripes):
    assert Classifier("mspyrpool", **NETWORK | changes).fit(*stripes(10)).score(*stripes(5, seed=1)) >= 0.9


@pytest.mark.parametrize("preset", METHOD.presets)
@pytest.mark.parametrize("frozen", [{}, {"feature_rate": 0}])
def test_the_papers_networks_learn(preset, frozen, stripes):
    maps = [8] * len(METHOD.configure(preset, {}).maps)
    network = Classifier("mspyrpool", preset=preset, epochs=8, words=16, maps=maps, device="cuda", **frozen)
    assert network.fit(*stripes(10)).score(*stripes(5, seed=1)) >= 0.8


def test_an_interrupted_training_resumes(stripes, tmp_path):
    class Interrupter(Progress):
        def curves(self, history):
            if len(history["loss"]) == 3:
                raise KeyboardInterrupt

    settings = NETWORK | {"checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        Classifier("mspyrpool", **settings, progress=Interrupter()).fit(*stripes(10))
    with pytest.warns(UserWarning, match="Resuming from the checkpoint after epoch 3"):
        resumed = Classifier("mspyrpool", **settings).fit(*stripes(10))
    assert resumed.score(*stripes(5, seed=1)) >= 0.9
