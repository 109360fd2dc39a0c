import pytest

from pyrapool import Annotation, Classifier, PyrapoolError, Region

CRACK, PIT = Region(10, 10, 40, 13), Region(60, 30, 66, 36)
BOTH = [Annotation("crack", CRACK), Annotation("pit", PIT)]
QUICK = {"detect": True, "detection_views": 0, "detection_steps": 1, "bank_size": 64, "threads": 1}


def test_groups_follow_their_images_and_a_class_that_is_never_alone_is_validated(tiny, surface):
    images = [surface(seed, crack=[CRACK], pit=[PIT]) for seed in range(4)] + [surface(4), surface(5)]
    annotations = [[Annotation("crack")], BOTH, BOTH, BOTH, [], []]
    with pytest.warns(UserWarning) as heard:
        classifier = Classifier(**tiny, **QUICK).fit(images, annotations, list("abbcde"))
    groups = classifier.held_out_.groups[classifier.held_out_.rows.argsort()]
    assert (groups == groups[0]).tolist() == [True, True, False, False, False]
    assert not [each.message for each in heard if "validated" in str(each.message)]


def test_a_good_class_with_no_image_is_refused_as_such(tiny, surface):
    with pytest.raises(PyrapoolError, match="No image is of the good class 'fine'"):
        Classifier(**tiny, **QUICK, good="fine").fit([surface(0), surface(1)], [BOTH, BOTH])
