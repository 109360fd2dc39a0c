"""The fitted default method: the parts of its network, and the training features that `update` needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pyrapool.core.predictor import Attributor, Output, Predictor, Replay, Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data import load_sample
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.pretrained.anomaly import AnomalyDetector
from pyrapool.methods.pretrained.attribution import attribute
from pyrapool.methods.pretrained.detection.locator import Located, Locator
from pyrapool.methods.pretrained.familiarity import ForeignScore
from pyrapool.methods.pretrained.head import ClassHead
from pyrapool.methods.pretrained.known_defects import DefectResemblance
from pyrapool.methods.pretrained.network import Pooled, PretrainedNetwork, TokenMaps
from pyrapool.methods.pretrained.overview import Overview
from pyrapool.methods.pretrained.pooling import TokenPooling
from pyrapool.methods.pretrained.views import ExtraView
from pyrapool.nn.devices import one_torch_thread


@dataclass(frozen=True, eq=False)
class Exemplars:
    """The features of training images, which stand in for them in `update`. The rarest classes come first.

    Attributes:
        rows: the place of each among the training samples.
        vectors: images x views x D, the pooled vectors. The first view is the original.
        candidates: (the first of those images) x tokens x M.
        worst: (the same) x W x C, as `Features` has them; `None` without a memory bank.
        outliers: the training rows of good images that stood out.
        views: those that follow the original.
        quantiles: images; what `ForeignScore` gave each without its group, before the threshold.
        unlabelled: P x D, the pooled vectors of the unlabelled images, if there are any.
    """

    rows: np.ndarray
    vectors: np.ndarray
    candidates: np.ndarray
    worst: np.ndarray | None
    outliers: tuple[int, ...]
    views: tuple[ExtraView, ...]
    quantiles: np.ndarray | None = None
    unlabelled: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Pretrained(Predictor):
    """A fitted model of the method `pretrained`. `PretrainedNetwork` describes its parts."""

    gives_logits = True

    encoder: TokenEncoder
    pooling: TokenPooling
    head: ClassHead
    exemplars: Exemplars
    detector: AnomalyDetector | None = None
    overview: Overview | None = None
    resemblance: DefectResemblance | None = None
    foreign: ForeignScore | None = None
    locator: Locator | None = None

    @cached_property
    def network(self) -> PretrainedNetwork:
        """The forward pass."""
        originals = self.exemplars.vectors[: len(self.exemplars.candidates), 0]
        searches = self.detector, self.overview, self.resemblance, self.foreign, self.locator
        return PretrainedNetwork(self.encoder, self.pooling, self.head, self.head.embed(originals), *searches)

    @property
    def remembered(self) -> np.ndarray:
        return self.exemplars.rows

    @property
    def outliers(self) -> tuple[int, ...]:
        return self.exemplars.outliers

    def infer(self, sample: Sample, run: Run) -> Output:
        image, region = load_sample(sample)
        maps, pooled, scores = self.network(image, region, run)
        scores = self._over_views(scores, pooled, image, region, run)
        return self._output(maps, pooled, scores, self.network.locate(maps, image, region, run))

    def prefetch(self, sample: Sample, run: Run) -> None:
        """Puts the tokens of a sample's extra views in the cache, for a later training."""
        image, region = load_sample(sample)
        for view in self.exemplars.views:
            view.vector(self.network, image, region, run)

    def anomaly_score(self, anomaly_map: np.ndarray) -> float:
        assert self.detector is not None
        return float(np.sort(anomaly_map, axis=None)[-self.detector.top_k :].mean())

    def dry_run(self, sample: Sample, run: Run) -> Output:
        if self.locator is not None:
            return self.infer(sample, run)
        return self._output(*self.network(*load_sample(sample), run, zoom=0))

    def explain(self, sample: Sample, run: Run) -> tuple[Output, Attributor]:
        image, region = load_sample(sample)
        plan = self.encoder.plan(image, region)
        tiles = Replay(lambda: self.encoder.tiles(image, plan, run))
        maps, pooled, scores = self.network(image, region, run, tiles=tiles)
        scores = self._over_views(scores, pooled, image, region, run)
        if located := self.network.locate(maps, image, region, run):
            return self._output(maps, pooled, scores, located), located.attribute
        return self._output(maps, pooled, scores), lambda contrast: attribute(
            self.network, pooled.state.pooling, tiles, plan, region, torch.from_numpy(contrast)
        )

    def shrinks(self, width: int, height: int) -> bool:
        return self.encoder.tiling.shrinks(width, height)

    def describe(self) -> dict[str, Any]:
        mix, tiling = self.head.mix, self.encoder.tiling
        facts: dict[str, Any] = {
            "backbone": self.encoder.backbone.name,
            "depths": ",".join(map(str, self.encoder.depths)),
            "tokens": f"{tiling.min_tokens} to {tiling.max_tokens}",
        }
        if self.detector is not None:
            facts["memory bank entries"] = len(self.detector.bank.entries.owners)
            facts["overview"] = (
                "none" if self.overview is None else f"at {self.overview.tiling.magnification:.0%}"
            )
        if self.locator is not None:
            facts["detector"] = (
                f"{len(self.locator.heads)} {'mask' if self.locator.has_masks else 'box'} heads"
            )
        if self.kernel_weights():
            for name, numbers in (("extra views", mix.views), ("prediction views", mix.prediction_views)):
                facts[name] = ", ".join(str(self.exemplars.views[each - 1]) for each in numbers) or "none"
            facts["ridge"] = round(mix.ridge, 4)
            facts["gain of the kernels"] = round(mix.regression_gain, 2)
            facts["gain of the class maps"] = (
                0 if self.head.instances is None else round(mix.instance_gain, 2)
            )
        if (unlabelled := self.exemplars.unlabelled) is not None:
            facts["unlabelled images"] = f"{len(unlabelled):,}" + ", not used" * (self.head.refit is None)
        return facts

    def kernel_weights(self) -> dict[str, float]:
        # With good parts alone, there was nothing to weigh them by.
        alone = self.detector is not None and len(self.head.bias) == 1
        return (
            {} if alone or self.locator else dict(zip(self.pooling.names, self.head.mix.kernels, strict=True))
        )

    def resolved_settings(self) -> dict[str, Any]:
        # The name, where the setting may be a folder's path.
        return {"backbone": self.encoder.backbone.name}

    def _over_views(
        self, scores: Scores, pooled: Pooled, image: np.ndarray, region: Region, run: Run
    ) -> Scores:
        """Averages the class scores of the original with those of the prediction views, if there are any."""
        views = [self.exemplars.views[number - 1] for number in self.head.mix.prediction_views]
        if not views:
            return scores
        vectors = torch.stack(
            [pooled.joined, *(view.vector(self.network, image, region, run) for view in views)]
        )
        with one_torch_thread():
            return scores._replace(classes=self.head.classify(vectors[None], pooled.candidates[None]))

    def _output(
        self, maps: TokenMaps, pooled: Pooled, scores: Scores | None, located: Located | None = None
    ) -> Output:
        assert scores is not None
        scores = scores._replace(classes=located.scores) if located else scores
        vectors = dict(pooled.vectors)
        if self.head.instances is not None:
            vectors["supervised"] = self.head.instances(pooled.candidates[None])[0]
        arrays = {name: vector[None].numpy() for name, vector in vectors.items()}
        anomalies = () if self.detector is None else (maps.anomaly, *pooled.layers)
        whole, *layers = [_within(each.numpy(), maps.inside.numpy()) for each in anomalies] or [None]
        scores = Scores(*(None if part is None else part.numpy() for part in scores))
        return Output(scores, arrays, whole, located.detections if located else None, tuple(layers))


def _within(values: np.ndarray, inside: np.ndarray) -> Any:
    """Cuts the context off a map. `inside` marks the region's tokens, on a grid that may be finer."""
    places = [
        np.unique(((np.flatnonzero(own) + 0.5) * count / len(own)).astype(int))
        for own, count in zip(map(np.ravel, (inside.any(1), inside.any(0))), values.shape, strict=True)
    ]
    return values[np.ix_(*places)]
