"""The models among which the controller chooses."""

from collections.abc import Callable
from pathlib import Path

from pyrapool.core.errors import ModelFileError, PyrapoolError
from pyrapool.core.run import Run
from pyrapool.deploy.live_model import LiveModel, Loaded
from pyrapool.inference.cycle_time import cycle_times
from pyrapool.station.judging import Conditions


class Recipes:
    """Holds every recipe's model in memory, so that a change of recipe takes no time.

    Args:
        files: the model file of each recipe. One that does not exist yet is loaded when it does.
        keep: is given the checksum and the bytes of each model before it is used.

    Attributes:
        seconds: how long each model took on a trial image, by its checksum.

    Raises:
        PyrapoolError: a file that exists is not usable.
    """

    def __init__(self, files: dict[int, Path], keep: Callable[[str, bytes], None], run: Run) -> None:
        self._files, self._keep, self._run = files, keep, run
        self._conditions = Conditions(run.progress)
        self._live: dict[Path, LiveModel] = {}
        self.seconds: dict[str, float | None] = {}
        for path in files.values():
            self._load(path)

    def current(self, recipe: int) -> Loaded | None:
        """Returns a recipe's model, if it has one."""
        live = self._live.get(self._files[recipe]) if recipe in self._files else None
        return live.current if live else None

    def refresh(self) -> None:
        """Takes up the files that have changed or come. It may take seconds."""
        for path in set(self._files.values()):
            try:
                self._live[path].refresh() if path in self._live else self._load(path)
            except PyrapoolError as error:
                self._conditions.set(f"{path} is damaged", str(error))

    def _load(self, path: Path) -> None:
        def prepare(loaded: Loaded, content: bytes) -> None:
            if not loaded.model.gives_verdicts:
                raise ModelFileError(
                    f"{path}: gives no verdicts. Train it with a class of good parts (--good)."
                )
            self._keep(loaded.checksum, content)
            # The first image takes far longer than the others, so it must not be a part.
            self.seconds[loaded.checksum] = (
                cycle_times(loaded.model, self._run).median if loaded.model.image_size else None
            )

        if path not in self._live and path.exists():
            self._live[path] = LiveModel(path, self._run.progress, prepare)
        missing = f"{path} does not exist. Until it does, its parts get the verdict review."
        self._conditions.set(str(path), None if path in self._live else missing, f"{path} is now in use.")
