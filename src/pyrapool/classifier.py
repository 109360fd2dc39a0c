"""The public estimator."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array, hstack, issparse, vstack
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from pyrapool.core.cluster import DaskCluster
from pyrapool.core.errors import DataError, OutputError, SettingsError, TrainingError
from pyrapool.core.field import Matrix
from pyrapool.core.run import Progress, Run
from pyrapool.core.sample import Sample
from pyrapool.data import (
    Dataset,
    as_sample,
    list_problems,
    load_sample,
    parse_planes,
    read_dataset,
    read_inputs,
)
from pyrapool.data.ignoring import as_mask
from pyrapool.data.inputs import whole_images
from pyrapool.data.objects import detection_samples, has_objects
from pyrapool.data.zones import read_zones
from pyrapool.inference.findings import ANOMALY
from pyrapool.inference.model import Model
from pyrapool.inference.policy import Policy
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.rules_file import with_rules
from pyrapool.inference.view import View
from pyrapool.methods import DEFAULT_METHOD, get_method
from pyrapool.methods.method import CheckpointFile
from pyrapool.storage.atomic import write_atomically
from pyrapool.storage.cache import FeatureCache
from pyrapool.storage.locking import checksum, sole_writer
from pyrapool.storage.model_file import load_model, save_model
from pyrapool.training.good_class import find_good_class
from pyrapool.training.labels import are_class_numbers, attach_labels, attach_objects, name_of
from pyrapool.training.pacing import within_cycle_time
from pyrapool.training.train import train
from pyrapool.training.update import check_updatable, update

if TYPE_CHECKING:
    from pyrapool.inference.attribution import Explanation

AnyPath = str | os.PathLike[str]
Result = TypeVar("Result")


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier over images of any size: paths, arrays, PIL images or `Sample`s.

    Args:
        method: `pyrapool methods` lists them.
        preset: a named group of the method's settings, such as "paper".
        seed: one seed gives one model, whatever the order of the images.
        threads: by default, every core that the process may use.
        device: where the backbone runs, or the network is trained: "auto", "cpu" or "cuda".
        scheduler: the address of a Dask scheduler, whose workers then do the work on images.
        progress: hears of progress and notices. By default, notices are raised as warnings.
        skip_unreadable: train without the images that cannot be read, with a notice.
        channels, projection: which channels of a microscope's TIFF to use, from 1; and "max", "mean" or
            "middle" for a z-stack.
        ignore: a mask, as a path or an image, that is light where no image is to be looked at.
        review_below: the confidence under which a prediction is marked for review.
        false_alarms: the share of known images that may be called unknown.
        good: the class of good parts; by default, one that is named good or ok. It may be the only class.
            The default method then gives each image a verdict.
        no_good: take no class for that of good parts, whatever its name.
        false_rejects: the share of good parts that may fail.
        missed_defects: set the threshold for this share of passed defects instead.
        zones: a table of rectangles that follow the part, to ignore or to name in findings.
        cycle_time: the seconds that an inspector may take for an image on this machine.
        detect: learn to find objects, from boxes, polygons or masks (the default method only).
        start: a model file: a network to fine-tune, or a source of the backbone's weights.
        checkpoint: a file from which an interrupted training or fine-tuning resumes.
        **settings: the method's own, such as `words=512`. Grid search sets them like any parameter.

    Attributes:
        classes_: the class of each column of `predict_proba`.
        estimate_: held-out mean per-class accuracy (mAP if multi-label, or with `detect`), or `None`.
        held_out_: each training image's held-out logits; only after `fit` or `update`.
        model_: the fitted stages.
    """

    # For `save`: the checksum of each file that the model was loaded from or saved to, and whether
    # it has been updated since it was fitted or loaded.
    _files: Mapping[str, str] = {}
    _updated = False
    # The SHA-256 of the last of those files, which an update records as its parent.
    _checksum: str | None = None

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        preset: str | None = None,
        seed: int = 0,
        threads: int | None = None,
        device: str = "auto",
        scheduler: str | None = None,
        progress: Progress | None = None,
        skip_unreadable: bool = False,
        channels: str | Sequence[int] | None = None,
        projection: str | None = None,
        ignore: Any = None,
        review_below: float = Policy.review_below,
        false_alarms: float = Policy.false_alarms,
        good: Any = None,
        no_good: bool = False,
        false_rejects: float = Policy.false_rejects,
        missed_defects: float | None = None,
        zones: AnyPath | None = None,
        cycle_time: float | None = None,
        detect: bool = False,
        start: AnyPath | None = None,
        checkpoint: AnyPath | None = None,
        **settings: Any,
    ) -> None:
        self.method = method
        self.preset = preset
        self.seed = seed
        self.threads = threads
        self.device = device
        self.progress = progress
        self.skip_unreadable = skip_unreadable
        self.scheduler = scheduler
        self.channels = channels
        self.projection = projection
        self.ignore = ignore
        self.review_below = review_below
        self.false_alarms = false_alarms
        self.good = good
        self.no_good = no_good
        self.false_rejects = false_rejects
        self.missed_defects = missed_defects
        self.zones = zones
        self.cycle_time = cycle_time
        self._detect = detect  # The attribute `detect` is the method.
        self.start = start
        self.checkpoint = checkpoint
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"detect": self._detect} | self._settings

    def set_params(self, **params: Any) -> Self:
        self._detect = params.pop("detect", self._detect)
        own = {key: params.pop(key) for key in self._get_param_names() if key in params}
        self._settings = self._settings | params
        return super().set_params(**own)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = tags.input_tags.three_d_array = tags.classifier_tags.multi_label = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.model_.values)

    @property
    def estimate_(self) -> float | None:
        return self.model_.headline

    def fit(
        self, X: Any, y: Any = None, groups: Iterable[Any] | None = None, *, unlabelled: Any = None
    ) -> Self:
        """Learns from images and their labels, or from the path of a labelled folder or table.

        `y` has a label per image; for a multi-label task, a set of labels each, or a 0/1 matrix. It may
        be left out if `X` holds labelled `Sample`s. Images of one group are never split in validation.
        With `detect`, `y` has a list of `Annotation`s per image, which is empty for a good part.
        `unlabelled` is more images to learn from, in any form that `predict` takes (the default method only).
        """
        settings = get_method(self.method).configure(self.preset, self._settings)
        samples, classes, multilabel = self._labelled(X, y, groups, detect=self._detect)
        run = self._run(learning=True)
        trained = partial(
            train,
            samples,
            classes,
            multilabel,
            self.method,
            run=run,
            policy=Policy(
                self.review_below,
                self.false_alarms,
                self._good(classes, multilabel),
                self.false_rejects,
                self.missed_defects,
            ),
            view=self.view(),
            skip_unreadable=self.skip_unreadable,
            start=self._start(),
            checkpoint=CheckpointFile(Path(self.checkpoint), write_atomically) if self.checkpoint else None,
            detect=self._detect,
            unlabelled=() if unlabelled is None else self._samples(unlabelled),
            zones=read_zones(Path(self.zones), self._notice) if self.zones else (),
        )
        self.model_: Model
        self.model_, self.held_out_ = (
            trained(settings)
            if self.cycle_time is None
            else within_cycle_time(trained, settings, self.cycle_time, samples, run)
        )
        self._files, self._updated, self._checksum = {}, False, None
        return self

    def update(
        self, X: Any, y: Any = None, groups: Iterable[Any] | None = None, *, accept_looser: bool = False
    ) -> Self:
        """Adds images or classes, given as to `fit`, without the old images (the default method only).

        The columns of a 0/1 matrix are `classes_`. An update that would let through a remembered defect which
        the model stops is refused, unless `accept_looser` is set.
        """
        check_is_fitted(self, "model_")
        check_updatable(earlier := self.model_)
        samples, classes, _ = self._labelled(X, y, groups, earlier)
        model, held_out = update(
            earlier, samples, classes, self._run(learning=True), self.skip_unreadable, accept_looser
        )
        if self.model_ is not earlier:
            raise TrainingError("Another thread changed this classifier meanwhile. Call `update` again.")
        self.model_, self.held_out_ = replace(model, parent=self._checksum), held_out
        self._updated = True
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Gives the share of images whose labels are all right. `X` and `y` take any form that `fit` does."""
        check_is_fitted(self, "model_")
        samples, _, _ = self._labelled(X, y, None, self.model_, "test", self.model_.detects)
        right = [
            set(prediction.labels) - set(sample.ignored) == set(sample.labels) - set(sample.ignored)
            for prediction, sample in zip(self.classify(samples), samples, strict=True)
        ]
        return float(np.average(right, weights=sample_weight))

    def explain(self, X: Any, label: Any = None) -> list["Explanation"]:
        """Shows, for each image, where the evidence is for `label`, or else for its likeliest class."""
        from pyrapool.inference.attribution import explain

        check_is_fitted(self, "model_")
        run, name = self._run(), None if label is None else name_of(label, _classes_of(self.model_))
        return list(run.map(lambda sample: explain(self.model_, sample, run, name), self._samples(X)))

    def detect(self, X: Any, min_confidence: float | None = None) -> list[Prediction]:
        """Finds and measures the defects in each image. Each prediction has `findings`, and the verdict.

        A model that has learned from no boxes or masks gives rough findings, from its maps.

        Args:
            X: images, as `predict` takes them. Of a path of a table or an export, each whole image once.
            min_confidence: list the findings from this confidence on, in place of the model's own minimum.
                It moves no verdict.
        """
        from pyrapool.inference.detecting import detect_each

        check_is_fitted(self, "model_")
        samples = self._samples(X)
        if isinstance(X, Dataset | str | os.PathLike):
            samples = whole_images(samples)
        results = list(detect_each(self.model_, samples, self._run(), min_confidence, lambda *_: None))
        return self._with_samples([prediction for prediction, _ in _usable(results)], samples)

    def set_rules(self, rules: AnyPath | None = None, mm_per_pixel: float | None = None) -> Self:
        """Stores a rules file, the scale of the images, or both, in the fitted model, as `review` does."""
        check_is_fitted(self, "model_")
        model = self.model_.with_policy(mm_per_pixel=mm_per_pixel)
        self.model_ = model if rules is None else with_rules(model, Path(rules), self._notice)
        self._updated = True
        return self

    def classify(self, X: Any) -> list[Prediction]:
        """Gives the labels, confidence, novelty, probabilities and verdict of each image."""
        check_is_fitted(self, "model_")
        samples = self._samples(X)
        return self._with_samples(_usable(list(self.model_.predict_each(samples, self._run()))), samples)

    def predict(self, X: Any) -> np.ndarray:
        """Gives a class per image; for a multi-label task, a 0/1 matrix whose columns are `classes_`.

        A part that does not pass, and is of no known defect, gets "anomaly"; or -1, if the classes are
        numbers.
        """
        predictions, model = self.classify(X), self.model_
        if model.multilabel:
            return (self._table([prediction.logits for prediction in predictions]) > 0).astype(int)
        values = _classes_of(model)
        numbers = [value for value in model.values if not isinstance(value, str)]
        unnamed = min(0, *numbers) - 1 if numbers else ANOMALY
        return (
            np.array([values.get(each.labels[0], unnamed) for each in predictions])
            if predictions
            else self.classes_[:0]
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """Gives probabilities, images x classes. Single-label ones take every class to be equally common."""
        return self._table([prediction.probabilities for prediction in self.classify(X)])

    def decision_function(self, X: Any) -> np.ndarray:
        """Gives logits, images x classes; for two classes, one number that is positive for the second."""
        logits = self._table([prediction.logits for prediction in self.classify(X)])
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 and not self.model_.multilabel else logits

    def transform(self, X: Any) -> Matrix:
        """Gives the pooled vectors, a row per image; sparse for `multiway`."""
        check_is_fitted(self, "model_")
        run = self._run()

        def row(sample: Sample) -> Matrix:
            blocks = list(self.model_.examine(sample, run)[1].vectors.values())
            return hstack([csr_array(b) for b in blocks]) if any(map(issparse, blocks)) else np.hstack(blocks)

        rows = list(run.map(row, self._samples(X), "Pooling"))
        return vstack(rows, format="csr") if any(map(issparse, rows)) else np.vstack(rows)

    def fit_transform(self, X: Any, y: Any = None, groups: Iterable[Any] | None = None) -> Matrix:
        """Fits on a list of images, and gives their pooled vectors."""
        return self.fit(X, y, groups).transform(X)

    def save(self, path: AnyPath) -> None:
        """Writes the model file, atomically. A file that is not a model is never replaced.

        An update is refused if it would replace the file that it started from, and another run has written
        that file since: that run's work would be lost.
        """
        check_is_fitted(self, "model_")
        path, key = Path(path), os.path.realpath(path)
        with sole_writer(path):
            if self._updated and key in self._files and checksum(path) not in (self._files[key], ""):
                raise OutputError(
                    f"{path}: another run has changed it since it was read, and its work would be lost. "
                    "Load it and update it again, or save under another name."
                )
            save_model(self.model_, path)
            self._note_file(path, checksum(path))

    def _note_file(self, path: AnyPath, digest: str) -> None:
        self._files = {**self._files, os.path.realpath(path): digest}
        self._checksum = digest or None

    def view(self) -> View:
        """Gives the way in which `fit` reads images, by `channels`, `projection` and `ignore`."""
        hidden = None
        if self.ignore is not None:
            sample = as_sample(self.ignore)
            hidden = as_mask(load_sample(sample)[0], str(sample))
        return View.of(parse_planes(self.channels, self.projection), hidden)

    def _good(self, classes: dict[str, Any], multilabel: bool) -> str | None:
        """Gives the name of the class of good parts among `classes`."""
        if self.good is None:
            return (
                None if self.no_good or multilabel else find_good_class(classes, self.progress or Progress())
            )
        if self.no_good:
            raise SettingsError("--good and --no-good contradict each other. Give one.")
        name = name_of(self.good, classes)
        if name not in classes and are_class_numbers(classes.values()):
            # `cross_val_predict` numbers the labels before it asks for probabilities.
            self._notice(f"good={self.good!r} is left out: the labels are numbers, and it is none of them.")
            return None
        return name

    def _start(self) -> Model | None:
        """Loads the model to start from, whose backbone must be the one that the settings name, if any."""
        if not self.start:
            return None
        start = load_model(Path(self.start))
        asked, held = self._settings.get("backbone"), start.settings.get("backbone")
        if asked and held:
            folder = Path(asked).expanduser()
            if held != (folder.resolve().name if folder.is_dir() else asked):
                raise SettingsError(
                    f"{self.start}: has the backbone '{held}', but the setting 'backbone' is '{asked}'. "
                    "Leave out either that setting or the model to start from."
                )
            if folder.is_dir():
                self._notice(f"The weights of '{held}' are taken from {self.start}, and not from {asked}.")
        return start

    def _notice(self, message: str) -> None:
        (self.progress or Progress()).notice(message)

    def _run(self, learning: bool = False) -> Run:
        progress, cache = self.progress or Progress(), FeatureCache(writable=learning)
        cluster = None if self.scheduler is None else DaskCluster(self.scheduler)
        return Run(self.seed, self.threads or 0, self.device, progress, cache, cluster)

    def _labelled(
        self,
        X: Any,
        y: Any,
        groups: Iterable[Any] | None,
        model: Model | None = None,
        part: str = "train",
        detect: bool = False,
    ) -> tuple[list[Sample], dict[str, Any], bool]:
        """Gives what `attach_labels` does, for a new model or for the existing `model`."""
        good = model.policy.good if model else None if self.good is None else str(self.good)
        if isinstance(X, str | os.PathLike):
            X = read_dataset(
                X,
                part=part,
                good=good,
                adding=model is not None,
                detect=detect,
                no_good=self.no_good,
                notice=self._notice,
            )
        if detect and not (isinstance(X, Dataset) and any(sample.objects for sample in X.samples)):
            if isinstance(X, Dataset):
                images = X.images
            else:  # Some images may be left out, so each takes its group first.
                images, groups = attach_objects(_grouped(self._samples(X), groups), y), None
            if not has_objects(images, good, self.no_good):
                raise DataError(
                    "No box, polygon or mask was given. Mark some defects, or leave out `detect`."
                )
            X, y = Dataset(*detection_samples(images, self._notice, good, self.no_good), "", images), None
        samples, classes, multilabel = attach_labels(
            self._samples(X),
            y,
            isinstance(X, Dataset) and X.multilabel,
            _classes_of(model) if model else None,
        )
        return _grouped(samples, groups), classes, multilabel

    def _samples(self, X: Any) -> Sequence[Sample]:
        if isinstance(X, Dataset):
            return X.samples
        if isinstance(X, str | os.PathLike):
            return read_inputs([X], notice=self._notice)
        if not isinstance(X, Iterable) or (isinstance(X, np.ndarray) and _looks_like_one_image(X)):
            raise DataError("Give a list of images, even of one: [image].")
        return [as_sample(item) for item in X]

    def _with_samples(self, predictions: list[Prediction], samples: Sequence[Sample]) -> list[Prediction]:
        pairs = zip(predictions, samples, strict=True)
        return [replace(prediction, sample=self.model_.view(sample)) for prediction, sample in pairs]

    def _table(self, rows: list[np.ndarray]) -> np.ndarray:
        return np.reshape(rows, (len(rows), len(self.classes_)))


def load(path: AnyPath) -> Classifier:
    """Reads the fitted classifier in a model file. Loading runs no code from the file."""
    # Hashed first, so that a write in between counts as a change.
    digest = checksum(Path(path))
    model = load_model(Path(path))
    view = model.view
    options: dict[str, Any] = {
        "channels": view.channels or None,
        "projection": view.projection,
        "ignore": view.hidden,
        "detect": model.detects,
    }
    options |= model.policy.choices() | model.settings | {"no_good": model.no_good}
    classifier = Classifier(model.method, seed=model.seed, **options)
    classifier.model_ = model
    classifier._note_file(path, digest)
    return classifier


def _grouped(samples: Sequence[Sample], groups: Iterable[Any] | None) -> list[Sample]:
    if groups is None:
        return list(samples)
    groups = list(groups)
    if len(groups) != len(samples):
        raise DataError(f"There are {len(samples)} images but {len(groups)} groups. Give one each.")
    return [replace(s, group=None if g is None else str(g)) for s, g in zip(samples, groups, strict=True)]


def _usable(results: list[Result | DataError]) -> list[Result]:
    if errors := [result for result in results if isinstance(result, DataError)]:
        raise DataError(list_problems("Some images cannot be used:", errors))
    return [result for result in results if not isinstance(result, DataError)]


def _classes_of(model: Model) -> dict[str, Any]:
    return dict(zip(model.classes, model.values, strict=True))


def _looks_like_one_image(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
