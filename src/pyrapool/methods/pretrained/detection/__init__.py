"""The detection branch of the default method: boxes or masks, from frozen tokens and learned pixel features.

    tokens -> 48 channels --+-> three dilated convolutions -+-> a confidence for each class
    pixels -> learned stem -+                               +-> a box, or
                   +----------------------------------------+-> a mask, pixel by pixel

Training goes through `scale`, `windows`, `batches`, `head`, `losses` and `training`, which `fitting` joins.
Prediction is `locator`, and then `decoding`.

What it learns from:

- Masks, if most objects have a polygon or a mask; and otherwise boxes.
- An image with the good label, an empty annotation, or only boxes of the good class is background.
- An image with a defect's label but no place is left out, and named.
- An object that is flagged as difficult, or a crowd, counts neither for nor against.

With good parts, the memory bank keeps full resolution, for the defect that nobody has seen. The detector
shares its tokens, unless it can work at half the scale or less.

The saved detector is the mean of the heads that were each validated alone, so the held-out figures are those
of weaker models. A head sees 15 tokens across: where objects differ more than tenfold in size, the boxes of
the largest are rough. With masks, a peak under which no pixel is marked gives a label but no finding.
"""
