import numpy as np
import pytest
import torch

from pyrapool import Annotation, Classifier, Region, Sample, load
from pyrapool.core.boxes import box_iou
from pyrapool.core.detection import Detection, GroundTruth, boxes_of
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Run
from pyrapool.data.objects import ground_truth
from pyrapool.deploy.export import export_model, open_session
from pyrapool.features.tiling import Tiling
from pyrapool.methods.pretrained.detection.decoding import decode_boxes, decode_masks
from pyrapool.methods.pretrained.detection.head import HeadMaps, token_boxes, weigh_by_agreement
from pyrapool.methods.pretrained.detection.scale import detection_tiling
from pyrapool.validation.detection import choose_min_confidence, validate_detections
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


@pytest.fixture(scope="module", autouse=True)
def two_heads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyrapool.methods.pretrained.detection.fitting.HEADS", 2)
        yield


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
    assert boxes.estimate_ == boxes.model_.describe()["estimate"] == boxes.model_.detection.figures.map50


def test_masks_are_found_to_the_pixel_and_good_images_fill_the_memory_bank(masks):
    images, annotations = marked(4, 1, masks=True, good=2)
    figures = figures_of(masks, images, annotations)
    assert figures.mask_iou > 0.8 and figures.map50 > 0.9 and figures.good_with_findings == 0
    flawed, good = masks.classify(images[3:5])
    assert (
        flawed.labels[0] in ("bar", "spot")
        and flawed.verdict == "fail"
        and not any(each.label in ("bar", "spot") for each in good.findings)
    )


