"""Which class is that of good parts, and whether the classes are enough to train on."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Progress
from pyrapool.core.sample import Sample
from pyrapool.data.messages import examples
from pyrapool.data.names import is_good, lookalikes
from pyrapool.inference.model import Model


def find_good_class(classes: Collection[str], progress: Progress) -> str | None:
    """Returns the class that is named good or ok, in any letter case, with a notice.

    Raises:
        SettingsError: several are.
    """
    found = [name for name in classes if is_good(name)]
    if len(found) > 1:
        raise SettingsError(
            f"{' and '.join(map(repr, found))} could each be the class of good parts. "
            "Merge them, name one with --good, or give --no-good."
        )
    if found:
        progress.notice(
            f"'{found[0]}' is taken as the class of good parts. --no-good makes it a plain class."
        )
    return found[0] if found else None


def with_models_good(model: Model, samples: Sequence[Sample], progress: Progress) -> Sequence[Sample]:
    """Relabels good parts that the data names otherwise than the model, lest they count as defects."""
    if (good := model.policy.good) is None:
        return samples
    unseen = {name for sample in samples for name in sample.labels} - set(model.classes)
    aliases = sorted(name for name in unseen if is_good(name) or lookalikes([name, good]))
    if aliases:
        names = examples(map(repr, aliases))
        progress.notice(f"{names} is taken as the model's class of good parts, '{good}'.")
    return [replace(each, labels=(good,)) if each.labels[0] in aliases else each for each in samples]


def require_classes(classes: Collection[str], multilabel: bool, good: str | None) -> None:
    """Raises `DataError` unless there are two classes to tell apart, or one that is `good`."""
    if len(classes) >= (1 if multilabel or good in classes else 2):
        return
    found = f"only '{next(iter(classes))}'" if classes else "none"
    raise DataError(
        f"Training needs images of two or more classes, and found {found}. Add another class."
        + " If those are good parts, name the class with --good, and use the default method." * bool(classes)
    )
