"""From a station's records to an updated model on the line."""

import pytest
from PIL import Image

from benchmarks.browser import texts
from pyrapool import Classifier, load
from pyrapool.core.errors import DataError, TrainingError
from pyrapool.core.run import Progress, Run
from pyrapool.storage.locking import checksum
from pyrapool.workbench.kept_parts import is_station
from pyrapool.workbench.labels import ConflictError
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.station_session import StationSession
from tests.station.conftest import Station, free_port

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.run.Notice")


@pytest.fixture
def line(tiny, parts, tmp_path):
    """The file of a station that has rejected four parts with a spot. The operator says that two are good."""
    stained = Image.open(parts / "plain15.png")
    stained.paste(0, (4, 4, 14, 14))
    images = [*sorted(parts.glob("plain*"))[:14], stained]
    Classifier(views=False, threads=1, **tiny).fit(images, ["good"] * 14 + ["stain"]).save(
        tmp_path / "m.pyra"
    )
    (tmp_path / "replay").mkdir()
    for number in range(4):
        (parts / f"spot{number}.png").rename(tmp_path / f"replay/{number}.png")
    stained.save(tmp_path / "replay/4.png")
    settings = (
        f"camera = 'replay:replay'\ndeadline = 60\n[recipes]\n1 = 'm.pyra'\n[page]\nport = {free_port()}"
    )
    (file := tmp_path / "line.toml").write_text(settings)
    station = Station(file, Progress())
    for number in range(1, 6):
        assert station.ask(number)[1] != "pass"
        if number < 3:
            station.cycle.records.dispute(station.last.line, station.last.frame, "good")
    station.cycle.records.dispute(station.last.line, station.last.frame, "rust|oil")  # No class is so named.
    station.stop()
    return file


def refuse_as_looser(old, new, rows, accept_looser, run):
    if not accept_looser:
        raise TrainingError("The update would let through defects that the model stops.")


def test_disputed_parts_update_the_model_on_the_line(visit, browser, line, monkeypatch):
    old, session = checksum(model := line.with_name("m.pyra")), StationSession(line, Run(threads=1))
    (page := visit(session)).shows(".heading", "Disputed by the operator")
    assert len(session.folder.files) == 5
    page.fits_a_phone()
    page.click("Accept 2")
    with monkeypatch.context() as patch:
        patch.setattr("pyrapool.training.update.check_no_looser", refuse_as_looser)
        page.click("Update", "#guide")
        page.shows("#guide", "The new model is worse")
    with pytest.raises(ConflictError, match="passes defects from its training"):
        session.start_installing(accept_worse=False)

    page.press("t")
    page.shows("#guide", "Check the parts that flip")
    assert "False rejects, of those that you labelled\t2 of 2\t0 of 2" in texts(browser, "#panel tr")
    page.shows(".heading", "Unlabelled, and now pass")
    page.fits_a_phone()

    page.click("Save", "#steps")
    page.click("Put it on the line")
    assert checksum(model) == old
    page.click("Replace it", ".ask")
    page.shows("#guide", "The new model is on the line")
    assert (load(model).model_.parent, checksum(session.home / f"models/{old}.pyra")) == (old, old)
    assert [each.verdict for each in load(model).classify([line.parent / "replay/0.png"])] == ["pass"]

    # Fed back again, they would pass, and be taken for a sample of the line.
    session.start_training(Choices())
    page.shows("#alarms", "learned every labelled part already")
    assert is_station(session.home)
    assert StationSession(session.home, Run(threads=1)).labels.table.marks == session.labels.table.marks


def test_a_station_that_has_judged_nothing_is_refused(tmp_path):
    (file := tmp_path / "line.toml").write_text("camera = 'replay:replay'\n[page]")
    with pytest.raises(DataError, match="no model has judged a part"):
        StationSession(file, Run(threads=1))
