"""The threshold, the rules, the part's setup and saving, in a real browser."""

from dataclasses import replace
from io import BytesIO
from threading import Event

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from benchmarks.browser import find, texts
from pyrapool import Region, Sample, load
from pyrapool.data import read_dataset
from pyrapool.workbench import evidence
from pyrapool.workbench import session as sessions
from pyrapool.workbench.inspected import outline_layer
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.table import Mark

GOOD = {f"plain{n:02}.png": "good" for n in range(12)}
SPOTS = {f"spot{n}.png": "spot" for n in range(3)}


def train(session, **choices):
    session.start_training(Choices(unlabelled=False, **choices))
    session.job.wait()
    assert session.job.state == "done", session.job.error
    return session


def type_in(browser, selector, text):
    field = find(browser, selector)[0]
    field.send_keys(Keys.CONTROL, "a")
    field.send_keys(text or Keys.DELETE, Keys.ENTER)


def test_a_good_part_that_was_set_aside_is_shown_and_ruled_on(visit, browser, open_session, parts, give):
    stained = Image.open(parts / "spot0.png")
    stained.paste(0, (20, 12, 30, 22))
    stained.save(parts / "spot0.png")
    give(session := open_session(parts), GOOD | {"spot0.png": "good"})
    (page := visit(train(session))).click("Decide", "#steps")
    assert session.results.set_aside == ["spot0.png"]
    page.shows(".heading", "Good parts that were set aside")
    # Two of n + 1 good parts fail, so 10% takes 19 of them, and there are 13.
    page.shows("#limits", "another 6 for 10%, 26 for 5%")
    assert "Set for" not in texts(browser, "#errors")[0]
    page.click("Rule on 1 part set aside")
    page.click("It is defective", ".ask")
    page.shows(".ask h2", "Which defect?")
    page.press("spot", Keys.ENTER)
    page.stores(GOOD | {"spot0.png": "spot"})


@pytest.mark.slow
def test_a_threshold_outlives_a_training_and_a_restart(
    visit, browser, open_session, parts, give, monkeypatch
):
    give(session := open_session(parts), GOOD | SPOTS)
    page, moved, learned = visit(train(session)), Event(), session.results
    monkeypatch.setattr(sessions, "learn", lambda *_: moved.wait(60) and learned)
    session.start_training(Choices())
    page.click("Decide", "#steps")
    find(browser, "#threshold")[0].send_keys(Keys.HOME)
    page.until(lambda: session.results.position == 0)
    moved.set()
    session.job.wait()
    assert session.results.position == 0

    page.click("Save", "#steps")
    page.shows(".facts", words := session.results.scale.positions[0].words)
    page.until(lambda: find(browser, ".naming button:enabled"))
    type_in(browser, "#model-name", "पुर्ज़ा")
    page.shows(".written", "पुर्ज़ा.pyra")
    assert load(parts / "पुर्ज़ा.pyra").model_.policy.false_rejects > 0.4
    browser.back()
    page.until(lambda: find(browser, "#chart"))

    (page := visit(again := open_session(parts))).click("Save", "#steps")
    page.shows(".earlier", words)
    assert train(again).results.position == 0


def test_two_defects_on_an_image_leave_verdicts_and_a_threshold_chosen_on_the_test_says_so(
    open_session, parts
):
    rows = [f"{name},{label},train" for name, label in (GOOD | SPOTS).items()]
    rows += ["spot0.png,dent,train", "plain12.png,good,test", "spot3.png,spot,test"]
    (parts / "pyrapool-labels.csv").write_text("\n".join(["path,label,split", *rows]))
    shown = (results := train(open_session(parts)).results).as_json()
    assert {each["verdict"] for name, each in shown["proposals"].items() if "spot" in name} == {"fail"}
    assert "learned as one of them: spot0.png" in shown["notes"][0]
    assert read_dataset(parts, no_good=True, notice=lambda _: None).multilabel

    assert (shown["tested"], shown["chosen_on_test"]) == (True, "")
    assert "no longer a test" in dict(results.at(0).contents())["Note"]


def test_the_outline_follows_the_part(plate_inspector, belt):
    layer = Image.open(BytesIO(outline_layer(plate_inspector.model_, Sample(belt((90, 180, 90))))))
    ys, xs = np.nonzero(np.asarray(layer.resize((300, 260)))[..., 3] == 0)
    assert (xs.mean(), ys.mean()) == pytest.approx((90, 180), abs=4)
    assert 80 <= np.ptp(ys) < 120 and 40 <= np.ptp(xs) < 70


