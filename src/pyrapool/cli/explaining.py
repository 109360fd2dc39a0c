"""`pyrapool explain`."""

from pathlib import Path
from typing import Any

from pyrapool.cli import next_steps
from pyrapool.cli.tables import check_table_destination, write_table
from pyrapool.cli.terminal import say
from pyrapool.core.errors import DataError
from pyrapool.core.run import Run
from pyrapool.data import read_inputs
from pyrapool.inference import attribution
from pyrapool.inference.drawing import png
from pyrapool.inference.prediction import Caveats
from pyrapool.inference.rows import cells, columns
from pyrapool.storage.atomic import make_folder, write_beside_others
from pyrapool.storage.model_file import load_model


def explain(
    model_file: Path, inputs: list[str], images: Path | None, folder: Path, label: str | None, run: Run
) -> None:
    model, table = load_model(model_file), folder / "evidence.csv"
    attribution.check_class(model, label)
    samples = read_inputs(inputs, images=images, notice=run.progress.notice)
    make_folder(folder)
    check_table_destination(table, inputs)
    caveats = Caveats()

    def row(index: int) -> dict[str, Any]:
        sample = samples[index]
        try:
            found = attribution.explain(model, sample, run, label)
        except DataError as error:
            return cells(model, sample, error)
        caveats.add(sample, found.prediction)
        name = f"{index + 1:0{len(str(len(samples)))}}-{Path(str(sample)).stem[:50]}.png"
        image = write_beside_others(folder / name, png(found.captioned()))
        return cells(model, sample, found.prediction) | {
            "picture": image.name,
            "x": found.peak[0],
            "y": found.peak[1],
        }

    names = [*columns(model, samples, scores=False), "picture", "x", "y"]
    write_table(table, names, run.map(row, range(len(samples)), "Explaining"))
    caveats.announce(run)
    say(f"Wrote {table} and the images that it lists.", stderr=True)
    next_steps.after_explanation(model, model_file)
