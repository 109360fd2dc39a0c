"""The workbench, in a real browser."""

from contextlib import ExitStack
from threading import Event
from time import sleep

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.browser import find, resize, serving, texts
from pyrapool import load
from pyrapool.core.errors import OutputError
from pyrapool.workbench import evidence
from pyrapool.workbench.app import make_app
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.table import Mark

MARKUP = "<b>x</b>"


class Page:
    def __init__(self, browser, session):
        self.browser, self.session = browser, session

    def until(self, condition):
        return WebDriverWait(self.browser, 60, 0.05).until(lambda _: condition())

    def shows(self, selector, text):
        self.until(lambda: any(text in each for each in texts(self.browser, selector)))

    def click(self, text, within="body"):
        self.shows(f"{within} button", text)
        place = [text in each for each in texts(self.browser, f"{within} button")].index(True)
        find(self.browser, f"{within} button")[place].click()

    def press(self, *keys, holding=None):
        chain = ActionChains(self.browser, duration=0)
        (
            chain.key_down(holding).send_keys(*keys).key_up(holding) if holding else chain.send_keys(*keys)
        ).perform()

    def drag(self, start, end, pressing=""):
        canvas, chain = find(self.browser, "canvas")[0], ActionChains(self.browser, duration=0)
        chain.move_to_element_with_offset(canvas, *start).click_and_hold()
        chain.move_to_element_with_offset(canvas, *end).send_keys(pressing).release().perform()

    def labels(self):
        return {name: marks[0].label for name, marks in self.session.labels.table.marks.items()}

    def stores(self, labels):
        self.until(lambda: self.labels() == labels)

    def saved(self):
        """Gives the marks once every change so far has been answered."""
        self.until(lambda: "Saving" not in texts(self.browser, "#history")[0])
        return self.session.labels.table.marks

    def open_to_draw(self):
        self.press(Keys.ENTER, "b")
        self.shows("#viewer-facts", " px")

    def fits_a_phone(self):
        resize(self.browser, 390)
        overflow = "return [document.body, scroller].some((each) => each.scrollWidth > each.clientWidth)"
        self.until(lambda: not self.browser.execute_script(overflow))
        resize(self.browser, 1280)


@pytest.fixture
def visit(browser):
    with ExitStack() as stack:

        def open_page(session):
            resize(browser, 1280)
            browser.get(stack.enter_context(serving(make_app(session))))
            (page := Page(browser, session)).until(lambda: find(browser, ".tile img[src]"))
            return page

        yield open_page
        log = browser.get_log("browser")
        browser.get("about:blank")
    # The browser also logs each refusal, which some tests ask for.
    assert [entry for entry in log if "status of 4" not in entry["message"]] == []


@pytest.fixture
def trained(open_session, parts, give):
    labels = {f"plain{n:02}.png": "good" for n in range(12)} | {f"spot{n}.png": "spot" for n in range(3)}
    give(session := open_session(parts), labels)
    session.start_training(Choices(unlabelled=False))
    session.job.wait()
    return session


def test_the_whole_job(visit, browser, open_session, parts):
    page = visit(session := open_session(parts))
    page.press(Keys.RIGHT)
    page.press(Keys.RIGHT * 11, holding=Keys.SHIFT)
    page.press("n", "good", Keys.ENTER)
    page.stores(labels := {f"plain{n:02}.png": "good" for n in range(12)})
    page.press(Keys.END)
    page.press(Keys.LEFT * 4, holding=Keys.SHIFT)
    page.press("n", MARKUP, Keys.ENTER)
    page.stores(labels := labels | {f"spot{n}.png": MARKUP for n in range(3, 8)})
    page.fits_a_phone()

    page.press("t")
    page.shows(".figure", "Missed defects")
    page.click("Proposals")
    page.shows(".heading", f"Proposed: {MARKUP}")
    assert (page.labels(), find(browser, ":is(.chip, .name, h2) b")) == (labels, [])
    page.click("Accept 3", ".heading:has(h2[title*='</b>'])")
    page.stores(labels | {f"spot{n}.png": MARKUP for n in range(3)})
    page.shows("#guide", "3 images labelled or changed since training")
    page.fits_a_phone()

    page.click("Decide", "#steps")
    find(browser, "#threshold")[0].send_keys(Keys.HOME)
    page.shows(".heading", "Flipped: these now fail")
    page.until(lambda: session.results.position == 0)
    page.fits_a_phone()
    page.click("Train", "#steps")
    page.click("Mistakes")
    page.until(lambda: find(browser, ".map img[src]"))

    page.click("Save", "#steps")
    page.click("Save the model", "#panel")
    page.shows("code", f"pyrapool watch {parts / 'model.pyra'}")
    assert load(parts / "model.pyra").model_.policy.false_rejects > 0.4
    page.fits_a_phone()


