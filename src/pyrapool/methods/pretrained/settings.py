"""The settings of the default method."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from pyrapool.core.settings import Listed, OrNone, Settings

# The pooled vectors. The middle depths are all taps but the last. In the last, a token weighs more the more
# it resembles the class token, which lifts an object from its background.
Kernel = Literal[
    "class",  # The last class token.
    "middle_mean",
    "last_mean",
    "middle_moments",  # The square root of the covariance of the tokens' first principal components.
    "last_moments",
    "rarest",  # The mean of the tokens that differ most from their tile.
    "pyramid",  # The mean of each cell of a grid. No other says where things are.
    "brightness",
    "surroundings",  # A region's mean token, with its context.
    "size",
]
# Prior kernel weights; MKL shrinks toward them.
PRIOR = dict(zip(get_args(Kernel), (2, 1, 0.5, 1.5, 2.5, 0.7, 0.3, 0.3, 1, 0.3), strict=True))
# Leaving any of the others out cost nothing on any development split.
DEFAULT_KERNELS: tuple[Kernel, ...] = (
    "class",
    "middle_mean",
    "middle_moments",
    "last_moments",
    "rarest",
    "brightness",
    "size",
)
# These say nothing unless samples are regions of larger images.
REGION_KERNELS = ("surroundings", "size")

Depths = Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1), Listed]
# More than the largest image has, with the default backbone.
MAX_TOKENS = 2_000_000
Tokens = Annotated[int, Field(ge=16, le=MAX_TOKENS)]


class PretrainedSettings(Settings):
    backbone: str = Field(
        "facebook/dinov2-small", min_length=1, description="A model on the Hugging Face hub, or a folder."
    )
    depths: Annotated[Depths | None, OrNone] = Field(
        None, description="The blocks or stages that are tapped, from 1. By default, three."
    )
    tokens: Tokens = Field(196, description="A smaller image is enlarged to this many tokens.")
    max_tokens: Annotated[Tokens | None, OrNone] = Field(
        None, description="A larger image is shrunk to this many. By default, chosen by cross-validation."
    )
    preferred_tokens: Annotated[Tokens | None, OrNone] = Field(
        None, description="Shrink to this many, unless good parts or cross-validation call for more."
    )
    light_tiles: bool = Field(
        False, description="Read large images in small tiles without overlap, and with fewer blocks."
    )
    smallest_defect: Annotated[Annotated[float, Field(gt=0)] | None, OrNone] = Field(
        None, description="Its width in pixels. Images are shrunk as far as that allows, to save time."
    )
    view_tokens: Annotated[Tokens | None, OrNone] = Field(
        None, description="Of an inspector's view of the whole part. By default 576, or 1,024 of a surface."
    )
    close_ups: Annotated[int, Field(ge=0, le=256)] = Field(
        6, description="The windows of a larger part that an inspector reads at full resolution."
    )
    context: bool = Field(True, description="Read a region with its surroundings.")
    views: bool = Field(
        True, description="With few images, also train on mirrored, rescaled and turned copies."
    )
    any_angle: bool = Field(False, description="Parts may lie at any angle: always train on turned copies.")
    prediction_views: bool = Field(False, description="Also average each prediction over the extra views.")
    kernels: Annotated[tuple[Kernel, ...], Field(min_length=1), Listed] = Field(
        DEFAULT_KERNELS, description="The pooled vectors."
    )
    grid: Annotated[int, Field(ge=2, le=4, multiple_of=2)] = Field(
        2, description="Cells a side in the kernel pyramid: 2 or 4."
    )
    supervised: bool = Field(True, description="Learn class maps, for up to 40 classes.")
    mkl: bool = Field(True, description="Learn the weights of the parts. Otherwise they keep their prior.")
    fine_tune: Annotated[bool | None, OrNone] = Field(
        None, description="Train the backbone too. By default, where held-out images show that it pays."
    )
    fine_tune_steps: Annotated[int, Field(ge=1, le=10**6)] = Field(
        80, description="The steps of each of a classifier's three runs of fine-tuning."
    )
    fine_tune_tokens: Annotated[int, Field(ge=16, le=1024)] = Field(
        64, description="A classifier's fine-tuned backbone reads a square of about this many tokens."
    )
    detection_views: Annotated[int, Field(ge=0, le=10**5)] = Field(
        200, description="With --detect, the flipped and rescaled windows that are added to the images."
    )
    detection_steps: Annotated[Annotated[int, Field(ge=1, le=10**6)] | None, OrNone] = Field(
        None,
        description="With --detect, the steps of each head. By default 500, or more for many images.",
    )
    bank_size: Annotated[int, Field(ge=16, le=2**16)] = Field(
        10_240, description="The most tokens in a memory bank. A fifth as many tell a foreign image."
    )
    bfloat16: bool = Field(False, description="Compute in bfloat16 on a CPU that has it natively.")
    int8: Annotated[bool | None, OrNone] = Field(
        None, description="Run a DINOv2 in 8-bit integers. By default, unless bfloat16 or a GPU is used."
    )


# `fast` saves tokens rather than blocks: small flaws showed far worse at any tap before the eighth.
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "tokens": 64,
        "preferred_tokens": 64,
        "light_tiles": True,
        "view_tokens": 256,
        "close_ups": 4,
        "bank_size": 5120,
        "fine_tune": False,
        "bfloat16": True,
        "int8": True,
    },
    "accurate": {"backbone": "facebook/dinov2-base", "prediction_views": True, "bfloat16": True},
}
