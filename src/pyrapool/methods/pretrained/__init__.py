"""The default method: class maps and pooled statistics of a pretrained backbone's tokens.

    image -> tiles -> frozen backbone -+-> pooled vectors -> weighted kernels, ridge -+-> class scores
          |                            +-> class maps -> top-k pooling ---------------+
          +-> square -> fine-tuned backbone -> class maps -> top-k pooling -----------+

`fitting` is the way in. `network` is the forward pass, `learning` fits its head, and `fine_tuning` adds the
last row where it pays. `inspection` and `detection` are further branches on the same tokens.
"""

from pyrapool.methods.method import Method
from pyrapool.methods.pretrained.fitting import fit, update
from pyrapool.methods.pretrained.settings import PRESETS, PretrainedSettings

METHOD = Method(
    "A pretrained backbone at several depths, class maps, pooled statistics and MKL.",
    PretrainedSettings,
    PRESETS,
    fit,
    starts_from_model=True,
    learns_good_parts=True,
    learns_unlabelled=True,
    detects=True,
    update=update,
)
