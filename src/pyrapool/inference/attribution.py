"""Where in an image a model finds its evidence for a class, taken from the pooling itself."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from pyrapool.core.predictor import Contributions
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.core.settings import unknown_name
from pyrapool.data.loading import load_decoded
from pyrapool.inference.drawing import photograph
from pyrapool.inference.model import Model
from pyrapool.inference.panel import with_panel
from pyrapool.inference.prediction import Prediction

MAX_MAP_SIDE = 2048
# Evidence is spread over this share of the distance between descriptors, and at least 1/64 of the frame.
BLUR, LEAST_BLUR = 0.6, 1 / 64
# The anomaly map is drawn over this range of standard deviations, about the level at which a part fails.
ANOMALY_RANGE = (-2.0, 4.0)
# Class evidence is drawn in the strongest colour where one spot adds this to the calibrated logit: where it
# doubles the odds.
FULL_LOGITS = float(np.log(2))
# Under this share of the full scale, a map is transparent.
FAINTEST = 0.15
# From weak evidence to strong: red, orange, yellow.
COLOURS = np.array([[200, 0, 40], [255, 110, 0], [255, 240, 60]])


@dataclass(frozen=True, eq=False)
class Explanation:
    """One sample's prediction, with a map of the evidence for one class.

    Attributes:
        label: the class that is explained; `None` for the anomaly map.
        heat: covers the whole upright image, at a coarser grain. Of a class, it is what each spot adds to
            the calibrated logit, so above 0 is for the class, and below against.
        peak: the pixel (x, y), inside the region, where `heat` is highest.
        full_scale: the heat that is drawn in the strongest colour. It is the same for every image.
    """

    prediction: Prediction
    label: str | None
    heat: np.ndarray
    peak: tuple[int, int]
    pixels: np.ndarray
    region: Region
    full_scale: float

    @property
    def is_blank(self) -> bool:
        """Whether no place has enough heat to be seen."""
        return bool(self.heat.max() < 1.5 * FAINTEST * self.full_scale)

    def image(self, shades: tuple[float, float], side: int | None = None) -> Image.Image:
        """The heat over the image, at its own size; or over the region alone, within `side` pixels.

        `shades` are the pixel values that are shown as black and white.
        """
        height, width = self.pixels.shape[:2]
        shown = self.region if side else Region(0, 0, width, height)
        base = photograph(self.pixels, shown, shades, side)
        overlay = self.overlay(shown, base.size).convert("RGBA")
        base.paste(overlay, mask=overlay)
        if shown != self.region:
            xmin, ymin, xmax, ymax = self.region
            ImageDraw.Draw(base).rectangle(
                (xmin, ymin, xmax - 1, ymax - 1), outline="#00b4ff", width=1 + width // 800
            )
        return base

    def captioned(self) -> Image.Image:
        """The heat over the image. Under it come any verdict, a legend and the nearest good part."""
        prediction, image = self.prediction, self.image(self.prediction.shades)
        if prediction.verdict is None:
            return image
        names = (
            ("at the limit", "far over it")
            if self.label is None
            else (f"some evidence of {self.label}", "strong evidence")
        )
        legend = [
            ("#{:02x}{:02x}{:02x}".format(*colour), name)
            for colour, name in zip(COLOURS[::2], names, strict=True)
        ]
        return with_panel(image, prediction.verdict, prediction.summary(), legend, prediction.nearest_good)

    def overlay(self, shown: Region, size: tuple[int, int]) -> Image.Image:
        """Draws the heat over `shown` at `size` (width, height), transparent where it is low."""
        scale = np.tile(np.divide(self.heat.shape, self.pixels.shape[:2])[::-1], 2)
        strength = Image.fromarray((255 * (self.heat / self.full_scale).clip(0, 1)).astype(np.uint8))
        box = tuple((scale * shown).clip(0, strength.size * 2))
        strength = strength.resize(size, Image.Resampling.BILINEAR, box)
        levels = np.linspace(0, 1, 256)
        colours = [np.interp(levels, (0.2, 0.6, 1), channel) for channel in COLOURS.T]
        opacity = 150 * ((levels - FAINTEST) / 0.5).clip(0, 1)
        strength.putpalette(np.column_stack([*colours, opacity]).astype(np.uint8).tobytes(), "RGBA")
        return strength


def check_class(model: Model, label: str | None) -> None:
    """Raises `SettingsError` unless `label` is `None` or one of the model's classes."""
    if label is not None and label not in model.classes:
        raise unknown_name("class", label, list(model.classes))


