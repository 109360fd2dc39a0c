"""What a model says of one sample, and the notices about many."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pyrapool.core.evidence import Evidence
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data.loading import load_sample
from pyrapool.data.messages import examples
from pyrapool.data.surveying import notice_unused_pages
from pyrapool.inference.drawing import draw_findings, finding_legend, png
from pyrapool.inference.findings import Finding
from pyrapool.inference.panel import PANEL_WIDTH, with_panel
from pyrapool.validation.drift import Observation

LACKS_REGION = (
    "The model was trained on regions, so a whole image is unknown to it. "
    "Give each image a region (xmin, ymin, xmax, ymax), train on whole images, or train a detector."
)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What a model says of one sample.

    Attributes:
        labels: the best known class; in a multi-label task, each class whose probability is over a half.
            A part has the good class just if it passes. Otherwise it has a known defect, or "anomaly".
        confidence: the probability of that class; in a multi-label task, that of the least sure decision.
        unknown: whether the image resembles none of the training images.
        novelty: grows with that; `unknown` is `novelty > 0`.
        review: whether it is unknown, has unread pages, or is under the model's confidence threshold.
        logits, probabilities: one for each of the model's classes.
        has_more_pages: whether the file holds further pages or frames, which were not looked at.
        shrunk: whether it was read at less than full resolution.
        lacks_region: whether it is a whole image, and the model was trained on regions.
        defect_score: grows with the evidence of any defect, known or not, and fails above 0.
        verdict: "pass", "fail", or "review" if the image cannot be judged. A pass has no `review`. This,
            `defect_score`, `reason` and `evidence` are `None` unless the model has a memory bank, or detects.
        reason: why the part does not pass, as a word of `REASONS`; empty if it does.
        evidence: all that the verdict was made of.
        observation: what the test for drift takes of the image.
        findings: the most confident first; `None` if the model gives no verdict, unless they were asked for.
        nearest_good: h x w x 3 bytes, a small upright picture of the good part that it is most like.
        sample, shades: what was judged, and the pixel values that are drawn as black and white.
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
    observation: Observation
    defect_score: float | None = None
    verdict: str | None = None
    reason: str | None = None
    evidence: Evidence | None = None
    findings: tuple[Finding, ...] | None = None
    nearest_good: np.ndarray | None = None
    sample: Sample | None = None
    shades: tuple[float, float] = (0.0, 1.0)

    def summary(self) -> str:
        """Returns one line, such as "fail (defect): scratch, defect score +3.2 against a limit of 0"."""
        label = "|".join(self.labels) or "no label"
        if self.verdict is None:
            return f"{label}, {self.confidence:.0%} sure" + ", but unknown" * self.unknown
        reason = f" ({self.reason})" * bool(self.reason)
        return f"{self.verdict}{reason}: {label}, defect score {self.defect_score:+.1f} against a limit of 0"

    def plot(self) -> Image.Image:
        """Returns the image with its findings outlined, above the summary and the nearest good part."""
        if self.sample is None:
            raise ValueError("This prediction does not know its image. Take one from `classify` or `detect`.")
        return self.drawn_on(load_sample(self.sample)[0])

    def drawn_on(self, pixels: np.ndarray) -> Image.Image:
        """Does what `plot` does, given the upright `pixels` of the image."""
        findings = self.findings or ()
        image = draw_findings(pixels, self.shades, findings, PANEL_WIDTH, self.reason)
        return with_panel(image, self.verdict, self.summary(), finding_legend(findings), self.nearest_good)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes what `plot` gives to an image file, in the format that its suffix names."""
        self.plot().save(path)

    def __repr__(self) -> str:
        return f"<Prediction {self.summary()}>"

    def _repr_png_(self) -> bytes | None:
        return png(self.plot()) if self.sample else None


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
