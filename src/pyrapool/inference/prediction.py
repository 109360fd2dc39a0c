"""What a model says of one sample, and the notices about many."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data.messages import examples
from pyrapool.data.surveying import notice_unused_pages
from pyrapool.inference.findings import Finding
from pyrapool.validation.drift import Observation

LACKS_REGION = (
    "The model was trained on regions, so a whole image is unknown to it. "
    "Give each image a region (xmin, ymin, xmax, ymax), train on whole images, or train with --detect."
)


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a model says of one sample.

    Attributes:
        labels: the best known class; in a multi-label task, each class whose probability is over a half.
        confidence: the probability of that class; in a multi-label task, that of the least sure decision.
        unknown: whether the image resembles none of the training images.
        novelty: grows with that; `unknown` is `novelty > 0`.
        review: whether it is unknown, has unread pages, or is under the model's confidence threshold.
        logits, probabilities: one for each of the model's classes.
        has_more_pages: whether the file holds further pages or frames, which were not looked at.
        shrunk: whether it was read at less than full resolution.
        lacks_region: whether it is a whole image, and the model was trained on regions.
        defect_score: grows with the evidence of any defect, known or not, and fails above 0.
        verdict: "pass", "fail", or "review" if the image cannot be judged. A pass has no `review`. This and
            `defect_score` are `None` unless the model has a memory bank of good parts, or detects.
        observation: what the test for drift takes of the image.
        findings: the most confident first; `None` unless the model detects, or they were asked for.
    """

    labels: tuple[str, ...]
    confidence: float
    unknown: bool
    novelty: float
    review: bool
    logits: np.ndarray
    probabilities: np.ndarray
    has_more_pages: bool
    shrunk: bool
    lacks_region: bool
    defect_score: float | None
    verdict: str | None
    observation: Observation
    findings: tuple[Finding, ...] | None = None

    @property
    def reason(self) -> str | None:
        """Why the part does not pass, as a word of `REASONS`; `None` if there is no verdict."""
        if self.verdict == "review":
            return "unreadable" if self.has_more_pages else "unknown" if self.unknown else "unvalidated"
        return self.verdict and "defect" * (self.verdict == "fail")


class Caveats:
    """Gathers the samples that were not read as the user may expect, to name them once."""

    def __init__(self) -> None:
        self._paged: list[Sample] = []
        self._shrunk: list[Sample] = []
        self._whole: list[Sample] = []

    def add(self, sample: Sample, prediction: Prediction) -> None:
        if prediction.has_more_pages:
            self._paged.append(sample)
        if prediction.shrunk:
            self._shrunk.append(sample)
        if prediction.lacks_region:
            self._whole.append(sample)

    def announce(self, run: Run) -> None:
        notice_unused_pages(self._paged, run)
        announce_shrunk(self._shrunk, run)
        if self._whole:
            run.progress.notice(f"{LACKS_REGION} That holds for {examples(self._whole)}.")


def announce_shrunk(samples: Sequence[Sample], run: Run) -> None:
    if samples:
        run.progress.inform(f"Shrunk to the model's working scale: {examples(samples)}.")
