import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import rotate

from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.errors import SettingsError
from pyrapool.core.run import Run
from pyrapool.methods.pretrained.views import ExtraView

IMAGE = np.random.default_rng(0).random((21, 30, 3), np.float32)


@given(st.booleans(), st.integers(0, 3), st.integers(0, 20), st.integers(0, 10), st.integers(1, 10))
def test_a_region_follows_mirrors_and_quarter_turns(mirrored, quarters, left, top, width):
    region = Region(left, top, left + width, top + 7)
    image, moved = ExtraView(mirrored, 90 * quarters).apply(IMAGE, region)
    assert np.array_equal(moved.cut(image), np.rot90(region.cut(IMAGE)[:, :: 1 - 2 * mirrored], quarters))


@pytest.mark.parametrize("angle", [45, 135, 300])
def test_any_other_turn_is_scipys_about_the_regions_centre(angle):
    image, region = ExtraView(False, angle).apply(IMAGE, Region(5, 5, 16, 16), margin=5)
    expected = rotate(IMAGE[:, :21], angle, reshape=False, order=1)
    assert region == Region(5, 5, 16, 16)
    assert image.shape == (21, 21, 3)
    assert region.cut(image) == pytest.approx(region.cut(expected), abs=1e-5)


def test_a_thin_image_stays_small_when_it_is_turned():
    image, _ = ExtraView(False, 45).apply(np.zeros((2, 20_000), np.float32), Region(0, 0, 20_000, 2))
    assert image.size < 2.1 * 40_000


def gratings(periods, degrees, seed=0):
    random, (y, x) = np.random.default_rng(seed), np.indices((32, 32))
    along = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    waves = [np.sin(2 * np.pi * (along / period + random.random())) for period in periods]
    return [(0.5 + 0.3 * wave + random.normal(0, 0.03, wave.shape)).clip(0, 1) for wave in waves]


def test_any_angle_teaches_the_classes_and_the_memory_bank_angles_that_they_never_saw(tiny):
    labels, options = ["good", "coarse"] * 4, tiny | {"views": False, "supervised": False, "bank_size": 1024}
    turned = [image for degrees in (45, 90) for image in gratings((5, 12), degrees, seed=1)]
    with pytest.warns(UserWarning, match="good"):
        plain, declared = (
            Classifier(any_angle=each, **options).fit(gratings((5, 12) * 4, 0), labels, range(8))
            for each in (False, True)
        )
    assert declared.classes_[declared.predict_proba(turned).argmax(1)].tolist() == labels[:4]
    before, after = (
        each.model_.predictor.infer(Sample(turned[2]), Run()).scores.anomaly for each in (plain, declared)
    )
    assert after < before / 2


def test_a_prediction_is_averaged_over_the_kept_views_and_is_not_exported(tiny, stripes, tmp_path):
    from pyrapool.deploy.export import export_model

    images, labels = stripes(3, classes=("across", "down"))
    samples = [Sample(image, Region(0, 0, *image.shape[::-1])) for image in images]
    options = tiny | {"supervised": False, "context": False, "prediction_views": True}
    Classifier(**options).fit(samples, labels).save(tmp_path / "m")
    model, run = load(tmp_path / "m").model_, Run()
    assert model.describe()["learned"]["prediction views"] == "mirrored"
    image, region = images[0] / np.float32(255), samples[0].region
    each = [model.predictor.network(view, region, run)[2].classes.numpy() for view in (image, image[:, ::-1])]
    assert each[0] != pytest.approx(each[1], abs=0.01)
    for output in (model.predictor.infer(samples[0], run), model.predictor.explain(samples[0], run)[0]):
        assert output.scores.classes == pytest.approx(np.mean(each, axis=0), abs=1e-3)
    with pytest.raises(SettingsError, match="prediction_views=false"):
        export_model(model, tmp_path / "m.onnx", run)
