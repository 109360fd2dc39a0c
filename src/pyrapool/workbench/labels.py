"""The accepted labels, which are on disk before a change counts as made."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock

from pydantic import BaseModel, ValidationError

from pyrapool.core.errors import DataError, PyrapoolError
from pyrapool.core.limits import check_class_count
from pyrapool.core.sample import Region
from pyrapool.data.layouts.sheets import check_cell
from pyrapool.data.layouts.tables import WORKBENCH_TABLE
from pyrapool.data.messages import Notify, counted, examples, open_regular, reading
from pyrapool.data.names import is_good, natural_key, normal_name
from pyrapool.storage.atomic import keep_earlier, write_atomically
from pyrapool.storage.locking import sole_writer
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.outlines import fits_a_cell
from pyrapool.workbench.table import Mark, Marks, Table, read_table, write_table

SETUP_FILE = ".pyrapool-workbench.json"
MAX_NAME_LENGTH = 100


class ConflictError(PyrapoolError):
    """A request would overwrite something that its sender has not seen."""


class Setup(BaseModel, frozen=True):
    """What the table cannot say. No label depends on it.

    Attributes:
        classes: in the order of their keys, with those that have no image yet.
        good: the class of good parts, if it is not named good or ok.
        several: whether a key adds a label to those that an image has, instead of replacing them.
        dismissed: the image and the box of each finding that the user has turned down.
    """

    classes: tuple[str, ...] = ()
    good: str | None = None
    several: bool = False
    dismissed: tuple[tuple[str, Region], ...] = ()


class Change(BaseModel):
    """The marks that an image is to have, and those that the sender saw on it."""

    name: str
    before: tuple[Mark, ...]
    after: tuple[Mark, ...]


class Edit(BaseModel):
    """Changes that are made all together or not at all.

    Attributes:
        setup: its value before and after.
        table: the path that the sender takes the table to have. Another workbench may since have its port.
    """

    changes: list[Change] = []
    setup: tuple[Setup, Setup] | None = None
    table: str | None = None


class Labels:
    """The label table of a folder, which other tabs, processes and programs may change too.

    Every edit says what it replaces, and is refused if that is no longer there (compare-and-swap). An edit
    that has already been made is not refused, so a page that got no answer can send it again.

    Attributes:
        path: the table's file. It is first written with the first change.
        table, setup: as they are on disk. They are replaced and never altered, so reading takes no lock.
        version: grows with each change, from whatever source.
        problem: why the file cannot be read, if so. Nothing is written over it meanwhile.
        is_gone: whether the file has been deleted or moved. The next edit writes it again.
    """

    def __init__(self, home: Path, folder: Folder, first: Table, notice: Notify) -> None:
        """Opens the table in the folder `home`, or starts from the labels `first` if there is none."""
        self.path, self.table, self.setup = home / WORKBENCH_TABLE, first, Setup()
        self.version, self.problem, self.is_gone = 0, "", False
        self._folder, self._notice, self._lock = folder, notice, RLock()
        self._content: bytes | None = None
        self._unreadable: bytes | None = None
        self._setup_content: bytes | None = None
        self._with_own_cells: set[str] = set()
        self.refresh()
        self.setup = self._completed(self.setup)

    @property
    def good(self) -> str | None:
        """The class of good parts."""
        return next((name for name in self.setup.classes if is_good(name, self.setup.good)), None)

    @property
    def is_written(self) -> bool:
        return self._content is not None

    def refresh(self) -> None:
        """Takes up whatever another program has written."""
        with self._lock:
            try:
                content = _read_if_there(self.path)
                self.is_gone = content is None and self.is_written
                if content is None or content == self._content:
                    self._unreadable, self.problem = None, ""
                elif content != self._unreadable:
                    self._unreadable = content  # Until it proves otherwise.
                    self._take(read_table(self.path, self._folder), content)
                    self._unreadable, self.problem = None, ""
            except PyrapoolError as error:
                self.problem = str(error)
            with suppress(DataError, ValidationError):  # The setup can change while the table does not.
                content = _read_if_there(self.path.with_name(SETUP_FILE))
                if self.is_written and content and content != self._setup_content:
                    self.setup = self._completed(Setup.model_validate_json(content))
                    self._setup_content = content
                    self.version += 1

    def apply(self, edit: Edit) -> tuple[int, int]:
        """Writes an edit to disk, and returns the version before and after it.

        Raises:
            ConflictError: something that it replaces has changed meanwhile.
            PyrapoolError: it is not valid, or the file cannot be read or written. No label has changed.
        """
        if edit.table not in (None, str(self.path)):
            raise ConflictError("The workbench has been started again on another folder.")
        with self._writing():
            first, marks = self.version, dict(self.table.marks)
            if stale := [c.name for c in edit.changes if marks.get(c.name, ()) not in (c.before, c.after)]:
                raise ConflictError(f"Another tab or program has just changed {examples(stale)}. Look again.")
            if edit.setup and self.setup not in edit.setup:
                raise ConflictError("Another tab has just changed the classes or findings. Look again.")
            setup = edit.setup[1] if edit.setup else self.setup
            self._check(edit, setup)
            marks |= {change.name: change.after for change in edit.changes}
            self._write(replace(self.table, marks={name: each for name, each in marks.items() if each}))
            setup = self._completed(setup)
            try:
                write_atomically(self.path.with_name(SETUP_FILE), content := setup.model_dump_json().encode())
                self._setup_content = content
            except PyrapoolError:
                if edit.setup and not edit.changes:  # Otherwise the labels are safe, and so the edit is made.
                    raise
            self.setup = setup
            self.version += 1
            return first, self.version

    @contextmanager
    def frozen(self) -> Iterator[Marks]:
        """Makes sure that the file holds the marks that this yields, for the length of the block."""
        with self._writing():
            self._write(self.table)
            yield self.table.marks

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, sole_writer(self.path):
            self.refresh()
            if self.problem:
                raise DataError(self.problem)
            yield

    def _write(self, table: Table) -> None:
        content = write_table(table, self.path, self._folder)
        if content != _read_if_there(self.path):
            # `train` refuses a row with no label, so it goes, and the user's own cells would go with it.
            if dropped := sorted(self._with_own_cells - table.marks.keys()):
                self._keep_copy(f"With no label, {examples(dropped)} can have no row in {self.path.name}.")
            write_atomically(self.path, content)
        self.table, self._content, self.is_gone = table, content, False
        self._with_own_cells = table.with_own_cells() & table.marks.keys()

    def _keep_copy(self, cause: str) -> None:
        copy = keep_earlier(self.path, self._content or b"")
        self._notice(f"{cause} The table as it was before is kept as {copy.name}.")

    def _take(self, table: Table, content: bytes) -> None:
        """A spreadsheet that was left open saves an old state, so what it drops is kept in a copy."""
        lost = [
            name for name, marks in self.table.marks.items() if not {*marks} <= {*table.marks.get(name, ())}
        ]
        if lost and self._content is not None:
            try:
                self._keep_copy(
                    f"Another program has changed or removed the labels of {counted(len(lost), 'image')} in "
                    f"{self.path.name}: {examples(lost)}."
                )
            except PyrapoolError:
                self._unreadable = None  # It is tried again once there is room.
                raise
        self.table, self._content, self._with_own_cells = table, content, table.with_own_cells()
        self.setup = self._completed(self.setup)
        self.version += 1

    def _completed(self, setup: Setup) -> Setup:
        """Adds the classes that only the table has."""
        used = {mark.label for marks in self.table.marks.values() for mark in marks} - {""}
        classes = tuple(dict.fromkeys([*setup.classes, *sorted(used, key=natural_key)]))
        good = setup.good if setup.good in classes else None
        return setup.model_copy(update={"classes": classes, "good": good})

    def _check(self, edit: Edit, setup: Setup) -> None:
        marks = [mark for change in edit.changes for mark in change.after]
        names = {*setup.classes, *(mark.label for mark in marks if mark.label)}
        check_class_count(len(names))
        for name in names.difference(self.setup.classes):
            check_cell("The name", name)
            if not is_class_name(name):
                raise DataError(f"A class takes a name of 1 to {MAX_NAME_LENGTH} characters, without a |.")
        for change in edit.changes:
            # An image that has gone keeps its rows, whose class can still be renamed.
            if change.name not in self.table.marks and change.name not in self.table.others:
                self._folder.sample(change.name)
        for _, box, mask in marks:
            if isinstance(mask, str):
                check_cell("The mask", mask)
            elif not mask or len(mask) % 2 or min(mask) < 1:
                raise DataError("An outline must have a start and a length for each of its runs.")
            elif not fits_a_cell(mask):
                raise DataError("The outline is too intricate for a cell of the table. Draw it in pieces.")
            if box and min(box.width, box.height) < 1:
                raise DataError("A box must be at least a pixel wide and high.")


def is_class_name(name: str) -> bool:
    """Tells whether a new class may have this name."""
    return 0 < len(name) <= MAX_NAME_LENGTH and name == normal_name(name) and "|" not in name


def renamed_classes(earlier: Marks, now: Marks) -> dict[str, str]:
    """Gives the present name of each class of `earlier` that has been renamed or merged, by whatever means.

    That is so if none of its marks is left, and those that have taken their places agree on one class.
    """
    successors: dict[str, list[set[str]]] = defaultdict(list)
    for name in earlier.keys() & now.keys():
        for label, box, _ in earlier[name]:
            if labels := {mark.label for mark in now[name] if mark.box == box}:
                successors[label].append(labels)
    return {
        label: shared.pop()
        for label, each in successors.items()
        if label not in set.union(*each) and len(shared := set.intersection(*each)) == 1
    }


def _read_if_there(path: Path) -> bytes | None:
    with reading(path), suppress(FileNotFoundError), open_regular(path) as file:
        return file.read()
    return None
