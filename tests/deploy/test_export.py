import json

import numpy as np
import pytest
from PIL import Image

from pyrapool import Classifier, PyrapoolError, Region, Sample, read_image
from pyrapool.core.run import Run
from pyrapool.deploy import export


@pytest.fixture
def example(printed_by, tmp_path, monkeypatch):
    """Runs the manual's example on the graph in `tmp_path`, and gives what it prints."""
    monkeypatch.chdir(tmp_path)
    return lambda: printed_by("docs/deployment.md")


def images_of_many_sizes(stripes):
    image = stripes(1, seed=1)[0][2]
    for size in ((1, 1), (20, 31), (3, 400), (300, 200), (900, 700)):
        yield np.asarray(Image.fromarray(image).resize(size)) / np.float32(255), Region(0, 0, *size)
    yield image / np.float32(255), Region(5, -3, 17, 900)
    yield image * np.float32(50), Region(2, 2, 22, 24)


@pytest.mark.parametrize("method", ["pretrained", pytest.param("mspyrpool", marks=pytest.mark.slow)])
def test_onnx_runtime_alone_gives_the_same_answers(method, tiny, stripes, tmp_path, example):
    images, labels = stripes(6)
    samples = [Sample(image, Region(2, 2, 22, 24)) for image in images]
    settings = tiny if method == "pretrained" else {"epochs": 4, "max_side": 600}
    classifier = Classifier(method, **settings).fit(samples, labels)
    _, (image, answer) = export.export_model(classifier.model_, tmp_path / "parts.onnx", Run())
    content = (tmp_path / "parts.onnx").read_bytes()
    session = export.open_session(content, 1)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["across", "down", "slanted"]
    assert b"site-packages" not in content
    assert b"/pyrapool/" not in content
    assert [each.name for each in session.get_inputs()] == ["image", "region"]
    assert not session.get_overridable_initializers()
    for pixels, region in images_of_many_sizes(stripes):
        feed = {"image": np.dstack([pixels] * 3), "region": np.array(region)}
        (expected,), (chances, novelty) = (
            classifier.classify([Sample(pixels, region)]),
            session.run(None, feed),
        )
        assert chances == pytest.approx(expected.probabilities, abs=0.01)
        assert novelty == pytest.approx(expected.novelty, abs=0.02, rel=0.01)
    whole, expected = {"image": read_image(image)}, json.loads(answer.read_text())
    assert example() == [expected["classes"][np.argmax(expected["probabilities"])]]
    assert session.run(None, whole | {"region": np.zeros(4, np.int64)})[0] == pytest.approx(
        expected["probabilities"], abs=1e-4
    )
    for empty in ([900, 0, 990, 9], [-30, -30, -5, -5], [5, 5, 5, 9], [20, 20, 4, 4]):
        chances, novelty = session.run(None, whole | {"region": np.array(empty)})
        assert chances == pytest.approx(1 / 3, abs=0.01)
        assert novelty > 0


@pytest.mark.slow
def test_an_inspectors_graph_gives_its_verdicts_by_default(plate_inspector, belt, tmp_path, example):
    export.export_model(plate_inspector.model_, tmp_path / "parts.onnx", Run())
    session = export.open_session((tmp_path / "parts.onnx").read_bytes(), 1)
    words = {
        key: json.loads(session.get_modelmeta().custom_metadata_map[key]) for key in ("verdicts", "reasons")
    }
    assert [each.name for each in session.get_inputs()] == ["image"]
    first, second = (75, 80, 10), (215, 170, 200)
    frames = [belt(first), belt((*first, {"scale": 0.8})), belt(first, (*second, {"spot": True})), belt()]
    verdicts = []
    for pixels in [np.float32(each) / np.float32(255) for each in (*frames, frames[0][:140])]:
        found = dict(
            zip(
                (each.name for each in session.get_outputs()),
                session.run(None, {"image": pixels}),
                strict=True,
            )
        )
        expected, output = plate_inspector.model_.examine(Sample(pixels), Run())
        verdicts.append(words["verdicts"][found["verdict"]])
        assert (verdicts[-1], words["reasons"][found["reason"]]) == (expected.verdict, expected.reason)
        assert found["defect_score"] == pytest.approx(expected.defect_score, abs=0.05, rel=0.01)
        assert found["anomaly_map"] == pytest.approx(output.anomaly_map, abs=0.1, rel=0.01)
    assert example() == [plate_inspector.classify(["parts.test.png"])[0].verdict]
    assert verdicts == ["pass", "fail", "fail", "review", "review"]


def test_a_verdict_that_could_differ_is_refused(untaught_detectors, tmp_path):
    with pytest.raises(PyrapoolError, match="maps alone"):
        export.export_model(untaught_detectors[0], tmp_path / "m.onnx", Run())


@pytest.mark.slow
def test_a_graph_that_disagrees_is_not_written(stripes, tmp_path, monkeypatch):
    build = export.build_graph
    other = Classifier("mspyrpool", epochs=9, seed=1).fit(*stripes(3)).model_
    monkeypatch.setattr(export, "build_graph", lambda _, *options: build(other, *options))
    with pytest.raises(PyrapoolError, match="differs"):
        export.export_model(
            Classifier("mspyrpool", epochs=1).fit(*stripes(3)).model_, tmp_path / "m.onnx", Run()
        )
    assert not list(tmp_path.iterdir())


def test_other_methods_and_other_files_are_refused(pretrained, stripes, tmp_path):
    with pytest.raises(PyrapoolError, match="'llc' cannot be exported"):
        export.export_model(Classifier("llc", words=8).fit(*stripes(2)).model_, tmp_path / "m.onnx", Run())
    pretrained.save(tmp_path / "m.pyra")
    with pytest.raises(PyrapoolError, match="left alone"):
        export.export_model(pretrained.model_, tmp_path / "m.pyra", Run())
