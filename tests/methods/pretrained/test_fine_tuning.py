import copy
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.cancellation import Cancelled
from pyrapool.core.errors import SettingsError
from pyrapool.core.run import Progress, Run
from pyrapool.core.targets import Targets
from pyrapool.deploy.export import export_model
from pyrapool.methods.pretrained import fine_tuning
from pyrapool.methods.pretrained.blending import Blend, clearly_better, held_out_blend, is_hopeless
from pyrapool.methods.pretrained.tuned_training import canvas

STEPS = 6


class Heard(Progress):
    """Keeps the messages, counts the steps of fine-tuning, and cancels at the step `stop`."""

    def __init__(self, stop=None):
        self.messages, self.steps, self.stop = [], 0, stop

    def inform(self, message):
        self.messages.append(message)

    notice = inform

    def said(self, words):
        return any(words in message for message in self.messages)

    @contextmanager
    def task(self, description, total):
        def advance():
            self.steps += description == "Fine-tuning"
            if self.steps == self.stop:
                raise Cancelled

        yield advance


@pytest.fixture(scope="module")
def quick(tiny):
    cheap = {"tokens": 16, "views": False, "supervised": False, "mkl": False, "threads": 1}
    return tiny | cheap | {"fine_tune": True, "fine_tune_steps": STEPS, "fine_tune_tokens": 25}


@pytest.fixture(scope="module")
def data(stripes):
    """Images, labels and groups."""
    return *stripes(6, classes=("across", "slanted")), np.arange(12) // 2


@pytest.fixture(scope="module")
def tuned(quick, data):
    return Classifier(**quick).fit(*data)


def test_it_changes_the_class_scores_alone_and_is_saved(quick, data, tuned, stripes, tmp_path):
    frozen = Classifier(**quick | {"fine_tune": False}).fit(*data)
    tuned.save(tmp_path / "m")
    sample = tuned._samples(stripes(1, seed=1)[0])[0]
    before, after, loaded = (
        each.model_.predictor.infer(sample, Run(threads=1)).scores
        for each in (frozen, tuned, load(tmp_path / "m"))
    )
    assert frozen.model_.predictor.tuned is None
    assert (
        tuned.model_.predictor.tuned_encoder.backbone.digest
        != frozen.model_.predictor.encoder.backbone.digest
    )
    assert not np.allclose(before.classes, after.classes, atol=0.01)
    assert (before.ood, before.foreign) == (after.ood, after.foreign)
    assert np.array_equal(after.classes, loaded.classes)


def test_no_held_out_score_knows_the_labels_of_its_own_group(quick, data, tuned, monkeypatch):
    """Runs that learn other labels for one group change the scores of other folds, and never its own."""
    train, ledger = fine_tuning.train_network, tuned.model_.ledger
    own = ledger.groups == 0

    def misled(start, targets, *rest):
        return train(start, Targets(np.where(own[:, None], -targets.signs, targets.signs)), *rest)

    monkeypatch.setattr(fine_tuning, "train_network", misled)
    first, second = (each.model_.predictor for each in (tuned, Classifier(**quick).fit(*data)))
    same = (first.tuned.held_out == second.tuned.held_out).all(axis=1)
    assert same[own[first.exemplars.rows]].all()
    assert same.sum() == len(same) // fine_tuning.RUNS


