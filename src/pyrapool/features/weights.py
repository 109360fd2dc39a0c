"""A backbone's files, from a folder or the Hugging Face hub. Only JSON and safetensors are ever read."""

import json
import re
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pyrapool.core.errors import Notice, WeightsError, first_line
from pyrapool.features.backbone import Backbone, plain_config

CONFIG, WEIGHTS, SHARDS = "config.json", "model.safetensors", "model-*-of-*.safetensors"
# A two-tower model's processor may be saved whole, with the image processor's settings inside it.
PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
# The commits of hub models that the defaults and the benchmarks rest on.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
# The prefix of the vision tower's weights in a two-tower checkpoint.
VISION_TOWER = "vision_model."

# The mean and standard deviation of each colour, for pixels from 0 to 1.
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
# What the original checkpoints of an architecture were trained with, for a folder that does not say.
PUBLISHED_NORMALISATION: dict[str, Normalisation] = {
    **dict.fromkeys(("convnext", "dinov2", "dinov2_with_registers", "resnet", "swin", "vit_mae"), _IMAGENET),
    **dict.fromkeys(("siglip_vision_model", "vit"), _HALVES),
    "clip_vision_model": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}


def fetch_backbone(name: str) -> Backbone:
    """Reads a checkpoint as `transformers` saves it. Of a two-tower model, it takes the vision tower.

    Args:
        name: a folder or, failing that, a model on the hub, which is downloaded once.

    Raises:
        WeightsError: a file is missing or damaged, or cannot be downloaded.
    """
    folder = Path(name).expanduser()
    on_hub = not folder.is_dir()
    # A model file keeps the name, and must hold no path.
    name, folder = (name, _download(name)) if on_hub else (folder.resolve().name, folder)
    try:
        if missing := [file for file in _missing_files(folder) if on_hub or file != PREPROCESSOR]:
            raise WeightsError(
                f"Backbone '{name}' lacks {', '.join(missing)}. Give a folder or hub model that is complete."
                + " Weights in other formats are not read, since they can run code." * (WEIGHTS in missing)
            )
        config = plain_config(_read_json(folder / CONFIG))
        tensors = {key: t for file in _weight_files(folder) for key, t in load_file(folder / file).items()}
        if "vision_config" in config:
            config = _vision_config(name, config)
            tensors = {key: tensor for key, tensor in tensors.items() if key.startswith(VISION_TOWER)}
        mean, deviation = _stated_normalisation(folder) or _published_normalisation(name, config)
    except WeightsError:
        raise
    except (ValueError, TypeError, ZeroDivisionError, SafetensorError) as error:
        raise WeightsError(f"{folder}: a file is damaged or cut short ({error}). Copy it again.") from None
    weights = {key: _compact(tensor) for key, tensor in tensors.items()}
    return Backbone(name, json.dumps(config, sort_keys=True), weights, mean, deviation)


def _compact(tensor: Tensor) -> np.ndarray:
    """Half precision halves the model file. Vectors and indices keep theirs, since they can overflow it."""
    return (tensor.half() if tensor.ndim > 1 and tensor.is_floating_point() else tensor.float()).numpy()


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text("utf-8-sig"))) if path.is_file() else {}


def _weight_files(folder: Path) -> list[str]:
    """Names the files that should hold the weights. The name of any one shard says how many there are."""
    if not (folder / WEIGHTS).is_file():
        for shard in sorted(folder.glob(SHARDS)):
            if total := re.fullmatch(r"model-\d{5}-of-(\d{5})", shard.stem):
                return [f"model-{n:05}-of-{total[1]}.safetensors" for n in range(1, int(total[1]) + 1)]
    return [WEIGHTS]


def _missing_files(folder: Path) -> list[str]:
    missing = [name for name in (CONFIG, *_weight_files(folder)) if not (folder / name).is_file()]
    return missing if _image_processor(folder) else [*missing, PREPROCESSOR]


def _image_processor(folder: Path) -> dict[str, Any]:
    return dict(_read_json(folder / PROCESSOR).get("image_processor") or _read_json(folder / PREPROCESSOR))


def _stated_normalisation(folder: Path) -> Normalisation | None:
    stated = _image_processor(folder)
    if stated.get("do_normalize") is False:
        stated |= {"image_mean": 0, "image_std": 1}
    if stated.get("image_mean") is None or stated.get("image_std") is None:
        return None
    # The processor computes (factor x byte - mean) / deviation, and a pixel here is byte / 255.
    factor = 1 if stated.get("do_rescale") is False else stated.get("rescale_factor", 1 / 255)
    scale = round(255 * factor, 6)
    mean, deviation = (np.broadcast_to(stated[key], 3).tolist() for key in ("image_mean", "image_std"))
    return tuple(value / scale for value in mean), tuple(value / scale for value in deviation)


def _published_normalisation(name: str, config: dict[str, Any]) -> Normalisation:
    kind, remedy = config.get("model_type"), f"Add its {PREPROCESSOR}, with image_mean and image_std."
    if kind not in PUBLISHED_NORMALISATION:
        raise WeightsError(f"Backbone '{name}' does not say how its pixels are normalised. {remedy}")
    mean, deviation = PUBLISHED_NORMALISATION[kind]
    warn(
        f"Backbone '{name}' does not say how its pixels are normalised, so it gets the mean {mean} and "
        f"deviation {deviation} of the original '{kind}'. {remedy}",
        Notice,
        stacklevel=1,
    )
    return mean, deviation


def _vision_config(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """Gives the vision tower's configuration, with the defaults that a published one leaves out."""
    import transformers

    try:
        return plain_config(transformers.AutoConfig.for_model(**config).vision_config.to_dict())
    except Exception as error:  # Each architecture fails in its own way.
        raise WeightsError(
            f"Backbone '{name}' has a vision tower that cannot be used ({first_line(error)}). Give another."
        ) from error


def _download(name: str) -> Path:
    """Gives the model's folder in the hub's cache. The network is used only if that lacks a file."""
    import huggingface_hub as hub

    revision, missing = REVISIONS.get(name), []
    try:
        earlier = hub.try_to_load_from_cache(name, CONFIG, revision=revision)
        if isinstance(earlier, str) and not (missing := _missing_files(Path(earlier).parent)):
            return Path(earlier).parent
        wanted = [CONFIG, PREPROCESSOR, PROCESSOR, WEIGHTS, SHARDS]
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # The hub client passes on the errors of every layer beneath it.
        state = f"lacks {', '.join(missing)} in the hub's cache" if missing else "is not a folder"
        raise WeightsError(
            f"Backbone '{name}' {state}, and cannot be downloaded ({first_line(error)}). Do one of these:\n"
            f"  Copy {CONFIG}, {PREPROCESSOR} and {WEIGHTS} from https://huggingface.co/{name} "
            "into a folder, and add `--set backbone=FOLDER`.\n"
            "  Add `--start-from MODEL`, where MODEL is any earlier model of this method.\n"
            "  Choose any other method, such as `--method mlcw`. None of them needs weights."
        ) from None
