"""Boxes, outlines and the model's findings in a real browser: only what the user meant is stored."""

from threading import Event

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import label as connected
from selenium.webdriver import ActionChains, Keys

from benchmarks.browser import find, texts
from pyrapool import Region
from pyrapool.core.annotation import Annotation, Polygons
from pyrapool.core.errors import DataError
from pyrapool.data import rasterise, read_dataset
from pyrapool.workbench import evidence
from pyrapool.workbench.outlines import encode
from pyrapool.workbench.table import Mark

SIZE = 40, 32
SPOT, OTHER = Region(20, 12, 30, 22), Region(2, 2, 12, 12)


def filled(*boxes):
    mask = np.zeros(SIZE[::-1], bool)
    for box in boxes:
        Region(*box).cut(mask)[:] = True
    return mask


def runs_of(mask):
    return encode(mask, Region(0, 0, *SIZE), SIZE[1])


def as_trained(folder, name):
    """Gives the label and the pixels of each object of an image, as `train --detect` reads them."""
    samples = read_dataset(folder, detect=True, notice=lambda _: None).samples
    (objects,) = [sample.objects for sample in samples if sample.source.name == name]
    return [(each.label, rasterise(each, SIZE).tolist()) for each in objects]


@pytest.fixture
def page(visit, open_session, few, give):
    """The keys 1, 2 and 3 give good, pit and dent. Only a.png has a label, which is good."""
    session = open_session(few)
    for marks in ("good", "pit", "dent", ()):
        give(session, {"a.png": "good", "c.png": marks})
    return visit(session)


def test_a_box_is_drawn_corrected_and_deleted_without_a_trace(page):
    page.open_image("a.png")
    page.press("b", "2")
    page.mark((10, 11), (25, 18))
    assert page.saved()["a.png"] == (Mark("pit"), Mark("pit", (10, 11, 25, 18)))
    page.mark((25, 18), (70, 22))
    page.mark((2, 2), (8, 2.2))  # A slip of the hand.
    assert page.saved()["a.png"] == (Mark("pit"), Mark("pit", (10, 11, 40, 22)))
    page.press("1")
    page.shows("#toast", "Only defects are marked")
    page.press(Keys.ESCAPE, "1")
    page.shows("#toast", "whose boxes say otherwise")
    page.mark((15, 15))
    page.press(Keys.DELETE)
    assert page.saved()["a.png"] == (Mark("good"),)

    page.press("b")
    page.drag((-80, -40), (40, 16), pressing=Keys.RIGHT)  # A key must not give the box to the next image.
    page.press(Keys.RIGHT, "3")  # That opens with no tool in hand.
    assert {name: len(marks) for name, marks in page.saved().items()} == {"a.png": 2, "b.png": 1}


def test_a_class_that_is_given_while_drawing_goes_to_the_next_box(visit, open_session, few):
    (page := visit(open_session(few))).open_image("a.png")
    page.press("b")
    page.mark((2, 2), (8, 8))
    page.press("pit", Keys.ENTER)
    page.stores({"a.png": "pit"})
    page.press("n", "dent", Keys.ENTER)
    page.shows("#viewer-side [aria-pressed=true]", "dent")
    page.mark((12, 2), (18, 8))
    page.press("1")
    page.mark((22, 2), (28, 8))
    page.mark((25, 5))
    page.press("n", "crack", Keys.ENTER)
    page.until(lambda: [mark.label for mark in page.saved()["a.png"]] == ["pit", "pit", "dent", "crack"])
    page.press("zzzzz", holding=Keys.CONTROL)
    page.stores({})


def test_boxes_follow_the_label_of_their_image_and_leave_a_good_part(page, browser, give):
    pit, dent = Mark("pit", SPOT), Mark("dent", OTHER)
    give(page.session, {"b.png": (Mark("pit"), pit), "c.png": (Mark("dent"), dent, pit)})
    page.until(lambda: len(find(browser, ".chip.boxes")) == 2)
    page.press(Keys.RIGHT * 2, "3")
    assert page.saved()["b.png"] == (Mark("dent"), Mark("dent", SPOT))
    page.open_menu("dent")
    page.click("Merge into", ".ask")
    page.click("good", ".ask")
    assert page.saved() == {"a.png": (Mark("good"),), "b.png": (Mark("good"),), "c.png": (Mark("pit"), pit)}


def test_polygons_and_strokes_are_read_by_train_pixel_for_pixel(page, few):
    page.open_image("b.png")
    page.press("p", "2")
    for corner in [(20, 12), (30, 12), (35, 30), Keys.DELETE, (30, 22), (20, 22), (20, 12)]:
        page.press(corner) if isinstance(corner, str) else page.mark(corner)
    page.press("d", "3", "[")  # The brush is now one pixel wide.
    page.mark((2.5, 3.5), (9.5, 3.5))
    page.mark((25.5, 20.5), (25.5, 27.5))  # It starts on the pit, and so goes on with it.
    page.press("e")
    page.mark((5.5, 1.5), (5.5, 6.5))
    page.saved()
    expected = [("pit", SPOT, (25, 22, 26, 28)), ("dent", (2, 3, 5, 4)), ("dent", (6, 3, 10, 4))]
    assert as_trained(few, "b.png") == [(label, filled(*boxes).tolist()) for label, *boxes in expected]
    page.fits_a_phone()


