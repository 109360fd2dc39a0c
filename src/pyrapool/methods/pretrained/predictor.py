"""The fitted default method: the parts of its network, and the training features that `update` needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from pyrapool.core.predictor import Attributor, Contributions, Output, Predictor, Replay, Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.pretrained.attribution import attribute, attribute_tuned
from pyrapool.methods.pretrained.detection.locator import Located, Locator
from pyrapool.methods.pretrained.extraction import upright_sample
from pyrapool.methods.pretrained.familiarity import ForeignScore
from pyrapool.methods.pretrained.head import ClassHead
from pyrapool.methods.pretrained.inspection.calibration import remembered_scores
from pyrapool.methods.pretrained.inspection.geometry import placed
from pyrapool.methods.pretrained.inspection.inspector import Examined, Inspector, anomaly_map, examine_parts
from pyrapool.methods.pretrained.inspection.product import Product
from pyrapool.methods.pretrained.network import Pooled, PretrainedNetwork
from pyrapool.methods.pretrained.pooling import TokenPooling
from pyrapool.methods.pretrained.tuned_branch import TunedBranch
from pyrapool.methods.pretrained.views import ExtraView


@dataclass(frozen=True, eq=False)
class Exemplars:
    """The features of training images, which stand in for them in `update`. The rarest classes come first.

    Attributes:
        rows: the place of each among the training samples.
        vectors: images x views x D, the pooled vectors. The first view is the original.
        candidates: (the first of those images) x tokens x M.
        views: those that follow the original.
        quantiles: images; what `ForeignScore` gave each without its group, before the threshold.
        unlabelled: P x D, the pooled vectors of the unlabelled images, if there are any.
    """

    rows: np.ndarray
    vectors: np.ndarray
    candidates: np.ndarray
    views: tuple[ExtraView, ...]
    quantiles: np.ndarray | None = None
    unlabelled: np.ndarray | None = None


class _Read(NamedTuple):
    """The `output` for an image, and what an explanation needs: with an inspector, of its worst `part`."""

    output: Output
    pooled: Pooled
    located: Located | None
    part: Examined | None


@dataclass(frozen=True, eq=False)
class Pretrained(Predictor):
    """A fitted model of the method `pretrained`. `PretrainedNetwork` describes its parts."""

    gives_logits = True
    # Even under balanced weights, a class with more images covers more of the space.
    lean = 1.0

    encoder: TokenEncoder
    pooling: TokenPooling
    head: ClassHead
    exemplars: Exemplars
    inspector: Inspector | None = None
    foreign: ForeignScore | None = None
    locator: Locator | None = None
    tuned: TunedBranch | None = None

    @cached_property
    def tuned_encoder(self) -> TokenEncoder:
        """The encoder of the fine-tuned branch."""
        assert self.tuned is not None
        return self.tuned.network.encoder(self.encoder)

    @cached_property
    def network(self) -> PretrainedNetwork:
        """The forward pass."""
        originals = self.exemplars.vectors[: len(self.exemplars.candidates), 0]
        neighbours = self.head.embed(originals)
        return PretrainedNetwork(
            self.encoder, self.pooling, self.head, neighbours, self.foreign, self.locator
        )

    @property
    def remembered(self) -> np.ndarray:
        return self.exemplars.rows

    @property
    def fed_back(self) -> np.ndarray:
        known = [each.remembered for each in (self.inspector.products if self.inspector else ())]
        return np.array([row for each in known if each for row in each.rows[~each.sets_rate]], np.int64)

    @property
    def has_zones(self) -> bool:
        return any(each.registration.zones for each in (self.inspector.products if self.inspector else ()))

    def infer(self, sample: Sample, run: Run) -> Output:
        return self._read(*load_sample(sample), run).output

    def anomaly(self, sample: Sample, run: Run, left_out: Sequence[int] | None = None) -> float:
        return max(float(each.measured.anomaly) for each in self._compared(sample, run, left_out)[1])

    def held_out_map(self, sample: Sample, run: Run, left_out: Sequence[int]) -> np.ndarray:
        with one_torch_thread():
            return anomaly_map(*self._compared(sample, run, left_out))

    def remembered_scores(self, wanted: np.ndarray, run: Run) -> tuple[np.ndarray, Scores]:
        assert self.inspector is not None
        rows, scores = remembered_scores(self.inspector, wanted, run)
        exemplars, classes = self.exemplars, np.full((len(rows), len(self.head.bias)), np.nan)
        places = {
            row: place for place, row in enumerate(exemplars.rows[: len(exemplars.candidates)].tolist())
        }
        with one_torch_thread():
            for number in np.flatnonzero(np.isin(rows, list(places))):
                place = [places[rows[number]]]
                vectors = torch.from_numpy(exemplars.vectors[place][:, [0, *self.head.mix.prediction_views]])
                own = self.head.classify(
                    vectors.float(), torch.from_numpy(exemplars.candidates[place]).float()
                )
                if self.tuned is not None:
                    own = self.tuned.blend(
                        own, torch.from_numpy(self.tuned.held_out[place]).float().nan_to_num()
                    )
                classes[number] = own[0].numpy()
        return rows, scores._replace(classes=classes)

    def prefetch(self, sample: Sample, run: Run) -> None:
        """Puts the tokens of a sample's extra views in the cache, for a later training."""
        image, region = upright_sample(self.inspector, sample)
        for view in self.exemplars.views:
            view.vector(self.network, image, region, run)

    def dry_run(self, sample: Sample, run: Run) -> Output:
        if self.locator or self.inspector or self.tuned:
            return self.infer(sample, run)
        return self._output(*self.network(*load_sample(sample), run, zoom=0)[1:])

    def explain(self, sample: Sample, run: Run) -> tuple[Output, Attributor]:
        image, region = load_sample(sample)
        output, pooled, located, part = self._read(image, region, run)
        pixels, within = (image, region) if part is None else part.sight[:2]
        plan = self.encoder.plan(pixels, within)
        replay = cache(lambda: Replay(lambda: self.encoder.tiles(pixels, plan, run)))

        def upright(contrast: torch.Tensor) -> Iterator[Contributions]:
            if self.tuned is not None:
                tokens = self.tuned.network.tokens(self.tuned_encoder, pixels, within, run)
                yield attribute_tuned(self.tuned, tokens, within, contrast)
                blend = self.tuned.blend
                contrast = contrast * torch.where(torch.tensor(blend.known), blend.frozen_gain, 1.0)
            yield from attribute(self.network, pooled.state.pooling, replay(), plan, within, contrast)

        def attributed(contrast: np.ndarray) -> Iterator[Contributions]:
            for each in upright(torch.from_numpy(contrast)):
                if part is not None:
                    placement = part.sight.placement
                    points = placed(placement.pose, placement.points(torch.from_numpy(each.positions)))
                    each = each._replace(positions=points.numpy() + region[:2])
                yield each

        return output, located.attribute if located else attributed

    def shrinks(self, width: int, height: int) -> bool:
        if self.inspector is not None and not all(each.reads_every_pixel for each in self.inspector.products):
            return True
        return self.encoder.tiling.shrinks(width, height) and not (
            self.inspector and self.inspector.products[0].screen
        )

    def describe(self) -> dict[str, Any]:
        mix, tiling = self.head.mix, self.encoder.tiling
        facts: dict[str, Any] = {
            "backbone": self.encoder.backbone.name,
            "depths": ",".join(map(str, self.encoder.depths)),
            "tokens": f"{tiling.min_tokens} to {tiling.max_tokens}",
        }
        for number, product in enumerate(self.inspector.products if self.inspector else (), 1):
            facts[f"product {number}"] = product.in_words()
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
        if self.tuned is not None:
            facts["gain of the frozen head"] = round(self.tuned.blend.frozen_gain, 2)
            facts["gain of the fine-tuned backbone"] = round(self.tuned.blend.tuned_gain, 2)
        if (unlabelled := self.exemplars.unlabelled) is not None:
            facts["unlabelled images"] = f"{len(unlabelled):,}" + ", not used" * (self.head.refit is None)
        return facts

    def kernel_weights(self) -> dict[str, float]:
        # With good parts alone, there was nothing to weigh them by.
        alone = self.inspector is not None and len(self.head.bias) == 1
        return (
            {} if alone or self.locator else dict(zip(self.pooling.names, self.head.mix.kernels, strict=True))
        )

    def resolved_settings(self) -> dict[str, Any]:
        # The name, where the setting may be a folder's path.
        return {"backbone": self.encoder.backbone.name}

    def _read_again(
        self, scores: Scores, pooled: Pooled, image: np.ndarray, region: Region, run: Run
    ) -> Scores:
        """Adds to the class scores what the prediction views and the fine-tuned branch say, if any."""
        classes = scores.classes
        with one_torch_thread():
            if views := [self.exemplars.views[number - 1] for number in self.head.mix.prediction_views]:
                vectors = [pooled.joined, *(view.vector(self.network, image, region, run) for view in views)]
                classes = self.head.classify(torch.stack(vectors)[None], pooled.candidates[None])
            if self.tuned is not None:
                classes = self.tuned(
                    classes, self.tuned.network.tokens(self.tuned_encoder, image, region, run)
                )
        return scores._replace(classes=classes)

    def _read(self, image: np.ndarray, region: Region, run: Run) -> _Read:
        part, more = None, dict[str, Any]()
        if (inspector := self.inspector) is None:
            maps, pooled, scores = self.network(image, region, run)
            scores = self._read_again(scores, pooled, image, region, run)
        else:
            product = inspector.products[inspector.product_of(image, region)]
            parts = list(examine_parts(product, self.network, image, region, run))
            sight, maps, pooled, scores, measured, *_ = part = max(
                parts, key=lambda each: float(each.measured.anomaly)
            )
            assert scores is not None
            with one_torch_thread():
                scores = self._read_again(scores, pooled, sight.pixels, sight.region, run)
                scores = inspector.scored(scores, parts)
                more = {
                    "anomaly_map": anomaly_map(product, parts, region),
                    "zones": tuple(
                        zone for each in parts for zone in product.zones_of(each.sight.placement, region)
                    ),
                    "nearest_good": product.references and product.references.pictures[int(measured.nearest)],
                }
        located = self.network.locate(maps, image, region, run)
        return _Read(self._output(pooled, scores, located)._replace(**more), pooled, located, part)

    def _compared(
        self, sample: Sample, run: Run, left_out: Sequence[int] | None
    ) -> tuple[Product, list[Examined], Region]:
        """Compares each part of a sample with the good parts, and does not classify it."""
        assert self.inspector is not None
        image, region = load_sample(sample)
        product = self.inspector.products[self.inspector.product_of(image, region)]
        network = PretrainedNetwork(self.encoder, self.pooling)
        return product, list(examine_parts(product, network, image, region, run, left_out)), region

    def _output(self, pooled: Pooled, scores: Scores | None, located: Located | None = None) -> Output:
        assert scores is not None
        scores = scores._replace(classes=located.scores) if located else scores
        vectors = dict(pooled.vectors)
        if self.head.instances is not None:
            vectors["supervised"] = self.head.instances(pooled.candidates[None])[0]
        arrays = {name: vector[None].numpy() for name, vector in vectors.items()}
        scores = Scores(*(None if part is None else part.numpy() for part in scores))
        return Output(scores, arrays, detections=located.detections if located else None)
