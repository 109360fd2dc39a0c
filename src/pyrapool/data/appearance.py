"""Three numbers that follow an image's lighting, focus and pose, whatever the model makes of it."""

import numpy as np

# About this many pixels are measured, on a regular grid.
SAMPLED_PIXELS = 2**16
APPEARANCE = ("brightness", "sharpness", "direction")


def appearance(pixels: np.ndarray) -> np.ndarray:
    """Measures H x W or H x W x 3 pixels. Model files hold the results, so the formulas may not change.

    With dx and dy the differences between neighbouring grey levels, at full resolution:

        brightness = the mean level
        sharpness  = sqrt(mean(dx^2 + dy^2)) / the levels' standard deviation
        direction  = mean(dx^2) / mean(dx^2 + dy^2), which a quarter turn takes to 1 - direction

    Returns:
        float32, in the order of `APPEARANCE`. An image without detail has sharpness 0 and direction 1/2.
    """
    height, width = pixels.shape[:2]
    # An odd step meets every phase of a colour filter's mosaic and of JPEG's blocks.
    step = int((height * width / SAMPLED_PIXELS) ** 0.5) | 1

    def grey(down: int, across: int) -> np.ndarray:
        down, across = min(down, height - 1), min(across, width - 1)
        part = pixels[down : max(height - 1, 1) + down : step, across : max(width - 1, 1) + across : step]
        # Plane by plane, which is several times as quick as a mean along so short an axis.
        planes = np.atleast_3d(part).transpose(2, 0, 1)
        return planes.astype(np.float64, order="C").mean(axis=0)

    levels = grey(0, 0)
    across, down = (np.mean((neighbours - levels) ** 2) for neighbours in (grey(0, 1), grey(1, 0)))
    energy, variance = across + down, levels.var()
    sharpness = (energy / variance) ** 0.5 if variance else 0
    return np.array([levels.mean(), sharpness, across / energy if energy else 0.5], np.float32)
