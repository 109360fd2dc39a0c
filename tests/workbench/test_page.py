"""The workbench, in a real browser."""

from time import sleep

from selenium.webdriver import Keys

from benchmarks.browser import find, texts
from pyrapool import load
from pyrapool.core.errors import OutputError
from pyrapool.workbench.app import make_app
from pyrapool.workbench.table import Mark

MARKUP = "<b>x</b>"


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
    page.open_menu("dent")
    page.click("Merge into", ".ask")
    page.click("pit", ".ask")
    page.stores(dict.fromkeys(three, "pit"))
    page.press("z", holding=Keys.CONTROL)
    page.stores(three)
    page.open_menu("pit")
    page.click("Rename", ".ask")
    page.press("pore", Keys.ENTER)
    page.stores({"a.png": "pore", "b.png": "pore", "c.png": "dent"})
    browser.refresh()
    page.shows("#classes", "pore")
    page.press(Keys.RIGHT, "1", Keys.DELETE)
    page.stores({"b.png": "dent", "c.png": "dent"})


def test_all_that_is_refused_is_taken_back_and_said(visit, browser, open_session, few, give, monkeypatch):
    def fail(path, _):
        raise OutputError(f"{path}: cannot be written: No space left on device.")

    give(session := open_session(few), {"c.png": "dent"})
    page = visit(session)
    with monkeypatch.context() as full_disk:
        full_disk.setattr("pyrapool.workbench.labels.write_atomically", fail)
        page.press(Keys.RIGHT, "11")
        page.shows("#alarms", "Not saved: 2 changes to 2 images (a.png, b.png)")
        page.until(lambda: len(find(browser, ".tile .chip")) == 1)
    page.press(Keys.HOME, "11")
    page.shows("#history", "Labels saved")

    give(session, {"b.png": "pit"})  # From another tab.
    page.press("z", holding=Keys.CONTROL)
    page.shows("#toast", "Not undone: Labelled 1 image as dent. Another tab")
    page.shows(".tile[title='b.png'] .chip", "pit")
    assert texts(browser, "#alarms") == [""]

    session.labels.path.unlink()
    page.shows("#alarms", "is gone")
    assert "saved" not in texts(browser, "#history")[0]
    page.click("Write it again")
    page.shows("#history", "Labels saved")
    assert open_session(few).labels.table.marks == session.labels.table.marks


def test_changes_wait_for_a_workbench_that_was_killed(visit, browser, server, open_session, few, give):
    give(session := open_session(few), {"c.png": "dent"})
    page = visit(session)
    browser.execute_script("window.send = fetch; window.fetch = () => Promise.reject()")
    page.press(Keys.RIGHT, "11")
    page.shows("#alarms", "Not saved yet: 2 changes")
    page.session = open_session(few)
    server.app = make_app(page.session)
    browser.execute_script("window.fetch = send")
    page.stores(dict.fromkeys(["a.png", "b.png", "c.png"], "dent"))
    page.until(lambda: texts(browser, "#alarms") == [""])


def test_only_the_images_in_view_are_on_the_page_or_take_a_key(visit, browser, open_session, few, give):
    for number in range(1000):
        (few / f"n{number}.png").hardlink_to(few / "a.png")
    give(session := open_session(few), {"c.png": "pit"})
    (page := visit(session)).press(Keys.RIGHT, Keys.SPACE, Keys.END)
    page.until(lambda: find(browser, ".tile[title='n999.png'] img[src]"))
    assert len(find(browser, ".tile")) < 80
    page.press("1")
    assert sorted(page.saved()) == ["c.png"]
    page.press("1")  # The first has brought the selection into view.
    assert sorted(page.saved()) == ["a.png", "c.png"]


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


def test_the_model_follows_a_renamed_class_but_not_another_good_one(visit, browser, trained):
    (page := visit(trained)).shows("#guide", "The model is up to date")
    page.open_menu("spot")
    page.click("Rename", ".ask")
    page.press("pore", Keys.ENTER)
    page.click("Train", "#steps")
    page.click("Proposals")
    page.click("Accept", ".heading:has(h2[title='Proposed: pore'])")
    assert page.saved()["spot7.png"] == (Mark("pore"),)

    page.press("zz", holding=Keys.CONTROL)
    page.until(lambda: "spot" in trained.labels.setup.classes)
    page.saved()
    page.open_menu("spot")
    page.click("These are the good parts", ".ask")
    page.shows("#guide", "The class of good parts has changed")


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
