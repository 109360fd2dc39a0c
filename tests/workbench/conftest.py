from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pyrapool.core.run import Run
from pyrapool.storage.cache import FeatureCache
from pyrapool.workbench.labels import Change, Edit
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.session import Session
from pyrapool.workbench.table import Mark


@pytest.fixture
def open_session(tiny):
    """Opens sessions on the tiny backbone, and closes them after the test."""
    sessions = []

    def open_(data, settings=(), **options):
        settings = tiny | {"views": False} | dict(settings)
        sessions.append(Session(data, Run(threads=1, cache=FeatureCache()), settings=settings, **options))
        return sessions[-1]

    yield open_
    for session in sessions:
        session.close()


@pytest.fixture(scope="session")
def write_parts():
    """Writes grainy parts under these names. Those named `spot...` have a bright spot at 20, 12, 30, 22."""

    def write(folder, names):
        for seed, name in enumerate(names):
            pixels = np.random.default_rng(seed).normal(100, 8, (32, 40))
            pixels[12:22, 20:30] += 110 * (folder / name).name.startswith("spot")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name, "PNG")
        return folder

    return write


@pytest.fixture
def few(write_parts, tmp_path):
    return write_parts(tmp_path / "photos", ["a.png", "b.png", "c.png"])


@pytest.fixture
def parts(write_parts, tmp_path):
    names = [*(f"plain{n:02}.png" for n in range(16)), *(f"spot{n}.png" for n in range(8))]
    return write_parts(tmp_path / "photos", names)


@pytest.fixture(scope="session")
def give():
    """Gives images their marks, as a page that is up to date would. A string is a label of the image."""

    def give_(session, marks):
        now = session.labels.table.marks
        after = {name: (Mark(each),) if isinstance(each, str) else each for name, each in marks.items()}
        session.edit(Edit(changes=[Change(name=n, before=now.get(n, ()), after=after[n]) for n in after]))

    return give_


@pytest.fixture(scope="session")
def browser():
    """One browser for all the workbench's tests."""
    from benchmarks.browser import has_chromium, open_chromium

    if not has_chromium():
        pytest.skip("needs chromium and chromedriver")
    with open_chromium() as driver:
        yield driver


@pytest.fixture(scope="session")
def server():
    """One server, at `address`, for whichever `app` is set."""
    from benchmarks.browser import serving

    async def dispatch(scope, receive, send):
        if scope["type"] == "http":
            await shared.app(scope, receive, send)

    shared = SimpleNamespace()
    with serving(dispatch) as shared.address:
        yield shared


@pytest.fixture
def visit(browser, server):
    """Opens a session's page, and fails the test if the page logs an error."""
    from benchmarks.browser import find, resize
    from pyrapool.workbench.app import make_app
    from tests.workbench.page import Page

    def open_page(session):
        browser.get("about:blank")
        server.app = make_app(session)
        resize(browser, 1280)
        browser.get(server.address)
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
