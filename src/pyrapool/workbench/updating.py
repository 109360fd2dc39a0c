"""Updates a station's model with the parts that were labelled, as `update` does, and compares the two."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from pyrapool.classifier import Classifier, load
from pyrapool.core.errors import DataError, TrainingError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.inference.model import Model
from pyrapool.report.assessment import Assessment, evaluate
from pyrapool.report.changes import Changes
from pyrapool.report.decisions import Decisions, held_out_decisions
from pyrapool.report.wording import fraction
from pyrapool.storage.locking import checksum
from pyrapool.training.update import check_updatable
from pyrapool.workbench.kept_parts import KeptImages, KeptPart
from pyrapool.workbench.labels import is_class_name
from pyrapool.workbench.results import Results
from pyrapool.workbench.table import Marks

# Both models also judge this many of the parts that have no label: the newest rejects, and then the rest.
TRIED = 100
LOOSER = "it passes defects from its training that the old one stops"


@dataclass(frozen=True, eq=False)
class Update:
    """A new model against the old.

    Attributes:
        classifier: the new one. It refuses to replace the old one's file if that has changed meanwhile.
        rows: of the table that compares them: what is counted, on which images, and the old and new count.
        flips: labelled parts that are "broken", "wrong" or "mended", and others that now "pass" or "stop".
        verdicts: the new model's, by name.
        worse: how it is worse than the old one, if it is.
    """

    classifier: Classifier
    rows: list[tuple[str, str, str, str]]
    flips: dict[str, list[str]]
    verdicts: dict[str, str]
    worse: str


@dataclass(frozen=True, eq=False)
class StationResults(Results):
    """The model of one recipe. Each of its parts is proposed as the operator or the station has labelled it.

    Attributes:
        recipe, recipes: its number, and all that can be chosen.
        parts: those of that recipe, by name.
        update: if there has been one. The model is then the new one.
    """

    recipe: int = 0
    recipes: list[int] = field(default_factory=list)
    parts: Mapping[str, KeptPart] = field(default_factory=dict)
    update: Update | None = None

    def contents(self) -> list[tuple[str, str]]:
        rows = self.update.rows if self.update else []
        changes = [
            (f"{what}, {where}", f"{new}, and was {old}") for what, where, old, new in rows if old != new
        ]
        return changes + super().contents()

    def as_json(self) -> dict[str, Any]:
        update, verdicts = self.update, self.update.verdicts if self.update else {}
        proposals = {
            name: {
                "labels": [label] if (label := part.disputed or part.label) in self.known_labels else None,
                "verdict": verdicts.get(name, part.verdict),
                "by": f"The verdict, and the {'operator' if part.disputed else 'station'}'s label",
            }
            for name, part in self.parts.items()
        }
        station = {
            "recipe": self.recipe,
            "recipes": self.recipes,
            "parts": {name: part._asdict() for name, part in self.parts.items()},
            "update": update and {"rows": update.rows, "flips": update.flips, "worse": update.worse},
        }
        worse = update and update.worse and f"The new model is worse: {update.worse}."
        return super().as_json() | {"proposals": proposals, "station": station, "warning": worse}

    @cached_property
    def known_labels(self) -> list[str]:
        """The model's classes, and any others that the operator has given, if the table can hold them."""
        disputed = (part.disputed for part in self.parts.values())
        return list(filter(is_class_name, dict.fromkeys([*self.model.classes, *disputed])))


def update_model(file: Path, folder: KeptImages, parts: list[str], marks: Marks, run: Run) -> Update:
    """Updates the model in `file` with those of the `parts` that have `marks`. No file is written.

    Raises:
        PyrapoolError: the model cannot be updated, or there is nothing new for it to learn.
    """
    classifier = load(file).set_params(progress=run.progress, threads=run.threads, device=run.device)
    check_updatable(old := classifier.model_)
    labelled = [replace(folder.sample(n), labels=(marks[n][0].label,)) for n in parts if n in marks]
    if not labelled:
        raise DataError("No part of this recipe has a label. Label those that the station judged wrongly.")
    before = evaluate(old, labelled, run, skip_unreadable=True)
    new_parts, worse = _not_learned(before), ""
    try:
        classifier.update(new_parts)
    except TrainingError:  # The user is to see what it would let through, before deciding against it.
        classifier.update(new_parts, accept_looser=True)
        worse = LOOSER
    after = evaluate(new := classifier.model_, before.samples, run)
    changes = Changes(after, before, (file.name, checksum(file)))
    names, gains = [sample.name for sample in after.samples], changes.gains()
    assert after.decisions is not None
    others = sorted((n for n in parts if n not in marks), key=lambda n: folder.parts[n].verdict == "pass")
    unlabelled = list(map(folder.sample, others[:TRIED]))
    was, now = (_verdicts(model, unlabelled, run) for model in (old, new))
    flips = {
        "broken": list(compress(names, gains < 0)),
        "pass": [name for name in now if now[name] == "pass" != was.get(name)],
        "stop": [name for name in now if now[name] != "pass" == was.get(name)],
        "wrong": list(compress(names, (gains == 0) & (after.decisions.escaped | after.decisions.rejected))),
        "mended": list(compress(names, gains > 0)),
    }
    rows = _rows("held out from training", held_out_decisions(old), held_out_decisions(new))
    rows += _rows("of those that you labelled", before.decisions, after.decisions)
    stopped = [f"{sum(each != 'pass' for each in own.values())} of {len(own)}" for own in (was, now)]
    rows += [("Stopped", "of parts with no label", stopped[0], stopped[1])] * bool(now)
    verdicts = now | {name: after.decisions.verdict(row) for row, name in enumerate(names)}
    return Update(classifier, rows, flips, verdicts, worse or changes.why_worse() or "")


def _not_learned(before: Assessment) -> list[Sample]:
    """Leaves out the parts of earlier updates, unless the model is wrong on them.

    They pass by now, so they would be taken for a sample of the line, and would raise the threshold.
    """
    assert before.decisions is not None
    is_wrong = before.wrong | before.decisions.escaped | before.decisions.rejected | ~before.known
    samples = [
        each for row, each in enumerate(before.samples) if is_wrong[row] or row not in before.trained_on
    ]
    if not samples:
        raise DataError("The model has learned every labelled part already. Label some new ones.")
    return samples


def _verdicts(model: Model, samples: list[Sample], run: Run) -> dict[str, str]:
    results = zip(samples, model.predict_each(samples, run), strict=True)
    return {sample.name: each.verdict or "" for sample, each in results if not isinstance(each, DataError)}


def _rows(where: str, old: Decisions | None, new: Decisions | None) -> list[tuple[str, str, str, str]]:
    if old is None or new is None:
        return []
    rates = {
        "Missed defects": (old.missed_defects, new.missed_defects),
        "False rejects": (old.false_rejects, new.false_rejects),
    }
    return [(what, where, fraction(was), fraction(now)) for what, (was, now) in rates.items()]
