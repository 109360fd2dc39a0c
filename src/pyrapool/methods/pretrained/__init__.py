"""The default method: class maps and pooled statistics of a frozen backbone's tokens."""

from pyrapool.methods.method import Method
from pyrapool.methods.pretrained.fitting import fit, update
from pyrapool.methods.pretrained.settings import PRESETS, PretrainedSettings

METHOD = Method(
    "A frozen backbone at several depths, class maps, pooled statistics and MKL.",
    PretrainedSettings,
    PRESETS,
    fit,
    starts_from_model=True,
    learns_good_parts=True,
    learns_unlabelled=True,
    detects=True,
    update=update,
)
