import gzip
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyrapool.core.errors import DataError
from pyrapool.data import load_sample, read_dataset
from tests.data.files import held_out_part

DIGITS = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / IMAGES).write_bytes(idx(DIGITS))
    (tmp_path / LABELS).write_bytes(idx([7, 0, 7]))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(DIGITS[::-1])))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx([1, 2, 3]))
    return tmp_path


def test_plain_and_gzipped_files_are_read(folder, heard):
    training = read_dataset(folder, notice=heard).samples
    assert [sample.labels for sample in training] == [("7",), ("0",), ("7",)]
    assert_allclose(load_sample(training[1])[0], DIGITS[1] / 255)
    assert held_out_part(folder) == "test"
    for path in (folder, folder / "t10k-images-idx3-ubyte.gz"):
        last = pickle.loads(pickle.dumps(read_dataset(path, part="test", notice=heard).samples[2]))
        assert (last.name, last.labels) == ("t10k-images-idx3-ubyte.gz#2", ("3",))
        assert_allclose(load_sample(last)[0], DIGITS[0] / 255)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (LABELS, idx([1, 2]), "3 images, but .* 2 labels"),
        (LABELS, b"<html>", "not an IDX file"),
        (LABELS, None, "has no labels"),
        (IMAGES, idx(DIGITS)[:9], "cut short"),
        (IMAGES, idx(DIGITS)[:-1], "cut short"),
        (IMAGES, gzip.compress(idx(DIGITS), mtime=0)[:-5], "cut short"),
        (IMAGES, b"\0\0\x08\x03" + b"\xff" * 12, "limit"),
        (IMAGES, struct.pack(">4s3I", b"\0\0\x08\x03", 30_000_000, 1, 1), "limit of 2,000,000 samples"),
    ],
)
def test_damaged_files_are_refused(folder, heard, name, content, message):
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    with pytest.raises(DataError, match=message):
        load_sample(read_dataset(folder, notice=heard).samples[0])


def test_mnist_starts_with_its_well_known_digits(shared, heard):
    samples = read_dataset(shared / "data/mnist", part="test", notice=heard).samples
    assert len(samples) == 10_000
    assert "".join(sample.labels[0] for sample in samples[:5]) == "72104"
    assert load_sample(samples[0])[0].sum() * 255 == pytest.approx(18454)


def test_a_false_header_reserves_no_memory(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(bytes.fromhex("00000803 00000001 00008000 00008000"))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(bytes.fromhex("00000801 00000001 00"))
    (sample,) = read_dataset(tmp_path, adding=True, notice=print).samples
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="cut short"):
            sample.source.read()
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