def test_a_saved_detector_finds_the_same_and_refuses_an_update(masks, tmp_path):
    masks.save(tmp_path / "model")
    copy, data = load(tmp_path / "model"), marked(2, 2, masks=True)
    assert vars(figures_of(copy, *data)) == vars(figures_of(masks, *data)) and copy.get_params()["detect"]
    with pytest.raises(SettingsError, match="cannot be updated"):
        copy.update(*data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_the_last_step_on_the_exported_maps_gives_the_same_objects(kind, request, tmp_path):
    model, run = request.getfixturevalue(kind).model_, Run(threads=1)
    export_model(model, tmp_path / "model.onnx", run, verdict=False, region=True)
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


@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_blocks_of_the_map_give_what_the_whole_map_does(kind, request, monkeypatch):
    predictor = request.getfixturevalue(kind).model_.predictor
    image = np.tile(np.hstack(marked(2, 4, masks=False)[0]), (2, 1))
    image[46:51, 4:108] = 0.1
    whole = predictor.infer(Sample(image), Run(threads=1)).detections
    monkeypatch.setattr("pyrapool.methods.pretrained.detection.locator.BLOCK_SIDE", 9)
    blocks = predictor.infer(Sample(image), Run(threads=1)).detections
    assert np.allclose(boxes_of(blocks), boxes_of(whole), atol=0.01) and len(whole) > 8
    assert kind == "boxes" or np.ptp(boxes_of(blocks)[:, ::2], axis=1).max() > 72  # Over two blocks.


def test_large_objects_are_read_apart_from_the_memory_bank_and_a_black_mask_is_left_out(tiny):
    images = list(np.random.default_rng(0).random((7, 70, 70)))
    annotations = [[Annotation("stain", Region(0, 0, 60, 60))]] * 3 + [[]] * 3
    annotations.append([Annotation("stain", shape=np.zeros((70, 70)))])
    with pytest.warns(UserWarning) as heard:
        quick = tiny | QUICK | {"detection_steps": 1, "fine_tune": True}
        model = Classifier(**quick).fit(images, annotations, range(7)).model_
    assert any("`fine_tune=True` changes nothing" in str(each.message) for each in heard)
    assert (
        any("masks are black" in str(each.message) for each in heard) and model.detection.figures.images == 6
    )
    assert (
        model.predictor.encoder.tiling.magnification == 1 > 2 * model.predictor.locator.tiling.magnification
    )
    assert model.predict(Sample(images[0]), Run(threads=1)).verdict


@pytest.mark.parametrize("labels", [None, ["a", "b"], [[], []], [[Annotation(1, Region(0, 0, 4, 4))], []]])
def test_labels_without_places_are_refused(labels):
    with pytest.raises(DataError, match=r"Annotation|No box"):
        Classifier(detect=True).fit([np.zeros((9, 9))] * 2, labels)


def test_the_minimum_confidence_keeps_findings_off_good_images():
    box = (0, 0, 9, 9)
    found = [[Detection(0, confidence, box)] for confidence in (0.3, 0.31, 0.7, 0.8, 0.9, 0.4)]
    truths = [GroundTruth((Detection(0, 1, box),))] * 5
    assert choose_min_confidence(found[:5], truths) < 0.3
    assert 0.4 < choose_min_confidence(found, [*truths, GroundTruth()]) < 0.7


def test_neither_two_odd_good_images_nor_misnamed_masks_push_the_minimum_confidence_up():
    def least(found, truths):
        return validate_detections(found, truths, np.arange(len(found)) % 4, 2, True)[0].min_confidence

    def found(label, *confidences):
        return [[Detection(label, each, (0, 0, 9, 9), np.ones((9, 9), bool))] for each in confidences]

    defects = [GroundTruth(tuple(found(0, 1)[0]))] * 10
    sure, good = found(0, *[0.97] * 7), found(0, 0.93, 0.93, *[0.3] * 23)
    assert 0.3 < least(sure + found(0, 0.8, 0.8, 0.8) + good, defects + [GroundTruth()] * 25) < 0.8
    assert least(sure + found(1, 0.4, 0.4, 0.4), defects) < 0.4


def test_soft_suppression_keeps_what_the_plain_loop_over_all_boxes_does():
    random = np.random.default_rng(0)
    confidences, corners = random.random(120), random.uniform(0, 60, (120, 2))
    boxes = np.hstack([corners, corners + random.uniform(12, 24, (120, 2))])
    expected, left = [], confidences.copy()
    while left.max() >= 0.05:
        expected.append(left.max())
        overlaps = box_iou(boxes[left.argmax()], boxes)
        left *= np.exp(-(overlaps**2) / 0.2) * (overlaps <= 0.6)
    found = decode_boxes(confidences.reshape(1, 10, 12), boxes.T.reshape(4, 10, 12), 0.05, 0.6)
    assert [each.confidence for each in found] == pytest.approx(expected)
    assert len(set(expected) - set(confidences)) > 10


def test_a_box_loses_confidence_as_its_neighbours_disagree():
    random = torch.Generator().manual_seed(0)
    maps = HeadMaps(torch.randn(1, 2, 4, 5, generator=random), torch.randn(1, 4, 4, 5, generator=random) / 2)
    confidences, boxes = maps.scores[0].sigmoid().numpy(), token_boxes(maps.shapes)[0].movedim(0, 2).numpy()
    weighed = weigh_by_agreement(maps).scores[0].sigmoid()
    for label, row, column in np.ndindex(confidences.shape):
        near = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
        agreement = np.average(box_iou(boxes[row, column], boxes[near]), weights=confidences[label][near])
        expected = confidences[label, row, column] * agreement**2
        assert float(weighed[label, row, column]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_the_confidences_rest_on_the_pixels_too(kind, request):
    predictor = request.getfixturevalue(kind).model_.predictor
    patch, locator = predictor.encoder.tiling.patch, predictor.locator
    pixels = torch.full((1, 1, 8 * patch, 8 * patch), 0.5)
    tokens, spotted = torch.zeros(1, len(locator.offset), 8, 8), pixels.clone()
    spotted[..., 3 * patch : 5 * patch, 3 * patch : 5 * patch] = 0.9
    plain, marked = (locator.maps(tokens, each, patch).scores[0, 1, 3:5, 3:5] for each in (pixels, spotted))
    assert marked.max() > plain.max() + 0.5


def test_a_speck_beside_an_object_is_dropped_and_a_lone_one_is_not():
    mask, confidences = np.zeros((42, 140), bool), np.full((1, 3, 10), 0.6)
    mask[20:23, 5:40] = mask[26, 20] = mask[18, 43:45] = mask[20, 120] = True
    confidences[0, 1, 3] = 0.9
    found = {each.box: each.confidence for each in decode_masks(confidences, mask, 0.05)}
    assert found == {(5, 20, 40, 23): 0.9, (120, 20, 121, 21): 0.6}


def test_the_pieces_of_a_crack_do_not_raise_the_minimum_confidence():
    def piece(confidence, left, right):
        return Detection(0, confidence, (left, 0, right, 3), np.ones((3, right - left), bool))

    found = [[piece(0.95, 0, 50), piece(0.7, 60, 70), piece(0.7, 80, 90)]]
    assert choose_min_confidence(found, [GroundTruth((piece(1, 0, 100),))]) < 0.7


def test_a_held_out_defect_counts_as_found_only_with_a_finding(tiny, monkeypatch):
    monkeypatch.setattr("pyrapool.methods.pretrained.detection.locator.decode_masks", lambda *_: [])
    monkeypatch.setattr("pyrapool.methods.pretrained.detection.training.PRIOR_SCORE", 4.0)
    quick = QUICK | {"detection_views": 0, "detection_steps": 1, "bank_size": 64}
    with pytest.warns(UserWarning):
        model = Classifier(**tiny, **quick).fit(*marked(3, 0, masks=True, good=2)).model_
    assert [each.objects for each in model.inspection.evidence(model.classes)] == [()] * 5
