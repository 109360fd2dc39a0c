import numpy as np
import pytest

from pyrapool import Annotation, Classifier, Region, Sample, load
from pyrapool.core.detection import Detection, GroundTruth, boxes_of
from pyrapool.core.errors import SettingsError
from pyrapool.core.run import Run
from pyrapool.data.objects import ground_truth
from pyrapool.deploy.export import export_model, open_session
from pyrapool.features.tiling import Tiling
from pyrapool.methods.pretrained.detection.decoding import decode_boxes, decode_masks
from pyrapool.methods.pretrained.detection.scale import detection_tiling
from pyrapool.validation.detection_metrics import detection_figures

QUICK = {"detect": True, "detection_views": 24, "detection_steps": 60, "threads": 1}


def marked(count, seed, masks, good=0, size=(48, 56)):
    """Makes noisy images with a bright spot and a dark bar, then `good` ones without; and annotations."""
    random, images, annotations = np.random.default_rng(seed), [], []
    y, x = np.mgrid[: size[0], : size[1]]
    for number in range(count + good):
        images.append(random.normal(0.5, 0.03, size).astype(np.float32))
        (left, right), (top, low) = random.integers(8, size[1] - 8, 2), random.integers(7, 15, 2)
        spot = np.hypot(x - left, y - top) < 5
        bar = (abs(x - right) < 8) & (abs(y - size[0] + low) < 3)
        annotations.append([])
        for label, mask, shade in [("spot", spot, 0.9), ("bar", bar, 0.1)] * (number < count):
            images[-1][mask] = shade
            box = Region(x[mask].min(), y[mask].min(), x[mask].max() + 1, y[mask].max() + 1)
            annotations[-1].append(Annotation(label, shape=mask) if masks else Annotation(label, box))
    return images, annotations


def figures_of(classifier, images, annotations):
    model = classifier.model_
    found = [model.predictor.infer(Sample(image), Run(threads=1)).detections for image in images]
    truths = [
        ground_truth(Sample(image, objects=objects), model.classes, image.shape[::-1])
        for image, objects in zip(images, annotations, strict=True)
    ]
    return detection_figures(found, truths, len(model.classes), model.detection.min_confidence)


@pytest.fixture(scope="module")
def boxes(tiny):
    return Classifier(**tiny, **QUICK).fit(*marked(8, 0, masks=False))


@pytest.fixture(scope="module")
def masks(tiny):
    with pytest.warns(UserWarning):
        return Classifier(**tiny, **QUICK).fit(*marked(8, 0, masks=True, good=4))


def test_boxes_are_found_in_new_images_and_an_empty_image_has_no_label(boxes):
    images, annotations = marked(4, 1, masks=False, good=2)
    figures = figures_of(boxes, images, annotations)
    assert figures.map50 > 0.9 and figures.recall > 0.8 and figures.good_with_findings == 0
    assert [each.labels for each in boxes.classify(images[3:5])] == [("bar", "spot"), ()]
    assert not boxes.model_.detection.has_masks and boxes.model_.detection.figures.objects == 16


def test_masks_are_found_to_the_pixel_and_good_images_fill_the_memory_bank(masks):
    images, annotations = marked(4, 1, masks=True, good=2)
    figures = figures_of(masks, images, annotations)
    assert figures.mask_iou > 0.8 and figures.map50 > 0.9 and figures.good_with_findings == 0
    flawed, good = masks.classify(images[3:5])
    assert flawed.labels[0] in ("bar", "spot") and flawed.verdict == "fail" and good.labels == ("good",)


def test_a_saved_detector_finds_the_same_and_refuses_an_update(masks, tmp_path):
    masks.save(tmp_path / "model")
    copy, data = load(tmp_path / "model"), marked(2, 2, masks=True)
    assert vars(figures_of(copy, *data)) == vars(figures_of(masks, *data)) and copy.get_params()["detect"]
    with pytest.raises(SettingsError, match="train --detect"):
        copy.update(*data)


@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_the_last_step_on_the_exported_maps_gives_the_same_objects(kind, request, tmp_path):
    model, run = request.getfixturevalue(kind).model_, Run(threads=1)
    export_model(model, tmp_path / "model.onnx", run)
    image, region = np.hstack(marked(6, 3, masks=False)[0]), Region(4, 0, 332, 48)
    inputs = {"image": np.dstack([image] * 3), "region": np.array(region)}
    *_, confidences, shapes = open_session((tmp_path / "model.onnx").read_bytes(), 1).run(None, inputs)
    locator, least = model.predictor.locator, model.detection.min_confidence
    if kind == "masks":
        found, corner = decode_masks(confidences, shapes > 0, least), (4, 0, 4, 0)
    else:
        found, corner = decode_boxes(confidences, shapes, locator.floor, locator.max_iou), 0
    found, expected = (
        sorted((each for each in some if each.confidence >= least), key=lambda each: (each.label, each.box))
        for some in (found, model.predictor.infer(Sample(image, region), run).detections)
    )
    assert len(found) >= 10 and [each.label for each in found] == [each.label for each in expected]
    assert np.allclose(boxes_of(found) + corner, boxes_of(expected), atol=0.1)


def test_large_objects_are_shrunk_but_a_long_thin_one_is_not():
    def magnification(mask):
        truth = GroundTruth((Detection(0, 1, (0, 0, 300, 300), mask),))
        return detection_tiling(Tiling(14, 196, 10**6), [truth]).magnification

    assert magnification(None) == magnification(np.ones((300, 300), bool)) == 0.25
    assert magnification(abs(np.subtract(*np.mgrid[:300, :300])) < 2) == 1
