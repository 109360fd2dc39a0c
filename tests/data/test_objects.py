import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyrapool.core.annotation import AnnotatedImage, Annotation, Polygons, RunLengths
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region, Sample
from pyrapool.data import rasterise
from pyrapool.data.objects import detection_samples, ground_truth

BOX, BLANK = Region(2, 3, 9, 8), np.zeros((12, 16))


def image(name, *annotations, reviewed=True):
    return AnnotatedImage(BLANK, annotations, reviewed, name)


IMAGES = [
    image("both", Annotation("dent", BOX), Annotation("pit", BOX)),
    image("dent", Annotation("dent", BOX), Annotation("dent")),
    image("labelled", Annotation("OK")),
    image("empty"),
    image("unseen", reviewed=False),
    image("somewhere", Annotation("dent")),
    image("crowd", Annotation("dent", BOX, ignored=True)),
]


def test_only_an_image_that_is_known_to_be_good_is_background():
    heard = []
    samples, multilabel = detection_samples(IMAGES, heard.append)
    assert [(s.name, s.labels, len(s.objects)) for s in samples] == [
        ("both", ("pit",), 2),
        ("dent", ("dent",), 1),
        ("labelled", ("OK",), 0),
        ("empty", ("OK",), 0),
    ]
    assert not multilabel and "somewhere" in heard[0] and "crowd" in heard[0] and "unseen" in heard[1]


def test_without_a_good_class_an_image_has_all_its_classes():
    samples, multilabel = detection_samples(IMAGES, print, no_good=True)
    assert multilabel and [sample.labels for sample in samples] == [("dent", "pit"), ("dent",), ()]


def test_a_good_image_with_a_defect_is_refused():
    with pytest.raises(DataError, match=r"labelled as good.*\n.*odd"):
        detection_samples([image("odd", Annotation("good"), Annotation("dent", BOX))], print)


def test_a_mask_without_a_box_is_an_object_for_each_part():
    mask = np.eye(12, 16, dtype=bool)
    mask[5] = False
    objects = (Annotation("crack", shape=mask), Annotation("new", Region(10, -4, 30, 5)))
    truth = ground_truth(Sample(BLANK, objects=objects), ["crack"], (16, 12))
    assert [(each.label, each.box) for each in truth.objects] == [
        (0, (0, 0, 5, 5)),
        (0, (6, 6, 12, 12)),
        (None, (10, 0, 16, 5)),
    ]


@given(st.integers(0, 10**6))
def test_a_shape_drawn_in_its_box_is_that_drawn_in_the_image(seed):
    random = np.random.default_rng(seed)
    corners = np.array([[2, 3], [9, 3], [9, 8], [2, 8]]) + random.uniform(-1.5, 1.5, (4, 2))
    cut = random.integers(80, 100)
    for shape in (Polygons((corners,)), RunLengths(np.array([cut, 192 - cut]), Region(0, 0, 16, 12))):
        annotation = Annotation("dent", BOX, shape)
        (found,) = ground_truth(Sample(BLANK, objects=(annotation,)), ["dent"], (16, 12)).objects
        assert np.array_equal(found.mask, BOX.cut(rasterise(annotation, (16, 12))))
