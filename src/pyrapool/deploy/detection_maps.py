"""The detection branch in ONNX, up to its maps. The last step, from maps to objects, is the caller's."""

import torch
from torch import Tensor
from torch.export import Dim

from pyrapool.deploy.graph import TracedGraph
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.pretrained.detection.head import token_boxes
from pyrapool.methods.pretrained.detection.locator import Locator


def add_detection_maps(
    graph: TracedGraph,
    locator: Locator,
    encoder: TokenEncoder,
    image: str,
    region: str,
    embedded: str,
    grid: str,
) -> tuple[str, dict[str, str]]:
    """Adds the heads, on the `embedded` tokens of a region, whose rows and columns are `grid`.

    Returns:
        The class scores, and the maps by the names of their outputs.
    """

    def headed(tokens: Tensor, pixels: Tensor, region: Tensor, grid: Tensor) -> tuple[Tensor, ...]:
        scores, shapes = locator.maps(tokens.permute(2, 0, 1)[None], encoder.scaled(pixels), patch)
        if not locator.has_masks:
            corner, sides, count = (
                p.repeat(2)[:, None, None] for p in (region[:2], region[2:] - region[:2], grid.flip(0))
            )
            shapes = corner + (token_boxes(shapes)[0] / count).clamp(0, 1) * sides
        confidences = torch.einsum("kc,khw->chw", locator.placement, scores[0].sigmoid())
        return locator.class_scores(scores[0]), confidences, shapes

    patch = encoder.tiling.patch
    start, stop = (graph.op("Gather", region, graph.constant(corner)) for corner in ([1, 0], [3, 2]))
    pixels = graph.resize(graph.cut(image, start, stop), graph.op("Mul", grid, graph.constant(patch)))
    examples = [torch.zeros(19, 23, len(locator.offset)), torch.zeros(1, 3, 19 * patch, 23 * patch)]
    examples += [torch.tensor([0, 0, 230, 190]), torch.tensor([19, 23])]
    free = {0: Dim.AUTO, 1: Dim.AUTO}, {2: Dim.AUTO, 3: Dim.AUTO}
    scores, confidences, shapes = graph.call(
        headed, [embedded, pixels, region, grid], examples, [locator], *free
    )
    if not locator.has_masks:
        return scores, {"confidence_map": confidences, "box_map": shapes}
    logits = graph.resize_planes(
        graph.op("Squeeze", shapes, [0, 1]), graph.op("Sub", stop, start), cubic=False
    )
    return scores, {"confidence_map": confidences, "mask_map": logits}
