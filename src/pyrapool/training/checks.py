"""What is checked before the long work of training or evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyrapool.core.errors import DataError
from pyrapool.core.limits import check_sample_count
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.targets import Targets
from pyrapool.data import Survey, list_problems, survey
from pyrapool.data.messages import counted, examples
from pyrapool.data.signatures import SIGNATURE_BITS
from pyrapool.features.intensity import IntensityRange
from pyrapool.inference.view import View
from pyrapool.validation.groups import GIVEN_GROUPS, Grouping, exact_copies, source_key


class Checked(NamedTuple):
    """Readable samples in an order of their own, with their surveys and their places among those given."""

    samples: list[Sample]
    surveys: list[Survey]
    rows: np.ndarray


def check_samples(samples: Sequence[Sample], view: View, run: Run, skip_unreadable: bool) -> Checked:
    check_sample_count(len(samples))
    samples = list(map(view, samples))
    place = {sample: index for index, sample in enumerate(samples)}
    usable, surveys = readable(samples, run, skip_unreadable)
    order = _content_order(usable, surveys)
    ordered = [usable[row] for row in order]
    return Checked(ordered, [surveys[row] for row in order], np.array([place[each] for each in ordered]))


def readable(samples: Sequence[Sample], run: Run, skip_unreadable: bool) -> tuple[list[Sample], list[Survey]]:
    """The samples that can be read, with their surveys. The others are refused or noticed, all at once."""
    results = survey(samples, run)
    errors = [result for result in results if isinstance(result, DataError)]
    amount = counted(len(errors), "image")
    if errors and (not skip_unreadable or len(errors) == len(samples)):
        other_way = "" if skip_unreadable else ", or go on without them with --skip-unreadable"
        raise DataError(list_problems(f"{amount} cannot be used. Mend or remove them{other_way}:", errors))
    if errors:
        run.progress.notice(list_problems(f"Leaving out {amount} that cannot be used:", errors))
    surveys = {row: found for row, found in enumerate(results) if isinstance(found, Survey)}
    return [samples[row] for row in surveys], list(surveys.values())


def notice_conflicts(samples: Sequence[Sample], surveys: Sequence[Survey], run: Run) -> None:
    """Reports copies of one image that have different labels."""
    copies = [[samples[row] for row in rows] for rows in exact_copies(surveys)]
    conflicts = [
        " = ".join(f"{sample} ({'|'.join(sample.labels)})" for sample in same)
        for same in copies
        if len({frozenset(sample.labels) for sample in same}) > 1
    ]
    if conflicts:
        run.progress.notice(
            list_problems("The same image has different labels. Keep the right one:", conflicts)
        )


def report_groups(grouping: Grouping, samples: Sequence[Sample], classes: Sequence[str], run: Run) -> None:
    """Says what comparing the images has found, and how to overrule it. `samples` are the last rows."""
    ledger, targets = grouping.ledger, Targets(grouping.ledger.signs)
    _notice_relabelled_copies(grouping, samples, run)
    count = len(np.unique(ledger.groups))
    # Signatures that differ in a sixteenth of their bits are of images that correlate at 0.98.
    unequal_bits = np.bitwise_count(ledger.signatures ^ ledger.signatures[0]).sum(axis=1)
    if count < len(np.unique(grouping.certain)):
        run.progress.inform(
            f"Near-duplicates are kept together in validation, which leaves {counted(count, 'group')}. "
            "If more images show one part, such as each subfolder's, say so with `--group-by subfolder` "
            "or name:REGEX."
        )
    elif np.median(unequal_bits) < SIGNATURE_BITS / 16 and count > 2 and not ledger.group_names.any():
        run.progress.inform(
            "Most images are nearly alike, and are taken for distinct parts under a fixed camera. "
            "If some show one part, say which with `--group-by subfolder` or name:REGEX."
        )
    before, after = (np.array(targets.group_counts(each)) for each in (grouping.certain, ledger.groups))
    if (merged := (after == 1) & (before > 1)).any():
        run.progress.notice(
            f"All images of {examples(np.array(classes)[merged])} look like copies or frames of one part, "
            "so none can be held out. Add images of other parts."
            + ' If they are distinct parts, give each its own group with `--group-by "name:(.*)[.]"`.'
            * bool(before[merged].max() >= GIVEN_GROUPS)
        )


def _notice_relabelled_copies(grouping: Grouping, samples: Sequence[Sample], run: Run) -> None:
    """Leaves out exact copies, which have a notice of their own, and regions, whose images were compared."""
    ledger = grouping.ledger
    earlier = len(ledger.signs) - len(samples)
    names = ["an earlier image"] * earlier + [None if sample.region else str(sample) for sample in samples]
    clashes = [
        f"{names[second]} and {names[first]}"
        for first, second in grouping.pairs
        if names[first]
        and names[second]
        and ledger.fingerprints[first] != ledger.fingerprints[second]
        and (ledger.signs[first] * ledger.signs[second] < 0).any()
    ]
    if clashes:
        run.progress.notice(
            list_problems("Nearly the same image has different labels; both are kept:", clashes)
        )


def out_of_range(checked: Checked, intensity: IntensityRange) -> list[Sample]:
    pairs = zip(checked.samples, checked.surveys, strict=True)
    return [sample for sample, found in pairs if intensity.excludes(found.low, found.high)]


def _content_order(samples: Sequence[Sample], surveys: Sequence[Survey]) -> list[int]:
    """An order that neither file names nor the order of rows changes.

    The regions of one file stay side by side, so that it is decoded once for all of them.
    """
    files = [source_key(sample) for sample in samples]
    least: dict[Path | int, bytes] = {}
    for file, found in zip(files, surveys, strict=True):
        least[file] = min(least.get(file, found.digest), found.digest)
    keys = [
        (least[files[i]], surveys[i].digest, sorted(sample.labels), sample.group or "")
        for i, sample in enumerate(samples)
    ]
    return sorted(range(len(samples)), key=keys.__getitem__)
