"""The report and the service's page, in a real browser."""

import subprocess
from base64 import b64decode
from importlib.resources import files
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.browser import find, resize, serving, texts
from pyrapool import Annotation, Classifier, Region, Sample, load
from pyrapool.core.run import Progress, Run
from pyrapool.deploy.gate import Limits
from pyrapool.deploy.live_model import LiveModel
from pyrapool.deploy.service import make_app
from pyrapool.inference.attribution import Explainer
from pyrapool.report.assessment import cross_validation, evaluate
from pyrapool.report.images import embed_images
from pyrapool.report.page import write_report

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.run.Notice")
NAMES = {"across": "<b>x</b>", "down": '</script>"&', "slanted": "é 傷"}


@pytest.fixture
def show(browser, tmp_path):
    """Writes the report of an assessment, and opens it."""

    def write_and_open(assessment):
        write_report(assessment, tmp_path / "r.html", "<u>t", Run())
        resize(browser, 1280)
        browser.get((tmp_path / "r.html").as_uri())

    yield write_and_open
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


def labelled(images, labels):
    pairs = enumerate(zip(images, labels, strict=True))
    return [Sample(image, labels=(label,), name=f"<i>{index}") for index, (image, label) in pairs]


@pytest.fixture(scope="module")
def inspector(tiny, flawed):
    images, labels, _ = flawed(24, 40, 48)
    return Classifier(good="sound", views=False, **tiny).fit(images, labels)


def test_cells_open_their_images_and_names_stay_text(browser, show, stripes):
    images, labels = stripes(6)
    model = Classifier("llc", words=16).fit(images, [NAMES[label] for label in labels]).model_
    images, labels = stripes(3, seed=1)
    labels[0] = "down"
    samples = labelled(images, [NAMES[label] for label in labels])
    show(evaluate(model, [*samples, samples[2]], Run()))

    assert texts(browser, ".main b") == ["91.7%"]
    assert texts(browser, ".panel h2") == ['</script>"&, taken for <b>x</b>: 1']
    assert texts(browser, "#duplicates figcaption")[0].count("<i>2") == 2
    find(browser, '[data-cell="2,2"]')[0].click()
    assert [image.get_property("naturalWidth") > 0 for image in find(browser, ".panel img")] == [True] * 12


def test_several_labels(browser, show, stripes):
    model = Classifier("llc", words=16).fit(stripes(6)[0], [("a",), ("a", "b"), ()] * 6).model_
    pairs = zip(stripes(1, seed=1)[0], [("a",), ("a",), ("b",)], strict=True)
    samples = [Sample(image, labels=names) for image, names in pairs]
    show(evaluate(model, samples, Run()))
    cells = {cell.get_attribute("data-cell"): cell for cell in find(browser, "[data-cell]")}
    assert {place: cell.text for place, cell in cells.items()} == {"0,0": "2", "1,2": "1", "2,1": "1"}
    cells["1,2"].click()
    assert (
        f"b, taken for (none) ({model.predict(samples[2], Run()).confidence:.0%})"
        in texts(browser, ".panel .card")[0]
    )


def test_escapes_come_first_with_the_defects_map_and_are_no_label_errors(browser, show, inspector, flawed):
    images, labels, _ = flawed(40, 40, 48, seed=1)
    labels[1:30:2] = ["flaw"] * 15
    assessment = evaluate(inspector.model_, labelled(images, labels), Run())
    show(assessment)
    assert texts(browser, ".main b")[0] == f"{len(assessment.escapes())} of 35"
    assert len(find(browser, "#escapes .card")) == len(assessment.escapes()) > 12
    assert find(browser, ".card")[0] == find(browser, "#escapes .card")[0]
    assert texts(browser, "#escapes figcaption")[0].startswith("pass defect score -")
    assert not find(browser, "#suspects .card")

    find(browser, "#escapes .card button")[0].click()
    assert texts(browser, ".viewer nav button") == [
        "Image",
        "No evidence for flaw",
        "No anomaly shows",
        "Close",
    ]
    assert find(browser, ".stage img")[0].size["height"] > 500


