import subprocess
import sys

import pytest
from PIL import Image

from benchmarks import accuracy, fanello_protocols, timing


@pytest.fixture
def table(capsys, monkeypatch, tmp_path):
    """Runs a benchmark; gives the cells of its table's body."""

    def run(module, *words):
        monkeypatch.setattr(
            sys, "argv", ["benchmark", *map(str, words), "--results", str(tmp_path / "results")]
        )
        module.main()
        return [line.strip("| ").split(" | ") for line in capsys.readouterr().out.strip().splitlines()[2:]]

    return run


def write(folder, images, labels):
    paths = [folder / label / f"{index}.png" for index, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


def test_accuracy_scores_the_test_table(table, stripes, tmp_path):
    for part, seed in (("train", 0), ("test", 1)):
        lines = [f"{path},{path.parent.name}" for path in write(tmp_path / "task" / part, *stripes(4, seed))]
        lines[0] = lines[0].removesuffix("across") + ("down" if part == "test" else "across")
        (tmp_path / "task" / f"{part}-0.csv").write_text("\n".join(["path,label", *lines]))
    ((name, cell),) = table(
        accuracy, "--suite", tmp_path, "--methods", "llc:paper", "--tasks", "task", "--set", "words=16"
    )
    assert (name, cell.split()[0]) == ("`llc:paper`", "93.3")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_commands_memory_is_its_own_and_can_be_capped():
    allocate = ("timeit", "-n", 1, "-r", 1, "b'x' * 10**8")
    assert 0.1 < timing.run_module(*allocate).gigabytes < 0.15
    with pytest.raises(subprocess.CalledProcessError):
        timing.run_module(*allocate, cap_gigabytes=0.08)


@pytest.mark.slow
def test_icubworld_protocol(table, stripes, tmp_path):
    for seed, part in enumerate(["robot/train", "robot/test", "human/train", "human/test"]):
        write(tmp_path / part, *stripes(4, seed))
    rows = table(fanello_protocols, "icubworld", tmp_path, "--words", 16)
    assert [[cell.split()[0] for cell in row[1:]] for row in rows] == [["100.0", "100.0"]] * 5


def test_caltech256_splits_are_disjoint_and_leave_out_the_clutter(stripes, tmp_path):
    write(tmp_path, stripes(80)[0], ["001.ak47", "002.flag", "257.clutter"] * 80)
    cases = list(fanello_protocols.caltech256(tmp_path))
    assert [(len(train.samples), len(test.samples)) for _, train, test in cases] == [
        (30, 50),
        (60, 50),
        (90, 50),
        (120, 40),
    ]
    assert not any(set(train.samples) & set(test.samples) for _, train, test in cases)