def test_groups_classes_and_undo(visit, browser, open_session, few, give):
    give(session := open_session(few), {"c.png": "dent"})
    session.groups = [["b.png", "a.png"], ["c.png"]]
    page = visit(session)
    page.press("g", "n", "pit", Keys.ENTER)
    page.stores(three := {"a.png": "pit", "b.png": "pit", "c.png": "dent"})
    find(browser, ".class-row .plain")[0].click()
    page.click("Merge into", ".ask")
    page.click("pit", ".ask")
    page.stores(dict.fromkeys(three, "pit"))
    page.press("z", holding=Keys.CONTROL)
    page.stores(three)
    find(browser, ".class-row .plain")[1].click()
    page.click("Rename", ".ask")
    page.press("pore", Keys.ENTER)
    page.stores({"a.png": "pore", "b.png": "pore", "c.png": "dent"})
    browser.refresh()
    page.shows("#classes", "pore")
    page.press(Keys.RIGHT, "1", Keys.DELETE)
    page.stores({"b.png": "dent", "c.png": "dent"})


def test_a_label_that_is_not_stored_is_taken_back_and_said(
    visit, browser, open_session, few, give, monkeypatch
):
    def fail(path, _):
        raise OutputError(f"{path}: cannot be written: No space left on device.")

    give(session := open_session(few), {"c.png": "dent"})
    page = visit(session)
    give(session, {"b.png": "pit"})  # From another tab.
    page.shows(".tile[title='b.png'] .chip", "pit")
    monkeypatch.setattr("pyrapool.workbench.labels.write_atomically", fail)
    page.press(Keys.RIGHT, "1")
    page.shows("#alarms", "Not saved: Labelled 1 image as dent")
    page.until(lambda: not find(browser, ".tile[title='a.png'] .chip"))

    browser.execute_script("window.fetch = () => Promise.reject()")  # As if the server had been killed.
    page.press("1")
    page.shows("#alarms", "in place of 1 earlier label. The workbench does not answer")
    page.shows(".tile[title='b.png'] .chip", "pit")


def test_a_box_is_drawn_and_corrected_in_pixels_of_the_image(visit, browser, open_session, few, give):
    give(session := open_session(few), {"a.png": "good", "b.png": "pit"})
    page = visit(session)
    page.press(Keys.ENTER)
    page.shows("#viewer-facts", "40 × 32 px")  # noqa: RUF001
    page.click("1:1")
    page.press("+++", "b", "2")  # An image pixel is now 8 wide, and the image's centre is at 20, 16.
    page.drag((-80, -40), (40, 16))
    page.until(lambda: session.labels.table.marks["a.png"] == (Mark("pit"), Mark("pit", (10, 11, 25, 18))))
    page.drag((40, 16), (400, 48))
    page.until(lambda: session.labels.table.marks["a.png"][1].box == (10, 11, 40, 22))
    page.press("1")
    page.shows("#toast", "Delete the boxes first")
    page.press(Keys.DELETE)
    page.until(lambda: session.labels.table.marks["a.png"] == (Mark("pit"),))


def test_only_the_images_in_view_are_on_the_page(visit, browser, open_session, few):
    for number in range(1000):
        (few / f"n{number}.png").hardlink_to(few / "a.png")
    page = visit(open_session(few))
    page.press(Keys.RIGHT, Keys.END)
    page.until(lambda: find(browser, ".tile[title='n999.png'] img[src]"))
    assert len(find(browser, ".tile")) < 80


def test_a_key_during_a_drag_does_not_give_the_box_to_the_next_image(visit, open_session, few, give):
    give(session := open_session(few), {"c.png": "pit"})
    (page := visit(session)).open_to_draw()
    page.press("1")
    page.drag((-80, -40), (40, 16), pressing=Keys.RIGHT)
    assert sorted(page.saved()) == ["a.png", "c.png"]


def test_every_step_is_undone_after_a_box_was_given_a_new_class(visit, open_session, few):
    (page := visit(open_session(few))).open_to_draw()
    page.drag((-80, -80), (-40, -40))
    page.press("pit", Keys.ENTER)
    page.stores({"a.png": "pit"})
    page.drag((40, 40), (80, 80))
    page.click("pit", "#viewer-side .class-row")
    page.press("n", "dent", Keys.ENTER)
    page.until(lambda: "dent" in page.session.labels.setup.classes)
    page.press("zzz", holding=Keys.CONTROL)
    page.stores({})


