"""Text, tables and progress on the terminal. Users' text is never read as markup or a control code."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from rich import progress as bars
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from pyrapool.core.cluster import DaskCluster
from pyrapool.core.run import Progress, Run
from pyrapool.storage.cache import FeatureCache

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_LEVELS = "▁▂▃▄▅▆▇█"

# In a log, where no bar can move, seconds between the lines of one task.
LOG_INTERVAL = 15


def printable(text: object) -> str:
    """Gives `text` with its control characters written as escapes."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", str(text))


def console(stderr: bool = False) -> Console:
    """Gives a console that prints text as it is, with no markup."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 120
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", stderr: bool = False, style: str | None = None) -> None:
    """Prints one message, unwrapped."""
    console(stderr).print(printable(text), style=style, soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Prints a table. The columns after the first `text_columns` are figures, set to the right."""
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    say()
    console().print(table)


def sparkline(values: Sequence[float], width: int = 40) -> str:
    """Draws `values` as a line of at most `width` bars."""
    shown = [
        values[index * len(values) // min(width, len(values))] for index in range(min(width, len(values)))
    ]
    low, high = min(shown), max(shown)
    return "".join(_LEVELS[int((value - low) / ((high - low) or 1) * (len(_LEVELS) - 1))] for value in shown)


class _Bars(bars.Progress):
    curves = ""

    def get_renderables(self) -> Iterator[Any]:
        yield from super().get_renderables()
        if self.curves:
            yield self.curves


class TerminalProgress(Progress):
    """Bars with the time left on a terminal; plain lines in a log. All on standard error.

    Args:
        show_tasks: whether progress is shown at all.
        verbose: whether to print details, and to call each task by its technical name and not by a number.
    """

    def __init__(self, show_tasks: bool = True, verbose: bool = True) -> None:
        self._show_tasks, self._verbose, self._steps = show_tasks, verbose, count(1)
        self._console = console(stderr=True)
        self._bars: _Bars | None = None

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[], None]]:
        description = description if self._verbose else f"Step {next(self._steps)}"
        if not self._show_tasks:
            yield lambda: None
        elif not self._console.is_terminal:
            yield self._logger(description, total)
        else:
            with self._display() as display:
                task = display.add_task(description, total=total)
                yield lambda: display.advance(task)
                display.remove_task(task)

    def notice(self, message: str) -> None:
        self._console.print(printable(f"Note: {message}"), style="yellow", soft_wrap=True)

    def inform(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)

    def detail(self, message: str) -> None:
        if self._verbose:
            self.inform(message)

    def curves(self, history: dict[str, list[float]]) -> None:
        finite = {name: [value for value in values if value == value] for name, values in history.items()}
        lines = [
            f"{name:<11}{values[-1]:.4f} {sparkline(values)}" for name, values in finite.items() if values
        ]
        if self._bars:
            self._bars.curves = "\n".join(lines)
        elif self._show_tasks:
            self._console.print("   ".join(lines), soft_wrap=True)

    @contextmanager
    def _display(self) -> Iterator[_Bars]:
        """The display of the outermost task, which those inside it share."""
        if self._bars:
            yield self._bars
            return
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
        )
        self._bars = _Bars(*columns, console=self._console, transient=True, redirect_stdout=False)
        try:
            with self._bars:
                yield self._bars
        finally:
            self._bars = None

    def _logger(self, description: str, total: int | None) -> Callable[[], None]:
        started = logged = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, logged
            done, now = done + 1, time.monotonic()
            if now - logged >= LOG_INTERVAL:
                logged = now
                left = f"/{total}, {(now - started) * (total - done) / done:.0f} s left" if total else ""
                self._console.print(f"{description}: {done}{left}")

        return advance


def terminal_run(
    threads: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    show_tasks: bool = True,
    keep_features: bool = True,
    verbose: bool = True,
) -> Run:
    """Gives a `Run` that reports to the terminal, and uses the user's feature cache."""
    cluster = None if scheduler is None else DaskCluster(scheduler)
    progress = TerminalProgress(show_tasks, verbose)
    return Run(0, threads or 0, device, progress, FeatureCache(keep_features), cluster)
