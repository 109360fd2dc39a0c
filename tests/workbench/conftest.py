import numpy as np
import pytest
from PIL import Image

from pyrapool.core.run import Run
from pyrapool.storage.cache import FeatureCache
from pyrapool.workbench.labels import Change, Edit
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
