"""`pyrapool predict`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pyrapool.cli import next_steps
from pyrapool.cli.tables import check_table_destination, say_written, write_table
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import read_inputs
from pyrapool.data.messages import counted
from pyrapool.inference.drift_monitor import DriftMonitor
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.rows import cells, columns
from pyrapool.inference.voting import Vote
from pyrapool.storage.model_file import load_model
from pyrapool.storage.sorting import Sorter
from pyrapool.training.active_learning import pick_for_labelling


def predict(
    model_file: Path,
    inputs: list[str],
    images: Path | None,
    scores: bool,
    output: Path | None,
    sort_into: Path | None,
    pick: int | None,
    stride: int,
    vote: int | None,
    run: Run,
) -> None:
    """Writes a row for each sample. `vote` is how many of a clip's rows choose a label together."""
    if vote and pick:
        raise SettingsError("--vote takes successive frames, and --pick leaves most out. Give one of them.")
    if output:
        check_table_destination(output, inputs)
    model = load_model(model_file)
    samples = read_inputs(inputs, images=images, stride=stride, notice=run.progress.notice)
    sorter = Sorter(sort_into, model, samples, run) if sort_into else None
    results: Iterable[tuple[Prediction | DataError, Sample]]
    results = (
        pick_for_labelling(model, samples, pick, run)
        if pick
        else zip(model.predict_each(samples, run), samples, strict=True)
    )

    tally = Counter[str]()

    def rows() -> Iterator[dict[str, Any]]:
        voting, drift = Vote(model, vote or 1), DriftMonitor(run.progress)
        for result, sample in results:
            if not pick:  # Those are chosen for being unusual.
                drift.add(model, sample, result)
            if sorter and isinstance(result, Prediction):
                try:
                    sorter.copy(sample, result)
                except DataError as error:
                    result = error
            row = cells(model, sample, result) | {"vote": voting(sample, result) or ""}
            tally[row.get("verdict", "")] += 1
            yield row

    write_table(output, columns(model, samples, scores) + ["vote"] * bool(vote), rows())
    if output:
        say_written(output, counted(tally.total(), "row"), tally)
    next_steps.after_prediction(model, model_file, sort_into, bool(pick))
