import csv
import re
import shlex
from pathlib import Path

import pytest

from pyrapool import Classifier, load
from pyrapool.core import limits
from pyrapool.core.reasons import REASONS
from pyrapool.data.textures import write_texture_crops

ROOT = Path(__file__).parents[1]


@pytest.fixture
def demo_folder(tmp_path, monkeypatch, tiny):
    """The demo's images, though smaller, and a tiny backbone in place of the default one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pyrapool.features.weights._download", lambda name: Path(tiny["backbone"]))
    monkeypatch.setattr("pyrapool.data.textures.LONGEST", 56)
    write_texture_crops(tmp_path / "pyrapool-demo" / "pictures")


def code_of(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))


def printed_by(page, capsys):
    exec(code_of(page, "python"), {})
    return capsys.readouterr().out.splitlines()


def test_the_readme_example(demo_folder, capsys):
    assert printed_by("README.md", capsys) == ["['brick']"]


def test_the_inspection_example(demo_folder, capsys):
    with pytest.warns(UserWarning, match="takes 19 separate good parts"):
        ((verdict, reason, score),) = map(str.split, printed_by("docs/inspection.md", capsys))
    assert verdict != "pass"
    assert reason in REASONS
    assert float(score) > 0


def test_the_walk_through(demo_folder, pyrapool):
    lines = code_of("docs/walkthrough.md", "sh").splitlines()[:-1]  # The export has its own test.
    for line in lines:
        status, _, messages = pyrapool(*shlex.split(line)[1:])
        assert status == 0, messages
    assert len(list(Path("sorted").glob("*/*.png"))) == 6


# To trace an inspector takes most of a minute.
@pytest.mark.parametrize("kind", ["network", pytest.param("inspector", marks=pytest.mark.slow)])
def test_the_onnx_example(kind, request, stripes, pyrapool, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if kind == "network":
        Classifier("mspyrpool", epochs=1).fit(*stripes(3)).save("parts.pyra")
    else:
        request.getfixturevalue("plate_inspector").save("parts.pyra")
    assert pyrapool("export", "parts.pyra", "-o", "parts.onnx")[0] == 0
    (expected,) = load("parts.pyra").classify(["parts.test.png"])
    assert printed_by("docs/deployment.md", capsys) == [expected.verdict or expected.labels[0]]


LIMIT_ROWS = {
    "samples": "MAX_SAMPLES",
    "classes": "MAX_CLASSES",
    "an image, checked": "MAX_PIXELS",
    "a side of": "MAX_SIDE",
    "one page": "MAX_PAGE_VALUES",
    "a table": "MAX_TABLE_BYTES",
    "a cell": "CSV_CELL",
    "a JSON or XML": "MAX_EXPORT_BYTES",
    "nesting": "MAX_JSON_DEPTH",
    "YOLO's YAML": "MAX_YAML_BYTES",
    "rows of text": "MAX_TITLE_ROWS",
    "a VOC or YOLO annotation": "MAX_ANNOTATION_BYTES",
    "an IDX": "MAX_IDX_BYTES",
    "a model file": "MAX_MODEL_HEADER_BYTES",
    "training images": "MAX_KERNEL_SAMPLES",
}


def test_each_limit_is_that_of_the_code():
    table = (ROOT / "docs/data.md").read_text("utf-8").partition("## Limits")[2]
    units = {"megapixels": 1e6, "billion": 1e9, "MiB": 2**20, "GiB": 2**30}
    stated = {}
    for what, number, unit in re.findall(r"\| (.+) \| ([\d.,]+) ?(\w*)", table):
        (name,) = [name for start, name in LIMIT_ROWS.items() if what.startswith(start)]
        stated[name] = float(number.replace(",", "")) * units.get(unit, 1)
    coded = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    del coded["MAX_CHANNELS"]  # The section on channels gives it.
    assert stated == coded | {"CSV_CELL": csv.field_size_limit()}


def test_the_python_page(demo_folder, capsys):
    prediction, accuracy = printed_by("docs/python.md", capsys)
    assert prediction.startswith("('brick',)")
    assert float(accuracy) > 0.9


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/*.md"))],
    ids=lambda p: p.name,
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
