"""The part as the model sees it: where it finds it in an image, and where the zones then lie."""

import cv2
import numpy as np
import torch
from PIL import Image

from pyrapool.core.sample import Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.inference.drawing import png
from pyrapool.inference.model import Model
from pyrapool.methods.pretrained.inspection.geometry import lattice, upright
from pyrapool.methods.pretrained.inspection.product import Product
from pyrapool.methods.pretrained.inspection.sighting import sights
from pyrapool.methods.pretrained.predictor import Pretrained

SIDE, STROKE = 400, 3
UNINSPECTED, OUTLINE, ZONE = (16, 24, 34, 130), (48, 224, 112, 255), (48, 180, 255, 255)


def products(model: Model) -> tuple[Product, ...]:
    """Gives the products that a model inspects, if any."""
    inspector = model.predictor.inspector if isinstance(model.predictor, Pretrained) else None
    return inspector.products if inspector else ()


def outline_layer(model: Model, sample: Sample) -> bytes:
    """Gives a transparent PNG that outlines each part and its zones, and darkens what is not inspected."""
    pixels, region = load_sample(model.view(sample))
    scale = SIDE / max(region.width, region.height)
    rows, columns = max(1, round(region.height * scale)), max(1, round(region.width * scale))
    layer, inspected, zones = np.zeros((rows, columns, 4), np.uint8), np.zeros((rows, columns), bool), []
    if not isinstance(model.predictor, Pretrained) or (inspector := model.predictor.inspector) is None:
        return png(Image.fromarray(layer))
    product = inspector.products[inspector.product_of(pixels, region)]
    registration, points = product.registration, lattice(rows, columns) / scale + torch.tensor(region[2:]) / 2
    with one_torch_thread():
        for sight in sights(registration, pixels, region):
            own = upright(sight.placement.pose, points) if registration.finder else points
            covered = registration.covers(own)
            covered &= ~registration.zones.hides(own) if registration.zones else True
            inspected |= covered.view(rows, columns).numpy()
            zones += [corners * scale for _, corners in product.zones_of(sight.placement, region)]
    layer[~inspected] = UNINSPECTED
    contours, _ = cv2.findContours(inspected.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.polylines(layer, contours, True, OUTLINE, STROKE)
    cv2.polylines(layer, [corners.round().astype(np.int32) for corners in zones], True, ZONE, STROKE)
    return png(Image.fromarray(layer))
