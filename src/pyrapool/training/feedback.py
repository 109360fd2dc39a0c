"""What keeps images that are fed back from making a model more lenient unnoticed."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import bdtrc

from pyrapool.core.errors import TrainingError
from pyrapool.core.evidence import Evidence
from pyrapool.core.reasons import PASS
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data.messages import counted, list_problems
from pyrapool.inference.decision import decide
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction

# Good parts were picked out for failing if a sample of the line would have so many fail less often than this.
BY_CHANCE = 0.1


def picked_out(model: Model, samples: Sequence[Sample], fingerprints: np.ndarray, run: Run) -> np.ndarray:
    """Marks the `samples` of an update that may not set the threshold, given their `fingerprints`.

    An image that the model has already would pass for that reason alone. So it stays what it was, and has no
    say in whether the others are a sample of the line.
    """
    known = model.ledger.fingerprints
    is_new = ~np.isin(fingerprints, known)
    is_sample = _is_sample_of_the_line(model, list(compress(samples, is_new)), run)
    return np.where(is_new, not is_sample, np.isin(fingerprints, known[model.predictor.fed_back]))


def _is_sample_of_the_line(model: Model, samples: Sequence[Sample], run: Run) -> bool:
    """Tells whether the good `samples` may set the threshold.

    They may if `model` stops about as few of them as it promised. Parts that are fed back were chosen for
    being wrong. A rate that was set from them would pass defects.
    """
    good = [each for each in samples if each.labels == (model.policy.good,)]
    if not good or model.inspection is None or (threshold := model.policy.limits.threshold) is None:
        return False
    results = model.predict_each(good, run)
    failed = sum(not isinstance(each, Prediction) or each.verdict != "pass" for each in results)
    promised = float(model.inspection.errors(False, threshold).mean())
    return 2 * failed < len(good) and (not failed or bdtrc(failed - 1, len(good), promised) >= BY_CHANCE)


def check_no_looser(old: Model, new: Model, old_rows: np.ndarray, accept_looser: bool, run: Run) -> None:
    """Says how an update has moved the threshold, and which remembered defects have changed their verdict.

    Args:
        old, new: the model before and after.
        old_rows: the row under `old` of each of the first rows of `new`.
        accept_looser: whether a defect that was stopped may now pass.
        run: hears of it.

    Raises:
        TrainingError: one does, and that is not accepted.
    """
    before, after = old.policy.limits.threshold, new.policy.limits.threshold
    if not (old.inspects and new.inspects) or before is None or after is None:
        return
    run.progress.inform(
        f"The threshold was {before:.2f} and is {after:.2f} standard deviations of good parts."
    )
    was, now = _passing_defects(old, run), _passing_defects(new, run)
    pairs = {
        row: (was[earlier], now[row])
        for row, earlier in enumerate(old_rows.tolist())
        if row in now and earlier in was
    }
    if stopped := sum(first[0] and not second[0] for first, second in pairs.values()):
        run.progress.inform(f"Now stopped: {counted(stopped, 'remembered defect')} that used to pass.")
    names = [
        f"a '{new.classes[new.ledger.signs[row].argmax()]}', training image {old_rows[row] + 1}"
        for row, (first, second) in pairs.items()
        if not first[0] and (second & ~first).any()
    ]
    if names and not accept_looser:
        heading = "The update would let through defects that the model stops, so nothing is changed:"
        advice = "\nCheck that the added images are good. To update all the same, give --accept-looser."
        raise TrainingError(list_problems(heading, names) + advice)
    if names:
        run.progress.notice(list_problems("These remembered defects were stopped, and now pass:", names))


def _passing_defects(model: Model, run: Run) -> dict[int, np.ndarray]:
    """Whether each defective training row that the model remembers would pass, in two ways.

    The first is as it would if it were shown again. But the class head knows that very image by heart, and
    may stop it while parts like it pass. So the second is by its difference from the good parts alone.
    """
    assert model.inspection is not None
    is_defect = model.ledger.signs[:, model.good] <= 0
    if not is_defect.any():
        return {}
    rows, scores = model.predictor.remembered_scores(is_defect, run)
    assert scores.anomaly is not None
    both = np.column_stack([model.inspection.fusion(scores), scores.anomaly]).tolist()
    passes = [[decide(Evidence(each), model.policy).verdict_code == PASS for each in own] for own in both]
    return dict(zip(rows.tolist(), np.array(passes), strict=True))
