"""One 15-pixel flaw anywhere in a textured image of 1,000 x 1,500, with 20 training images a class.

python -m benchmarks.flaw
"""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.harness import (
    SCRATCH,
    Store,
    parser,
    print_table,
    read,
    score,
    settings_key,
    summary,
)
from benchmarks.timing import peak_gigabytes
from pyrapool import Classifier
from pyrapool.data import Dataset

HEIGHT, WIDTH, FLAW = 1000, 1500, 15


def image(random: np.random.Generator, flawed: bool) -> Image.Image:
    """Brushed metal with stains and uneven light. The flaw is a pit, no darker than the stains."""

    def noise(blur: tuple[float, float], coarse: int = 1) -> np.ndarray:
        field = gaussian_filter(
            random.normal(size=(HEIGHT // coarse, WIDTH // coarse)).astype(np.float32), blur
        )
        return np.asarray(Image.fromarray(field / field.std()).resize((WIDTH, HEIGHT)))

    pixels = (
        random.uniform(110, 150) + 12 * noise((0.8, 3)) + 10 * noise((1.5, 1.5), 4) + 10 * noise((2, 2), 50)
    )
    if flawed:
        top, left = (random.integers(0, side - FLAW) for side in (HEIGHT, WIDTH))
        radius = np.hypot(*(np.mgrid[:FLAW, :FLAW] - FLAW // 2))
        pixels[top : top + FLAW, left : left + FLAW] -= 50 * (FLAW / 2 - radius).clip(0, 1)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generate(folder: Path, seed: int, per_class: int) -> Dataset:
    for index in range(2 * per_class):
        path = folder / ("flawed" if index % 2 else "sound") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            image(np.random.default_rng([seed, index]), bool(index % 2)).save(path, compress_level=1)
    return read(folder)


def main() -> None:
    store = Store("flaw", parser(__doc__).parse_args().results)
    data = [generate(SCRATCH / "flaw" / part, seed, 20) for seed, part in enumerate(("train", "test"))]
    rows = []
    variants = {"default": {}, "`--preset fast`": {"preset": "fast"}, "max_tokens=256": {"max_tokens": 256}}
    for name, changes in variants.items():
        settings = settings_key("pretrained", **changes)
        result = store.get(
            settings, lambda s=settings: score(Classifier(**s), *data) | {"peak": peak_gigabytes()}
        )
        rows.append([name, summary([result]), result["learned"]["tokens"], result["peak"]])

    # Imported last, so that it adds nothing to the peak.
    from benchmarks.peers import DINOV2, probe

    peer = store.get({"peer": "dinov2-squash"}, partial(DINOV2, *data), partial(probe, "dinov2-squash"))
    rows.append(["dinov2-squash", summary([peer]), 256, ""])
    print_table(["method", "accuracy", "tokens", "peak memory so far, GB"], rows)


if __name__ == "__main__":
    main()
