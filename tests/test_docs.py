import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest

from pyrapool import __version__, load
from pyrapool.core import limits
from pyrapool.core.reasons import REASONS
from pyrapool.data.drawn_parts import write_parts
from pyrapool.data.textures import write_texture_crops
from pyrapool.methods.method import Method
from tests.commands_page import page as commands_page

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def demo_images(tmp_path_factory):
    """Those that the demo leaves, though the textures are smaller."""
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyrapool.data.textures.LONGEST", 56)
        write_texture_crops(folder / "pictures")
    write_parts(folder / "parts")
    return folder


@pytest.fixture
def demo_folder(demo_images, tmp_path, monkeypatch, tiny):
    """A copy of those in the working folder, and a tiny backbone in place of the default one."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_images, "pyrapool-demo")
    configure = Method.configure

    def small(method, preset, overrides):
        own = tiny | {"view_tokens": 144, "close_ups": 2, "bank_size": 1024}
        return configure(method, preset, own | dict(overrides))

    monkeypatch.setattr(Method, "configure", small)


def run_commands(lines, pyrapool):
    """Returns all that they print."""
    results = [pyrapool(*shlex.split(line)[1:]) for line in lines.splitlines()]
    assert [messages for status, _, messages in results if status] == []
    return "".join(output for _, output, _ in results)


def test_the_readme_example(demo_folder, printed_by):
    assert printed_by("README.md") == ["['brick']"]


def test_the_inspection_example(demo_folder, printed_by):
    with pytest.warns(UserWarning, match="separate good parts"):
        ((verdict, reason, score),) = map(str.split, printed_by("docs/inspection.md"))
    assert verdict != "pass"
    assert reason in REASONS
    assert float(score) > 0


def test_the_tutorial(demo_folder, code_of, pyrapool, monkeypatch):
    monkeypatch.chdir("pyrapool-demo/parts")
    printed = run_commands(code_of("docs/tutorial.md", "sh"), pyrapool)
    # The tiny backbone gives other figures, so only the words before them are compared.
    for line in code_of("docs/tutorial.md", "text").splitlines():
        assert line.startswith(("path ", "new/")) or re.split(r"\d", line)[0] in printed
    assert len(Path("verdicts.csv").read_text().splitlines()) == 1 + 8
    assert [path.name for path in Path("why").glob("*.png")] == ["1-part-2.png"]


@pytest.mark.slow
def test_the_guide_to_classifying(demo_folder, code_of, pyrapool):
    run_commands(code_of("docs/classify.md", "sh"), pyrapool)
    assert len(list(Path("sorted").glob("*/*.png"))) == 6
    assert load("better.pyra").review_below == 0.9


@pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")
def test_the_python_page(demo_folder, printed_by):
    summary, accuracy = printed_by("docs/python.md")
    assert summary.startswith("fail")
    assert Path("part-2.png").is_file()
    assert float(accuracy) > 0.9


def test_the_page_of_commands_is_current():
    assert (ROOT / "docs/commands.md").read_text("utf-8") == commands_page(), "Run `make docs`."


def test_the_changelog_starts_with_this_version():
    assert re.search(r"## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1] == __version__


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


@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/*.md"))],
    ids=lambda p: p.name,
)
def test_links_lead_somewhere(page):
    def exists(file, anchor):
        target = page.parent / (file or page.name)
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
        return anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not exists(*link)] == []
