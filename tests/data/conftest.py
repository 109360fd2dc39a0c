import numpy as np
import pytest
from PIL import Image

from pyrapool.core.wording import on_the_command_line


@pytest.fixture(autouse=True)
def options_as_flags():
    with on_the_command_line():
        yield


@pytest.fixture
def put(tmp_path):
    """Writes a different 20 x 10 grey PNG at each of some paths under `tmp_path`, whatever its suffix."""
    random = np.random.default_rng(0)

    def put(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (10, 20), np.uint8)).save(tmp_path / name, "PNG")
        return tmp_path

    return put


class Notices(list):
    """Collects the notices that it is called with."""

    def __call__(self, message):
        self.append(message)

    @property
    def text(self):
        return "\n".join(self)


@pytest.fixture
def heard():
    return Notices()