@pytest.mark.slow
def test_zones_a_scale_and_a_cycle_time_reach_the_saved_model(
    visit, browser, open_session, parts, give, monkeypatch
):
    monkeypatch.setattr("pyrapool.inference.cycle_time.REPEATS", 1)
    give(session := open_session(parts), GOOD)
    (page := visit(train(session))).click("Part", "#steps")

    def at(*points):
        """Gives the places of these pixels of the 40 x 32 image, from the middle of the canvas."""
        canvas = page.until(lambda: find(browser, ".sketch canvas"))[0]
        page.until(lambda: browser.execute_script(IS_DRAWN, canvas))
        zoom = 0.98 * min(canvas.size["width"] / 40, canvas.size["height"] / 32)
        return [(canvas, round((x - 20) * zoom), round((y - 16) * zoom)) for x, y in points]

    page.click("Draw…")
    start, end = at((16, 8), (34, 26))
    chain = ActionChains(browser, duration=0).move_to_element_with_offset(*start).click_and_hold()
    chain.move_to_element_with_offset(*end).release().send_keys("date", Keys.TAB, "I").perform()
    page.click("Keep the zones")
    page.shows("#guide", "The zones or the cycle time have changed")
    assert session.part.zones_path.read_text().splitlines()[1] == "plain00.png,date,16,8,34,26,ignore"

    page.click("Measure…")
    for end in at((5, 16), (35, 16)):
        ActionChains(browser, duration=0).move_to_element_with_offset(*end).click().perform()
    page.press("6", Keys.ENTER)
    page.until(lambda: session.results.model.policy.mm_per_pixel == pytest.approx(0.2, rel=0.01))
    page.click("Time it")
    page.shows("#panel", "s on this computer")
    type_in(browser, "#cycle_time", "60")
    page.until(lambda: session.part.read().cycle_time == 60)
    page.fits_a_phone()

    assert session.results.as_json()["proposals"]["spot0.png"]["verdict"] == "fail"
    page.click("Train again")
    page.shows("#guide", "Check that all of the part")
    page.click("Save", "#steps")
    page.click("Save the model", "#panel")
    page.shows(".written", "model.pyra")
    saved = load(parts / "model.pyra")
    assert [each.verdict for each in saved.classify([parts / "spot0.png"])] == ["pass"]
    (_, training), (_, scaling) = session.part.read().saved[0].commands[-2:]
    assert training.endswith(f"--zones {session.part.zones_path} --cycle-time 60.0")
    assert scaling.endswith(f"--mm-per-pixel {saved.model_.policy.mm_per_pixel}")


IS_DRAWN = """const { width, height } = arguments[0];
    return width > 300 && arguments[0].getContext("2d").getImageData(width / 2, height / 2, 1, 1).data[3]"""


def test_rules_show_the_parts_that_flip_and_the_saved_model_agrees(visit, browser, open_session, parts, give):
    boxed = {f"spot{n}.png": (Mark("spot"), Mark("spot", Region(20, 12, 30, 22))) for n in range(6)}
    session = open_session(parts, {"detection_steps": 60, "detection_views": 0})
    # Nothing is there, so this mark cannot be found.
    give(session, {"spot6.png": "spot"})
    give(session, GOOD | boxed | {"spot5.png": (*boxed["spot5.png"], Mark("spot", Region(2, 2, 10, 10)))})
    page = visit(train(session, detect=True))
    shown = session.results.as_json()
    assert "spot5.png" in shown["mistakes"]["missed"]
    assert "mAP at IoU 0.5" in [line.name for line in shown["headlines"]]
    assert "leaves out 1 defective image with no box: spot6.png" in shown["notes"][0]
    assert "--detect" in session.results.options
    best, *_ = evidence.findings(session.results.model, session.folder.sample("spot7.png"), session.run)
    assert (best["label"], best["box"]) == ("spot", pytest.approx([20, 12, 30, 22], abs=3))

    page.click("Decide", "#steps")
    page.click("Rules", "#panel")
    type_in(browser, "[name=max_size]", "2 mm")
    page.shows("#rules-problem", "spot: '2 mm' takes a scale")
    type_in(browser, "[name=max_size]", "30")
    type_in(browser, "[name=max_count]", "1")
    page.shows(".heading", "Flipped: these pass by the rules")
    assert session.part.rules_path.read_text().splitlines()[1] == "spot,,1,30 px"
    page.fits_a_phone()

    page.click("Save", "#steps")
    page.click("Save the model", "#panel")
    page.shows(".written", "model.pyra")
    proposals = session.results.as_json()["proposals"]
    saved = load(parts / "model.pyra").classify([parts / name for name in proposals])
    assert [each["verdict"] for each in proposals.values()] == [each.verdict for each in saved]

    # A part whose spot is allowed passes, and is still not proposed as good.
    spotted = session.results.predictions["spot7.png"]
    assert spotted.evidence.unexplained is not None
    allowed = replace(spotted, evidence=replace(spotted.evidence, unexplained=-9.0, near_miss=-9.0))
    (proposal,) = replace(session.results, predictions={"": allowed}).as_json()["proposals"].values()
    assert (proposal["verdict"], proposal["labels"]) == ("pass", ("spot",))

    strict = session.results.at(0).as_json()["proposals"]
    assert "fail" in {
        strict[name]["verdict"] for name, each in proposals.items() if each["verdict"] == "pass"
    }
