"""Draws docs/findings.webp: what the demo's model finds on some of its new parts. Run `pyrapool demo` first.

python -m benchmarks.picture [pyrapool-demo]
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pyrapool import load, read_image
from pyrapool.inference.drawing import finding_marks, overlay

PARTS = {2: "two cracks", 4: "a pit over the limit", 3: "a pit that the rules allow", 6: "a kind never seen"}
SIDE, GAP, FOOT = 448, 12, 56
COLOURS = {"pass": "#1a7240", "fail": "#b3261e", "review": "#8a5a00"}


def main() -> None:
    demo = Path(sys.argv[1] if sys.argv[1:] else "pyrapool-demo")
    paths = [demo / "parts" / "new" / f"part-{number}.png" for number in PARTS]
    sheet = Image.new("RGB", (len(PARTS) * (SIDE + GAP) - GAP, SIDE + FOOT), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(28)
    predictions = load(demo / "model.pyra").detect(paths)
    for place, (path, words, prediction) in enumerate(zip(paths, PARTS.values(), predictions, strict=True)):
        left, size = place * (SIDE + GAP), read_image(path).shape[::-1]
        sheet.paste(Image.open(path).resize((SIDE, SIDE), Image.Resampling.BICUBIC), (left, 0))
        layer = overlay(finding_marks(prediction.findings), size, (SIDE, SIDE), 1 / 18)
        sheet.paste(layer, (left, 0), layer)
        pen.rounded_rectangle((left, SIDE + 8, left + 88, SIDE + 48), 6, COLOURS[prediction.verdict])
        pen.text((left + 44, SIDE + 28), prediction.verdict, "white", font, "mm")
        pen.text((left + 100, SIDE + 28), words, "#1d2733", font, "lm")
    sheet.save(Path(__file__).parents[1] / "docs" / "findings.webp", quality=60)


if __name__ == "__main__":
    main()
