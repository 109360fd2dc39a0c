import inspect
import json
import os
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from pyrapool import Classifier, load
from pyrapool.core.errors import ModelFileError, OutputError
from pyrapool.storage import model_file, schema


@pytest.fixture(scope="module")
def classifier(stripes):
    return Classifier("mlcw", words=8).fit(*stripes(2))


@pytest.fixture
def saved(classifier, tmp_path):
    classifier.save(tmp_path / "m.pyra")
    return tmp_path / "m.pyra"


def rewrite(path, change):
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["pyrapool"])
    arrays = load_file(path)
    change(header)
    header["sha256"] = model_file._checksum(header["model"], arrays)
    save_file(arrays, path, {"pyrapool": json.dumps(header)})


def test_a_reloaded_model_saves_the_same_bytes(saved):
    load(saved).save(saved.with_name("again"))
    assert saved.with_name("again").read_bytes() == saved.read_bytes()


def test_fortran_ordered_arrays_keep_their_values(classifier, saved):
    mix = classifier.model_.predictor.head.weights
    mix["pyramid"] = np.asfortranarray(mix["pyramid"])
    classifier.save(saved)
    assert np.array_equal(load(saved).model_.predictor.head.weights["pyramid"], mix["pyramid"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short or altered"),
        (lambda data: data[:100], "cut short or altered"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"across", b"ACROSS"), "checksum"),
        (lambda data: b"\xff" * 8 + data[8:], "over the limit"),
        (lambda data: b"", "not a pyrapool model"),
        (lambda data: pickle.dumps({"a": 1}), "not a pyrapool model"),
    ],
)
def test_damaged_and_foreign_files_are_refused(damage, message, saved):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ModelFileError, match=message):
        load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(format=99), "newer version"),
        (lambda header: header.update(method="os"), "newer version"),
        (lambda header: header["model"].update(kind="builtins.eval"), "whole, but .*model.kind"),
        (lambda header: header["model"].pop("policy"), "model.policy: Field required"),
        (lambda header: header["model"]["policy"].update(good="nothing"), "whole, but"),
        (lambda header: header["model"].update(classes=["a"]), "one entry per class"),
        (lambda header: header.update(model=[1]), "whole, but"),
    ],
)
def test_headers_build_nothing_but_known_parts(change, message, saved):
    rewrite(saved, change)
    with pytest.raises(ModelFileError, match=message):
        load(saved)


def test_a_failed_write_leaves_the_old_model_and_no_draft(classifier, saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OutputError, match="No space left"):
        classifier.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_other_files_are_never_replaced(classifier, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for name, message in [
        ("notes.txt", "not a pyrapool model"),
        (".", "a folder"),
        ("no/m.pyra", "cannot be written"),
    ]:
        with pytest.raises(OutputError, match=message):
            classifier.save(tmp_path / name)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("record", schema.FileRecord.__subclasses__(), ids=lambda record: record.__name__)
def test_the_schema_stores_all_that_each_class_takes(record):
    module, _, name = record.builds.rpartition(".")
    stored = {record.attributes.get(key, key) for key in record.model_fields} - {"kind"}
    taken = set(inspect.signature(getattr(import_module(f"pyrapool.{module}"), name)).parameters)
    assert stored == taken - {"limits"}  # A model works out its policy's limits as it is built.


def places(node, path=()):
    """The path to every value of a header, but for the inside of a network's weights."""
    yield path
    if isinstance(node, dict | list) and not (path[-1:] == ("weights",) and len(node) > 4):
        for key in list(node) if isinstance(node, dict) else range(len(node))[:1]:
            yield from places(node[key], (*path, key))


@pytest.mark.parametrize("method", ["pretrained", "mlcw", "mspyrpool"])
def test_a_wrong_field_gets_a_true_message_or_does_no_harm(method, stripes, tmp_path):
    load(Path(__file__).parent / f"format-1/{method}.pyra").save(path := tmp_path / "m")
    original, (images, _), refused = path.read_bytes(), stripes(1), 0
    with safe_open(path, "np") as file:
        found = list(places(json.loads(file.metadata()["pyrapool"])["model"], ("model",)))
    for number, (*parents, key) in enumerate(found):

        def spoil(node, parents=parents, key=key, number=number):
            for parent in parents:
                node = node[parent]
            node[key] = ["text", None, {"tensor": "model/calibration/offsets"}, -1][number % 4]

        path.write_bytes(original)
        rewrite(path, spoil)
        try:
            classifier = load(path)
        except ModelFileError as error:
            refused += "the file is whole" in str(error)
            assert "cut short" not in str(error)
        else:
            assert np.isfinite(classifier.predict_proba(images[:1])).all()
    assert refused > len(found) / 2
