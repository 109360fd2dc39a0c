"""All that one running workbench holds: the folder, its labels, the last training and the jobs."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

from pyrapool.core.cancellation import check_cancelled
from pyrapool.core.errors import DataError, OutputError, TrainingError
from pyrapool.core.run import POLL_SECONDS, Run
from pyrapool.core.sample import Planes
from pyrapool.data.layouts.tables import WORKBENCH_TABLE
from pyrapool.data.messages import counted, examples
from pyrapool.data.planes import ALL_PLANES
from pyrapool.inference.cycle_time import cycle_times
from pyrapool.storage.atomic import make_folder
from pyrapool.storage.locking import checksum
from pyrapool.training.pacing import TIMED_IMAGES
from pyrapool.workbench import saving
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.importing import Existing
from pyrapool.workbench.jobs import Job
from pyrapool.workbench.labels import ConflictError, Edit, Labels, renamed_classes
from pyrapool.workbench.learning import Choices, learn, propose
from pyrapool.workbench.lookalikes import find_lookalikes
from pyrapool.workbench.part import PartSetup, SavedModel
from pyrapool.workbench.pictures import Pictures
from pyrapool.workbench.results import Results
from pyrapool.workbench.table import Table

# After more new labels than this, the next training is likely to take other views, or none.
MAX_PREFETCHED = 100


class Session:
    """One open folder. Every tab shows the same session, and any thread may call it.

    Args:
        data: a folder of images, with or without labels; or a table or export that lists images.
        run: the threads, the device and the feature cache.
        home: where the label table and the models are written; by default, in the images' folder.
        settings: those of the default method that differ from their defaults.
        planes: the channels and the projection of a microscope's TIFF.
        images, label_from, format: how to read any labels in `data`, as `read_dataset` takes them.
        folder: lists the images of `data`, if they are not simply all that it holds.

    Raises:
        DataError: there is no image.
        OutputError: `home` cannot be written.
    """

    def __init__(
        self,
        data: Path,
        run: Run,
        home: Path | None = None,
        settings: dict[str, Any] | None = None,
        planes: Planes = ALL_PLANES,
        images: Path | None = None,
        label_from: str | None = None,
        format: str | None = None,
        folder: Folder | None = None,
    ) -> None:
        self.run, self._settings, self._lock = run, settings or {}, RLock()
        # A page that outlives its server must not take the next one's version numbers for this one's.
        self._id, self._versions = secrets.token_hex(4), {"images": 0, "groups": 0, "results": 0, "part": 0}
        self.notices: list[str] = []
        self.groups: list[list[str]] = []
        self.results: Results | None = None
        self.job: Job | None = None
        self.grouping: Job | None = None
        self.prefetching: Job | None = None
        self._prefetched: set[str] = set()
        self._revising = RLock()
        self._saved: dict[str, Any] = {}
        self._good_at_training: str | None = None
        self._part_at_training: object = None

        data = data.parent if data.name == WORKBENCH_TABLE else data
        is_resumed = folder or (data.is_dir() and ((home or data) / WORKBENCH_TABLE).exists())
        existing = None if is_resumed else Existing(data, images, label_from, format, self._notice)
        self.folder = folder or Folder(existing.root() if existing else data, planes)
        self.home = Path(os.path.realpath(home or self.folder.root))
        self.pictures = Pictures(self.folder, run)
        self.folder.scan(self._notice)
        if not self.folder.files:
            raise DataError(" ".join([f"No images in {data}. Give a folder of image files.", *self.notices]))
        try:
            make_folder(self.home)
        except OutputError as error:
            raise OutputError(f"{error} Name one for the labels and models with --output FOLDER.") from None
        first = existing.as_table(self.folder, self._notice) if existing else Table()
        self.labels = Labels(self.home, self.folder, first, self._notice)
        self.part = PartSetup(self.home, self.folder)
        self._imported = existing.layout if existing and first.marks else ""
        if self._imported and self.labels.is_written:
            self._notice(f"The labels are those of {self.labels.path}, and not of {data}.")
        self._notice_missing()

    def status(self) -> dict[str, Any]:
        """Gives what changes by the second, and the version of everything else."""
        self.labels.refresh()
        results, marks = self.results, self.labels.table.marks
        changed = {name for name, _ in marks.items() ^ results.marks.items()} if results else ()
        return {
            "session": self._id,
            "versions": self._versions | {"labels": self.labels.version},
            "job": self.job and self.job.status(),
            "grouping": self.grouping and self.grouping.status(),
            "notices": self.notices,
            "problem": self.labels.problem,
            "gone": self.labels.is_gone,
            "renamed": renamed_classes(results.marks, marks) if results and changed else {},
            "imported": "" if self.labels.is_written else self._imported,
            "changed": len(changed),
            "good_changed": results is not None and self.labels.good != self._good_at_training,
            "part_changed": results is not None and self.part.for_training() != self._part_at_training,
            "saved": {kind: saved for kind, (model, saved) in self._saved.items() if self._is_current(model)},
        }

    def scan(self) -> None:
        """Lists the folder again, and looks for the look-alikes among any new images."""
        with self._lock:
            earlier = list(self.folder.files)
            self.folder.scan(self._notice)
            if list(self.folder.files) != earlier:
                self._versions["images"] += 1
                self._notice_missing()
                self.start_grouping()

    def edit(self, edit: Edit) -> tuple[int, int]:
        """Does what `Labels.apply` does, and starts on the next training's work for the new labels."""
        versions = self.labels.apply(edit)
        with self._lock:
            if self.results and not (self.prefetching and self.prefetching.is_running):
                self.prefetching = Job("prefetch", self._prefetch, self.run)
        return versions

    def start_grouping(self) -> None:
        """Starts to look for look-alikes in the background. It pauses while any other job runs."""

        def work(run: Run) -> None:
            from pyrapool.methods.pretrained.settings import PretrainedSettings

            for groups in find_lookalikes(
                self.folder, PretrainedSettings(**self._settings), run, self._give_way
            ):
                run.check_cancelled()
                self.groups = groups
                self._versions["groups"] += 1

        if self.grouping:
            self.grouping.cancel()
        self.grouping = Job("group", work, self.run)

    def start_training(self, choices: Choices) -> None:
        """Starts to train and then to propose. The earlier model stays until the new one is ready."""

        def work(run: Run) -> None:
            good, part = self.labels.good, self.part.for_training()
            results = learn(self.labels, self.folder, self._settings, choices, self.part, run)
            run.check_cancelled()
            assert isinstance(run.progress, Job)
            self._good_at_training, self._part_at_training = good, part
            with self._revising:  # The threshold and the rules may have been changed meanwhile.
                self._publish(replace(results, notes=run.progress.notes).under(self.part))
            for proposals in propose(results, self.folder, run):
                with self._revising:
                    self._publish(replace(self.trained(), **proposals))

        self._start("train", work)

    def move_threshold(self, position: int, policy: dict[str, float]) -> None:
        """Gives the model the threshold at this place of its scale, which the sender saw as `policy`."""
        with self._revising:
            results = self.trained()
            offered = dict(enumerate(results.scale.positions)) if results.scale else {}
            if position not in offered or offered[position].policy != policy:
                raise ConflictError("The model has just been trained again. Choose its threshold anew.")
            self.part.store(threshold={} if results.scale and position == results.scale.first else policy)
            self._publish(results.at(position))

    @contextmanager
    def changing_part(self) -> Iterator[PartSetup]:
        """Yields the part's setup. What is stored in it within the block then holds for the model."""
        with self._revising:
            yield self.part
            self._versions["part"] += 1
            if self.results:
                self._publish(self.results.under(self.part))

    def start_timing(self) -> None:
        """Starts to measure the model's cycle time on a few of its images, good ones if there are any."""
        results = self.trained()
        names = [name for name in results.marks if name in self.folder.files]
        names.sort(key=lambda name: results.marks[name][0].label != results.model.policy.good)

        def work(run: Run) -> None:
            with run.progress.task("Measuring the cycle time", None):
                times = cycle_times(results.model, run, list(map(self.folder.sample, names[:TIMED_IMAGES])))
            with self._revising:
                self._publish(replace(self.trained(), cycle=times))

        self._start("time", work)

    def start_saving(self, request: saving.Saving) -> None:
        """Starts to write the model, with its present threshold."""
        results, path = self.trained(), request.destination(self.home)

        def work(run: Run) -> None:
            saving.save(results, path, replace(run, device="cpu"))
            commands = self._commands(results, path)
            facts = {"checksum": checksum(path), "contents": results.contents(), "commands": commands}
            saved = SavedModel.model_validate({"path": str(path), **facts})
            self._saved = self._saved | {request.kind: (results.model, saved.model_dump())}
            if request.kind == "pyra":
                with self._revising:
                    earlier = [each for each in self.part.read().saved if each.path != saved.path]
                    self.part.store(saved=[saved, *earlier])
                self._versions["part"] += 1

        self._start("save", work)

    def trained(self) -> Results:
        """Gives the results of the last training, or raises `TrainingError` if there has been none."""
        if self.results is None:
            raise TrainingError("There is no model yet. Train one first.")
        return self.results

    def close(self) -> None:
        """Stops the jobs, and gives them a moment to clear up."""
        jobs = list(filter(None, (self.grouping, self.prefetching, self.job)))
        for job in jobs:
            job.cancel()
        for job in jobs:
            job.wait(2)

    def _commands(self, results: Results, path: Path) -> list[tuple[str, str]]:
        return saving.commands(results, path, self.labels.path, self.part.rules_path)

    def _prefetch(self, run: Run) -> None:
        """The extra views of newly labelled images are most of a retraining, and the cores are idle now."""

        def prefetch(name: str) -> None:
            self._give_way()
            model = self.trained().model
            with suppress(DataError):  # Training says which images cannot be read.
                model.predictor.prefetch(model.view(self.folder.sample(name)), run)

        while True:
            new = [name for name in self.labels.table.marks if name not in self.trained().marks]
            names = [name for name in new if name not in self._prefetched]
            if not names or len(new) > MAX_PREFETCHED:
                return
            self._prefetched.update(names)
            list(run.map(prefetch, names))

    def _give_way(self) -> None:
        while self.job and self.job.is_running:
            check_cancelled()
            self.job.wait(POLL_SECONDS)

    def _start(self, kind: str, work: Callable[[Run], None]) -> None:
        with self._lock:
            if self.job and self.job.is_running:
                raise TrainingError("The workbench is still busy. Wait for it, or cancel what it is doing.")
            self.job = Job(kind, work, self.run)

    def _publish(self, results: Results) -> None:
        with self._lock:
            self.results = results
            self._versions["results"] += 1

    def _is_current(self, model: object) -> bool:
        return self.results is not None and self.results.model is model

    def _notice(self, message: str) -> None:
        if message not in self.notices:
            self.notices.append(message)

    def _notice_missing(self) -> None:
        if missing := [name for name in self.labels.table.marks if name not in self.folder.files]:
            amount = counted(len(missing), "labelled image")
            self._notice(f"Not in the folder, but kept in the table: {amount} ({examples(missing)}).")
