"""The detection branch in ONNX, up to its maps. The last step, from maps to objects, is the caller's."""

import torch
from torch import Tensor

from pyrapool.core.detection import MARGIN
from pyrapool.deploy.graph import TracedGraph, Value
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.pretrained.detection.head import token_boxes
from pyrapool.methods.pretrained.detection.locator import Locator


def add_detection_maps(
    graph: TracedGraph, locator: Locator, encoder: TokenEncoder, image: Value, region: Value, values: Value
) -> tuple[dict[str, Value], dict[str, Value]]:
    """Adds the heads, on a region's embedded tokens, which are the last channels of rows x columns `values`.

    Returns:
        The class scores and the `finding_score` of the strongest candidate; and the maps by their outputs.
    """

    def headed(tokens: Tensor, pixels: Tensor, region: Tensor, grid: Tensor) -> tuple[Tensor, ...]:
        scores, shapes = locator.maps(
            tokens[..., -len(locator.offset) :].permute(2, 0, 1)[None], encoder.scaled(pixels), patch
        )
        if not locator.has_masks:
            corner, sides, count = (
                p.repeat(2)[:, None, None] for p in (region[:2], region[2:] - region[:2], grid.flip(0))
            )
            shapes = corner + (token_boxes(shapes)[0] / count).clamp(0, 1) * sides
        confidences = torch.einsum("kc,khw->chw", locator.placement, scores[0].sigmoid())
        return locator.class_scores(scores[0]), confidences, shapes

    def strongest(confidences: Tensor, mask: Tensor) -> Tensor:
        rows, columns = (
            (2 * torch.arange(pixels) + 1) * cells // (2 * pixels)
            for pixels, cells in zip(mask.shape, confidences.shape[1:], strict=True)
        )
        under = (confidences.amax(0)[rows[:, None], columns] * (mask > 0)).max()
        return (under * (under >= locator.floor)).logit(MARGIN) - locator.threshold

    patch, grid = encoder.tiling.patch, Value(graph.size(values), values.example.shape[:2])
    crop = graph.crop(image, region)
    pixels = graph.resize(crop, graph.op("Mul", grid, patch))
    example = torch.zeros(1, 3, *(patch * grid.example).tolist())
    scores, confidences, shapes = graph.call(headed, values, Value(pixels, example, 2, 3), region, grid)
    if not locator.has_masks:
        (peak,) = graph.call(lambda each: strongest(each, each[0] + 1), confidences)
        return {"classes": scores, "strongest": peak}, {"confidence_map": confidences, "box_map": shapes}
    logits = graph.resize_planes(graph.op("Squeeze", shapes, [0, 1]), graph.size(crop), cubic=False)
    mask = Value(logits, torch.zeros(90, 120), 0, 1)
    (peak,) = graph.call(strongest, confidences, mask)
    return {"classes": scores, "strongest": peak}, {"confidence_map": confidences, "mask_map": mask}