def test_a_mask_file_is_shown_and_corrected_but_never_altered(visit, browser, open_session, few, give):
    Image.fromarray(filled(SPOT, OTHER)).save(mask := few / "a_mask.png")
    content = mask.read_bytes()
    give(session := open_session(few), {"a.png": (Mark("pit", mask=mask.name),), "b.png": "good"})
    (page := visit(session)).shows("#guide", "Train a detector")
    page.open_image("a.png")
    assert len(find(browser, ".object")) == 2
    page.mark((5, 5))
    page.press(Keys.DELETE)
    page.saved()
    assert (as_trained(few, "a.png"), mask.read_bytes()) == ([("pit", filled(SPOT).tolist())], content)


def test_the_runs_of_the_page_are_those_of_plain_arrays(page, browser):
    script = """const [first, second, corners, size, done] = arguments;
        import("./static/runs.js").then((runs) => done([
          runs.union([first, second]), runs.subtract(first, second), runs.intersect(first, second),
          runs.fillPolygon(corners, size), runs.fillStroke([corners[0]], 4.5, size),
          ...runs.partsOf(first, size),
        ].map((each) => runs.columnsOf(each, size))));"""
    random, (rows, columns) = np.random.default_rng(0), np.indices(SIZE[::-1])
    for share in (0.1, 0.4, 0.95):
        first, second = random.random((2, *SIZE[::-1])) < share
        corners = np.vstack([random.uniform(0, 32, 2), random.uniform(-10, 50, (6, 2))])
        size = {"width": SIZE[0], "height": SIZE[1]}
        found = browser.execute_async_script(script, runs_of(first), runs_of(second), corners.tolist(), size)
        polygon = rasterise(Annotation("", shape=Polygons((corners,))), SIZE)
        disc = np.hypot(columns - corners[0, 0] // 1, rows - corners[0, 1] // 1) <= 4.5
        numbers, count = connected(first.T, np.ones((3, 3)))
        parts = [number + 1 == numbers.T for number in range(count)]
        masks = [filled(*((x, top, x + 1, bottom) for x, top, bottom in each)) for each in found]
        assert np.array_equal(masks, [first | second, first & ~second, first & second, polygon, disc, *parts])


def test_a_finding_is_stored_only_when_it_is_meant_and_never_comes_back(visit, browser, trained, monkeypatch):
    def findings(*_):
        if not asked.is_set():
            asked.set()
            raise DataError("The disk has gone.")
        boxes = {SPOT: "", OTHER: "", (2, 20, 12, 30): runs_of(filled((2, 20, 12, 30)))}
        found = [
            {"label": "spot", "box": box, "mask": mask, "confidence": 0.9} for box, mask in boxes.items()
        ]
        return arrived.wait(60) and found

    asked, arrived, before = Event(), Event(), dict(trained.labels.table.marks)
    monkeypatch.setattr(evidence, "findings", findings)
    (page := visit(trained)).open_image("spot7.png")
    page.press("b")
    page.shows("#viewer-side", "The search for defects failed. The disk has gone.")
    page.press("a")
    page.click("Search again")
    page.press("a")
    early = dict(page.saved())
    arrived.set()
    page.shows("#viewer-side", "Accept 3 findings")
    page.mark((6, 6))
    ActionChains(browser, duration=0).context_click().perform()
    page.press(Keys.DELETE)
    assert (early, page.saved()) == (before, before)

    page.mark((30, 22), (23, 15))
    assert page.saved()["spot7.png"] == (Mark("spot"), Mark("spot", (20, 12, 23, 15)))
    page.mark((21.5, 13.5))
    page.press(Keys.DELETE)
    assert page.saved() == before
    browser.refresh()
    page.shows(".tile", "spot7")
    page.open_image("spot7.png")
    page.press("b")
    page.shows("#viewer-side", "Show 2 dismissed")
    assert len(texts(browser, ".finding")) == 1
    page.press("e", "[")
    page.mark((2.5, 18), (2.5, 31))
    page.saved()
    assert as_trained(trained.home, "spot7.png") == [("spot", filled((3, 20, 12, 30)).tolist())]


@pytest.mark.slow
def test_mark_train_accept_and_train_again(visit, browser, open_session, write_parts, give, tmp_path):
    names = [*(f"plain{n}.png" for n in range(7)), *(f"spot{n}.png" for n in range(7))]
    session = open_session(write_parts(tmp_path / "in", names), {"detection_steps": 60, "detection_views": 0})
    outlined = Mark("spot"), Mark("spot", SPOT, runs_of(filled(SPOT)))
    give(session, dict.fromkeys(names[:6], "good") | dict.fromkeys(names[7:11], outlined))
    (page := visit(session)).press("t")
    page.shows("#guide", "Open the images that it asks about")
    page.click("Proposals")
    page.until(lambda: find(browser, ".tile[title='spot6.png'] .found img[src]"))
    page.click("Accept 3", ".heading:has(h2[title='Proposed: spot'])")
    page.until(lambda: "spot6.png" in page.saved())
    ((label, pixels),) = as_trained(session.home, "spot6.png")
    assert (label, np.count_nonzero(pixels ^ filled(SPOT)) < 25) == ("spot", True)

    chosen = []
    session.start_training = chosen.append
    page.press("t")
    assert page.until(lambda: chosen)[0].detect