def explain(model: Model, sample: Sample, run: Run, label: str | None = None) -> Explanation:
    """Returns the evidence for `label`, or for the likeliest class, against the mean of the other classes.

    A good part has no evidence to show. Where that is the likeliest or the only class, the result is the
    anomaly map or, without a memory bank, the evidence for the likeliest defect.
    """
    check_class(model, label)
    explainer = Explainer(model, sample, run)
    index = int(explainer.prediction.logits.argmax()) if label is None else model.classes.index(label)
    if index != model.good or (label is not None and len(model.classes) > 1):
        return explainer.class_map(index)
    return explainer.anomaly_map() or explainer.class_map(
        likeliest_defect(model, explainer.prediction.logits)
    )


def likeliest_defect(model: Model, logits: np.ndarray) -> int:
    """Returns the index of the highest of K logits, other than that of the class of good parts."""
    return int(np.where(np.arange(len(logits)) == model.good, -np.inf, logits).argmax())


class Explainer:
    """Reads one sample once, and gives its `prediction`, its `pixels` and any of its maps.

    A good part from training has a blank anomaly map, unless its own training rows are `left_out`.
    """

    def __init__(self, model: Model, sample: Sample, run: Run, left_out: Sequence[int] = ()) -> None:
        image, region = load_decoded(model.view(sample))
        decoded = replace(sample, source=image.pixels, hidden=None)
        self._output, self._attribute = model.predictor.explain(decoded, run)
        self._model, self.pixels, self._region = model, image.pixels, region
        self.prediction = model.judge(sample, self._output, image, region, run)
        if left_out:
            self._output = self._output._replace(
                anomaly_map=model.predictor.held_out_map(decoded, run, left_out)
            )

        size = np.array(image.pixels.shape[:2])
        self._shape = np.ceil(size / max(1, size.max() / MAX_MAP_SIDE)).astype(int)
        # The pixels that one cell of a map covers, and the cells that cover the region, by row and column.
        self._grain = size / self._shape
        self._first = (np.array([region.ymin, region.xmin]) / self._grain).astype(int)
        last = np.ceil(np.array([region.ymax, region.xmax]) / self._grain).astype(int)
        self._within = tuple(map(slice, self._first, last))

    def anomaly_map(self) -> Explanation | None:
        """Returns how unlike the good parts each place is; `None` unless the model gives verdicts."""
        if not self._model.inspects or self._output.anomaly_map is None:
            return None
        heat, level = np.zeros(self._shape, np.float32), self._model.anomaly_level
        size = heat[self._within].shape[::-1]
        anomaly = Image.fromarray(self._output.anomaly_map).resize(size, Image.Resampling.BICUBIC)
        heat[self._within] = np.asarray(anomaly) - level - ANOMALY_RANGE[0]
        return self._evidence(None, heat, np.ptp(ANOMALY_RANGE))

    def class_map(self, index: int) -> Explanation:
        """Returns the evidence for the class `index`, against the mean of the other classes."""
        model, heat = self._model, np.zeros(self._shape, np.float32)
        others = 0 if model.multilabel else -1 / max(len(model.classes) - 1, 1)
        contrast = np.where(np.arange(len(model.classes)) == index, 1, others).astype(np.float32)
        _paint(heat, self._attribute(contrast), self._region, self._grain)
        return self._evidence(model.classes[index], model.calibration.scale * heat, FULL_LOGITS)

    def _evidence(self, label: str | None, heat: np.ndarray, full_scale: float) -> Explanation:
        within, region = heat[self._within], self._region
        y, x = (self._first + np.unravel_index(within.argmax(), within.shape) + 0.5) * self._grain
        peak = int(np.clip(x, region.xmin, region.xmax - 1)), int(np.clip(y, region.ymin, region.ymax - 1))
        return Explanation(self.prediction, label, heat, peak, self.pixels, region, float(full_scale))


def _paint(heat: np.ndarray, tiles: Iterable[Contributions], region: Region, grain: np.ndarray) -> None:
    """Spreads the descriptors' contributions over `heat`, one cell of which covers `grain` pixels."""
    inside = Counter[str]()
    for positions, values, depth in tiles:
        places = (positions[:, ::-1] / grain).astype(int).clip(0, np.subtract(heat.shape, 1))
        np.add.at(heat, tuple(places.T), values)
        inside[depth] += int(((positions >= region[:2]) & (positions <= region[2:])).all(axis=1).sum())
    area = region.width * region.height
    blur = max(BLUR * (area / max(1, min(inside.values()))) ** 0.5, LEAST_BLUR * min(area**0.5, 512))
    # Times the Gaussian's area, a lone contribution keeps its value at its centre, at any image size.
    heat[:] = gaussian_filter(heat, blur / grain, truncate=3) * max(2 * np.pi * (blur / grain).prod(), 1)
