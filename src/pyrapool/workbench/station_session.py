"""The workbench on a station's records: training gives way to an update of a recipe's model."""

from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from pyrapool.core.errors import DataError, TrainingError
from pyrapool.core.run import Run
from pyrapool.data.messages import counted, reading
from pyrapool.station.records import Records
from pyrapool.station.settings import read_settings
from pyrapool.storage.locking import checksum
from pyrapool.storage.model_file import load_model
from pyrapool.workbench.jobs import Job
from pyrapool.workbench.kept_parts import DAYS, KeptImages
from pyrapool.workbench.labels import ConflictError, Edit
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.results import Results
from pyrapool.workbench.session import Session
from pyrapool.workbench.updating import StationResults, update_model


class StationSession(Session):
    """One station's kept parts. Their labels are in a table in the records folder, as any folder's are.

    Args:
        data: the station's file, or else its records folder. Only the file says where the line's models are.
        run, home: as `Session` takes them.

    Raises:
        PyrapoolError: the file cannot be used, or no model has judged a part whose image was kept.
    """

    folder: KeptImages

    def __init__(self, data: Path, run: Run, home: Path | None = None) -> None:
        station = read_settings(data) if data.suffix == ".toml" else None
        self._on_the_line = station.recipes if station else {}
        self._installed: object = None
        (folder := KeptImages(station.records if station else data)).scan(lambda _: None)
        if not (recipes := [part.recipe for part in folder.parts.values() if part.recipe in folder.models]):
            raise DataError(
                f"{folder.root}: no model has judged a part whose image is kept there. To make the first "
                f"model, open the images under {folder.root / 'collected'}."
            )
        super().__init__(folder.root, run, home, folder=folder)
        self.choose_recipe(recipes[0])

    def status(self) -> dict[str, Any]:
        results, marks = self.trained(), self.labels.table.marks
        line = self._on_the_line.get(results.recipe)
        return super().status() | {
            "changed": sum(marks.get(name) != results.marks.get(name) for name in results.parts),
            "station": {"line": line and str(line), "installed": self._installed is results.model},
        }

    def choose_recipe(self, recipe: int) -> None:
        """Shows the parts and the present model of a recipe. An update that was not saved is dropped."""
        if self.job and self.job.is_running:
            raise TrainingError("The workbench is still busy. Wait for it, or cancel what it is doing.")
        model = load_model(self._model_file(recipe))
        self._show(StationResults(model, model, {}, [], None, recipe=recipe))

    def scan(self) -> None:
        with self._revising:
            super().scan()
            self._show(self.trained())

    def start_grouping(self) -> None:
        """The parts are sorted by what the station said of them, and not by their looks."""

    def start_training(self, choices: Choices) -> None:
        """Starts to update the recipe's model with its labelled parts."""

        def work(run: Run) -> None:
            earlier, marks = self.trained(), self.labels.table.marks
            file = self._model_file(earlier.recipe)
            update = update_model(file, self.folder, list(earlier.parts), marks, run)
            assert isinstance(run.progress, Job)
            model, notes = update.classifier.model_, list(dict.fromkeys(run.progress.notes))
            self._show(
                StationResults(model, model, marks, [], None, notes, recipe=earlier.recipe, update=update)
            )

        self._start("update", work)

    def start_installing(self, accept_worse: bool) -> None:
        """Starts to replace the recipe's model file, which the station then takes up. The old one is kept."""
        results = self.trained()
        if (update := results.update) is None or (path := self._on_the_line.get(results.recipe)) is None:
            raise TrainingError("That takes an update, in a workbench opened on the station's file.")
        if update.worse and not accept_worse:
            raise ConflictError(f"The new model is worse: {update.worse}.")

        def work(_: Run) -> None:
            if path.exists():
                with reading(path):
                    Records(self.folder.root, inf).add_model(checksum(path), path.read_bytes())
            update.classifier.save(path)
            self._installed = results.model

        self._start("save", work)

    def trained(self) -> StationResults:
        assert isinstance(self.results, StationResults)
        return self.results

    def _show(self, results: StationResults) -> None:
        """Publishes the results with their recipe's parts, and offers its labels as classes."""
        recipes = sorted({part.recipe for part in self.folder.parts.values()} & set(self.folder.models))
        parts = {name: part for name, part in self.folder.parts.items() if part.recipe == results.recipe}
        results, setup = replace(results, recipes=recipes, parts=parts), self.labels.setup
        classes = tuple(dict.fromkeys([*setup.classes, *results.known_labels]))
        if (
            wanted := setup.model_copy(update={"classes": classes, "good": results.model.policy.good})
        ) != setup:
            self.labels.apply(Edit(setup=(setup, wanted)))
        self._publish(results)

    def _model_file(self, recipe: int) -> Path:
        files = (self._on_the_line.get(recipe), self.folder.models.get(recipe))
        if found := next((file for file in files if file and file.is_file()), None):
            return found
        raise DataError(f"The model of recipe {recipe} is not in {self.folder.root / 'models'}. Put it back.")

    def _commands(self, results: Results, path: Path) -> list[tuple[str, str]]:
        return []

    def _prefetch(self, run: Run) -> None:
        """An update has few images, and they are read when it starts."""

    def _notice_missing(self) -> None:
        if missing := [name for name in self.labels.table.marks if name not in self.folder.files]:
            amount = counted(len(missing), "labelled part")
            self._notice(f"Left out, as over {DAYS} days old or deleted by the station: {amount}.")