def test_a_class_that_is_named_while_drawing_goes_to_the_next_box(visit, open_session, few, give):
    give(session := open_session(few), {"a.png": "pit"})
    (page := visit(session)).open_to_draw()
    page.drag((-80, -80), (-40, -40))
    page.press(Keys.ESCAPE, "n", "dent", Keys.ENTER)
    page.shows("#viewer-side", "dent")
    page.drag((40, 40), (80, 80))
    assert [mark.label for mark in page.saved()["a.png"]] == ["pit", "pit", "dent"]


def test_a_keypad_arrow_and_a_held_digit_key_give_no_label(visit, browser, open_session, few, give):
    def press(code, key, **more):
        browser.execute_cdp_cmd(
            "Input.dispatchKeyEvent", {"type": "keyDown", "code": code, "key": key} | more
        )

    give(session := open_session(few), {"b.png": "pit"})
    (page := visit(session)).press(Keys.RIGHT)
    press("Digit1", "+", autoRepeat=True)  # A Czech keyboard.
    press("Numpad1", "End")
    assert sorted(page.saved()) == ["b.png"]
    press("Numpad1", "1")
    assert sorted(page.saved()) == ["b.png", "c.png"]


def test_two_masks_of_one_class_are_not_several_labels(visit, open_session, few, give):
    masked = Mark("pit", mask="masks/1.png"), Mark("pit", mask="masks/2.png")
    give(session := open_session(few), {"a.png": "pit", "b.png": "dent", "c.png": masked})
    (page := visit(session)).press(Keys.RIGHT, "1")
    assert page.saved()["a.png"] == (Mark("dent"),)


def test_a_hidden_selection_does_not_block_the_keys(visit, browser, open_session, few, give):
    give(session := open_session(few), {"a.png": "pit"})
    (page := visit(session)).press(Keys.RIGHT, Keys.SPACE)
    find(browser, "#toolbar input[type=checkbox]")[0].click()  # Hide labelled.
    page.press(Keys.RIGHT, "1")
    assert sorted(page.saved()) == ["a.png", "b.png"]


def test_the_model_is_saved_with_a_threshold_that_was_still_on_its_way(visit, browser, trained, monkeypatch):
    move = trained.move_threshold
    monkeypatch.setattr(trained, "move_threshold", lambda *choice: sleep(2) or move(*choice))
    (page := visit(trained)).click("Decide", "#steps")
    find(browser, "#threshold")[0].send_keys(Keys.HOME)
    page.click("Save", "#steps")
    page.click("Save the model", "#panel")
    page.until((path := trained.home / "model.pyra").exists)
    assert load(path).model_.policy.false_rejects > 0.4


def test_another_class_of_good_parts_asks_for_a_new_training(visit, browser, trained):
    (page := visit(trained)).shows("#guide", "The model is up to date")
    find(browser, ".class-row .plain")[1].click()
    page.click("These are the good parts", ".ask")
    page.shows("#guide", "The class of good parts has changed")


def test_a_finding_is_accepted_only_once_it_shows_and_not_by_the_right_button(
    visit, browser, trained, monkeypatch
):
    arrived, finding = Event(), {"label": "spot", "box": [0, 0, 50, 50], "confidence": 0.996}
    monkeypatch.setattr(evidence, "findings", lambda *_: arrived.wait(60) and [finding])
    before = dict(trained.labels.table.marks)
    (page := visit(trained)).click("Train", "#steps")
    page.click("Proposals")
    page.open_to_draw()
    page.press("a")
    early = dict(page.saved())
    arrived.set()
    assert early == before
    page.shows("#viewer-side", "Accept 1 finding")
    canvas = find(browser, "canvas")[0]
    ActionChains(browser, duration=0).move_to_element_with_offset(canvas, -80, -80).context_click().perform()
    assert page.saved() == before
    ActionChains(browser, duration=0).click().perform()
    assert len(page.saved()) == len(before) + 1


def test_undo_returns_to_the_image_whose_label_it_takes_back(visit, browser, open_session, few, give):
    give(session := open_session(few), {"c.png": "pit"})
    (page := visit(session)).press(Keys.ENTER, "1")
    assert texts(browser, "#viewer-title h2") == ["b.png"]
    page.press("z", holding=Keys.CONTROL)
    assert texts(browser, "#viewer-title h2") == ["a.png"]


def test_only_the_whole_is_shown_as_a_hundred_percent(visit, browser, open_session, few):
    visit(open_session(few))
    script = "import('./static/widgets.js').then(({ percent }) => arguments[1](arguments[0].map(percent)))"
    shown = browser.execute_async_script(script, [0, 0.856, 0.996, 1, 2.5])
    assert shown == ["0%", "86%", "99%", "100%", "250%"]