def test_a_cancelled_training_resumes_to_the_same_model_on_any_threads(quick, data, tuned, tmp_path):
    options = quick | {"checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(Cancelled):
        Classifier(progress=Heard(stop=STEPS + 1), **options).fit(*data)
    resumed = Classifier(progress=(heard := Heard()), **options | {"threads": 2}).fit(*data)
    assert heard.said("Resuming")
    assert heard.steps < fine_tuning.RUNS * STEPS
    assert np.array_equal(resumed.predict_proba(data[0][:2]), tuned.predict_proba(data[0][:2]))


def test_an_update_keeps_the_branch_and_holds_out_only_what_it_never_saw(data, tuned, stripes):
    images, labels = stripes(2, seed=1)
    updated = copy.copy(tuned).set_params(progress=Heard())
    updated.update([*images, data[0][0]], [*labels, data[1][0]])
    before, predictor = tuned.model_.predictor.tuned, updated.model_.predictor
    assert predictor.tuned.network.update is before.network.update
    assert predictor.tuned.blend.known == (True, True, False)
    assert np.isnan(predictor.tuned.held_out[:, 0]).sum() == 1
    assert list(updated.predict(stripes(2, seed=2, classes=("down",))[0])) == ["down"] * 2


def test_it_learns_several_labels_an_image_and_shows_where_it_finds_them(quick, flawed, monkeypatch):
    monkeypatch.setattr("pyrapool.features.trainable.has_fast_bfloat16", lambda: True)  # Emulated if need be.
    images, labels, places = flawed(12, 24, 48)
    labels = [["flaw"] * (label == "flaw") for label in labels]
    model = Classifier(**quick).fit(images, labels).model_
    shown = model.ledger.signs[model.predictor.exemplars.rows, 0] > 0
    logits = model.predictor.tuned.held_out[:, 0]
    assert logits[shown].min() > 0 > logits[~shown].max()

    for image, place in zip(images[::2], places[::2], strict=True):
        own = next(iter(model.predictor.explain(Sample(image), Run(threads=1))[1](np.ones(1, np.float32))))
        assert len(own.values) == 25
        assert np.abs(own.positions[own.values.argmax()] - place).max() < 10


def test_by_default_it_needs_room_and_is_dropped_without_a_gain(quick, data, flawed):
    options = quick | {"fine_tune": None}
    Classifier(progress=(easy := Heard()), **options).fit(*flawed(12, 20, 20)[:2])
    assert easy.steps == 0
    noise = list(np.random.default_rng(0).integers(0, 255, (24, 20, 20), np.uint8))
    model = Classifier(progress=(hard := Heard()), **options).fit(noise, ["a", "b"] * 12).model_
    assert hard.steps > 0
    assert model.predictor.tuned is None


@pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")
def test_one_class_cannot_be_fine_tuned(quick, data):
    with pytest.raises(SettingsError, match="two or more classes"):
        Classifier(**quick).fit(data[0], ["good"] * 12)


@pytest.mark.parametrize(("signal", "pays"), [(3, True), (0, False)])
def test_the_blend_pays_only_if_the_tuned_logits_know_something(signal, pays):
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    task = SimpleNamespace(targets=Targets.from_indices(labels), groups=np.arange(90) // 3, classes="abc")
    frozen, logits = (each * np.eye(3)[labels] + random.normal(size=(90, 3)) for each in (1.5, signal))
    folds = task.groups % 3
    mixed, alone = (
        held_out_blend(frozen, each, (True,) * 3, task.targets, folds) for each in (logits, 0 * logits)
    )
    assert clearly_better(mixed, alone, task, folds) == pays
    assert is_hopeless(frozen, np.where(folds[:, None] == 0, logits, np.nan), task, folds) != pays


def test_a_class_that_the_branch_does_not_know_keeps_its_probability():
    frozen, logits = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    before, after = frozen.softmax(1), Blend(0.5, 2.0, (True, True, False), False)(frozen, logits).softmax(1)
    assert torch.allclose(before[:, 2], after[:, 2])
    assert not torch.allclose(before[:, 0], after[:, 0], atol=0.01)


@pytest.mark.parametrize("region", [Region(0, 0, 60, 40), Region(2, 10, 22, 30), Region(59, 39, 60, 40)])
def test_the_middle_of_a_canvas_is_the_region(tuned, region):
    image = np.linspace(0, 1, 60, dtype=np.float32) * np.linspace(0.5, 1, 40, dtype=np.float32)[:, None]
    encoder = tuned.model_.predictor.encoder
    pixels = canvas(encoder, image, region, 5)
    assert pixels.shape == (3, 40, 40)
    expected = encoder.scaled(torch.tensor(region.cut(image).mean())).item()
    assert pixels[:, 10:30, 10:30].float().mean().item() == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")
@pytest.mark.parametrize("good", [None, "across"])
def test_its_onnx_graph_passes_the_exports_own_comparison(quick, data, good, tmp_path):
    model = Classifier(good=good, **quick).fit(*data).model_
    assert model.predictor.tuned is not None
    assert export_model(model, tmp_path / "m.onnx", Run(threads=1))[0] < 0.01
