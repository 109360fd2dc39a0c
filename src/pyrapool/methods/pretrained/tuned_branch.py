"""The fine-tuned branch: a second reading of the image, whose class scores are mixed with the frozen head's.

    region -> small square -> fine-tuned backbone, two taps -> class maps -> top-k pooling -> class scores

All that tells an unknown image or an unseen defect stays on the frozen backbone, since fine-tuning is free to
drop whatever does not separate the labelled classes.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pyrapool.core.run import NoCache, Run
from pyrapool.core.sample import Region
from pyrapool.core.threads import one_torch_thread
from pyrapool.features.tokens import TokenEncoder, resampled
from pyrapool.features.trainable import LowRankUpdate
from pyrapool.methods.pretrained.blending import Blend
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier
from pyrapool.methods.pretrained.whitening import Whitening


@dataclass(frozen=True, eq=False)
class TunedNetwork:
    """A fine-tuned backbone, and the class maps through which it was trained.

    Attributes:
        update: of the frozen backbone's weights.
        depths: the blocks that are tapped, from 1.
        side: of the square to which a region is resized, in tokens.
        whitening: of the tokens of all depths together.
        instances: the class maps, and their pooling.
    """

    update: LowRankUpdate
    depths: tuple[int, ...]
    side: int
    whitening: Whitening
    instances: MultipleInstanceClassifier

    def encoder(self, frozen: TokenEncoder) -> TokenEncoder:
        """Returns the encoder that the methods below take, given the model's."""
        return replace(frozen, backbone=self.update.applied_to(frozen.backbone), depths=self.depths)

    def tokens(self, encoder: TokenEncoder, image: np.ndarray, region: Region, run: Run) -> Tensor:
        """Returns the 1 x (1 + side²) x C tokens of a region of an H x W or H x W x 3 image."""
        with one_torch_thread():
            pixels = encoder.scaled(resampled(region.cut(image), [self.side * encoder.tiling.patch] * 2))
            # No later training has these weights, so the tokens are of no use in the cache.
            return encoder.tokens(pixels, replace(run, cache=NoCache()), run.each)

    def logits(self, tokens: Tensor) -> Tensor:
        """Returns B x K logits, given B x (1 + side²) x C tokens."""
        return self.instances(self.whitening(tokens[:, 1:])[0])


@dataclass(frozen=True, eq=False)
class TunedBranch:
    """What fine-tuning adds to a model.

    Attributes:
        network: gives this branch's logits.
        blend: mixes them with the frozen head's.
        held_out: exemplars x K, each one's logits from a backbone that had not learned from its group, or
            NaN if there was none. `update` learns the blend anew from these.
    """

    network: TunedNetwork
    blend: Blend
    held_out: np.ndarray

    def __call__(self, frozen: Tensor, tokens: Tensor) -> Tensor:
        """Returns B x K class scores, given the frozen head's and this branch's tokens."""
        return self.blend(frozen, self.network.logits(tokens))