def test_many_long_names_fit_a_telephone_and_a_cell_comes_into_view(browser, show, stripes):
    names = [f"表面のきず, a long name that starts like every other {index}" for index in range(30)]
    images = stripes(10)[0]
    model = Classifier("llc", words=8).fit(images, names).model_
    show(evaluate(model, labelled(images, [names[1], *names[1:-1], names[1]]), Run()))
    rows = [row.split("\t") for row in texts(browser, "#commonest tr")[1:]]
    assert [names[1], names[0], "1 of 3"] in rows
    find(browser, "#commonest button")[0].click()
    assert texts(browser, ".panel h2") == [f"{rows[0][0]}, taken for {rows[0][1]}: {rows[0][2][0]}"]
    assert texts(browser, ".matrix thead th")[1:] == [f"#{number}" for number in range(1, 31)]
    for width in (1280, 390):
        resize(browser, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert min(cell.size["width"] for cell in find(browser, "td.name")[:3]) > 100
        find(browser, "[data-cell]")[0].click()
        box = browser.execute_script("return document.querySelector('.panel img').getBoundingClientRect()")
        assert 0 <= box["top"] < box["bottom"] <= 800


def test_a_figure_stays_to_the_right_of_a_name_that_is_written_from_right_to_left(browser):
    browser.get("about:blank")
    script = """const line = document.body.appendChild(make("p", {}, "שריטה (33%)")), range = new Range();
        return ["ש", "3"].map((letter) => {
          range.setStart(line.firstChild, line.textContent.indexOf(letter));
          range.setEnd(line.firstChild, range.startOffset + 1);
          return range.getBoundingClientRect().left;
        })"""
    name, figure = browser.execute_script(
        files("pyrapool.web").joinpath("components.js").read_text() + script
    )
    assert name < figure


def test_a_blank_map_says_so(inspector, flawed):
    images, labels, _ = flawed(6, 40, 48, seed=1)
    drawn = embed_images(evaluate(inspector.model_, labelled(images, labels), Run()), list(range(6)), Run())
    assert {drawn[row]["maps"][0][0] for row in (0, 2, 4)} == {"Anomaly map"}
    assert "No anomaly shows" in {drawn[row]["maps"][0][0] for row in (1, 3, 5)}


def test_a_false_reject_has_the_map_that_it_had_while_held_out(tiny, flawed):
    images = flawed(26, 40, 48)[0][1::2]
    samples = labelled(images, ["good"] * 13)
    fitted = Classifier(views=False, **tiny).fit(samples)
    assessment = cross_validation(fitted.model_, samples, fitted.held_out_)
    row = assessment.false_rejects()[-1]  # The first may have been set aside, and so is in no bank.
    assert embed_images(assessment, [row], Run())[row]["maps"][0][0] == "Anomaly map"
    assert Explainer(fitted.model_, samples[row], Run()).anomaly_map().is_blank


def test_a_shrunk_image_has_its_flaw_at_full_resolution(inspector, flawed, monkeypatch):
    monkeypatch.setattr("pyrapool.report.images.MAX_SIDE", 100)
    monkeypatch.setattr("pyrapool.report.images.DETAIL_SIDE", 32)
    assessment = evaluate(inspector.model_, labelled(flawed(2, 40, 400, seed=1)[0][:1], ["flaw"]), Run())
    drawn = embed_images(assessment, [0], Run())[0]
    photo, detail = (Image.open(BytesIO(b64decode(drawn[key].split(",")[1]))) for key in ("photo", "detail"))
    assert (photo.size, detail.size) == ((100, 10), (32, 32))
    assert (np.asarray(detail.convert("L")) > 160).sum() > 100  # The flaw has 144 pixels.


def test_the_drop_page(browser, background, inspector, flawed, tmp_path):
    inspector.save(tmp_path / "m")
    (folder := tmp_path / "parts").mkdir()
    flaw, sound = flawed(2, 40, 48, seed=1)[0]
    for name, image in {"1.png": sound, "2.png": flaw, "3.png": 0 * flaw}.items():
        Image.fromarray(image).save(folder / name)
    (folder / "4.png").write_bytes(b"cut")

    def wait_for(selector, text):
        WebDriverWait(browser, 60).until(lambda _: text in "".join(texts(browser, selector)))

    command = ("pyrapool", "serve", tmp_path / "m", "--port", 0, "--token", "right")
    with background(*command, stderr=subprocess.PIPE) as process:
        resize(browser, 1280)
        browser.get(process.stderr.readline().split()[-1])
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            browser.execute_cdp_cmd(
                "Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 100, "data": data}
            )
        wait_for("#note", "Enter this service's token")
        find(browser, "#token")[0].send_keys("wrong\n")
        wait_for("#note", "That token is wrong")
        find(browser, "#token")[0].send_keys("\b" * 5 + "right\n")
        wait_for("#summary", "4 files")
        passed, failed, black, cut = texts(browser, ".card")
        assert texts(browser, ".card h2") == ["pass", "fail", "review", "review"]
        assert ("flaw, " in failed, "Defect score -" in passed, "parts/4.png" in cut) == (True, True, True)
        assert ("resembles none" in black, "confidence" in black) == (True, False)
        assert "Defect score" not in black

        find(browser, "#file")[0].send_keys(f"{folder / '1.png'}\n{folder / '2.png'}")
        wait_for("#summary", "2 files: 1 fail, 1 pass")
        assert all(image.get_property("naturalWidth") == 48 for image in find(browser, ".card img"))
    browser.get_log("browser")


def test_a_detectors_report_shows_what_was_missed_and_what_was_false(browser, show, detectors, surface):
    crack, pit = Region(10, 8, 50, 11), Region(70, 30, 76, 36)
    samples = [
        Sample(surface(1, crack=[crack]), labels=("crack",), name=name, objects=objects)
        for name, objects in {
            "right": (Annotation("crack", crack),),
            "more": (Annotation("crack", crack), Annotation("pit", pit)),
            "none": (),
        }.items()
    ]
    show(evaluate(load(detectors[0]).model_, samples, Run()))
    ((missed,), (false,)) = (texts(browser, f"#{name} figcaption") for name in ("missed", "spurious"))
    assert ("1 missed\nmore" in missed, "1 false\nnone" in false) == (True, True)
    assert [each.get_attribute("title") for each in find(browser, "#missed .layers")] == [
        "Findings",
        "Annotations",
    ]
    assert texts(browser, ".main b")[0] == "50.0%"


def test_the_drop_page_draws_findings(browser, detectors, surface, tmp_path):
    load(detectors[0]).set_rules(mm_per_pixel=0.1).save(detectors[0])
    Image.fromarray(surface(1, crack=[(10, 8, 41, 11), (10, 30, 30, 33)])).save(tmp_path / "a.png")
    app = make_app(LiveModel(detectors[0], Progress()), Limits(), Run(), id)
    with serving(app) as address:
        browser.get(address)
        find(browser, "#file")[0].send_keys(str(tmp_path / "a.png"))
        (card,) = WebDriverWait(browser, 60).until(lambda _: texts(browser, ".card figcaption"))
        assert card.startswith("fail\nReason: defect\n2 \N{MULTIPLICATION SIGN} crack, the longest 3.1 mm")
        assert find(browser, ".card img")[0].get_property("naturalWidth") == 800
