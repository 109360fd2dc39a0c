"""The default method from end to end: a new model, or an earlier one with more images."""

from dataclasses import replace

import numpy as np

from pyrapool.core.run import Run
from pyrapool.data.messages import counted, list_problems
from pyrapool.features.intensity import round_range
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder
from pyrapool.features.weights import fetch_backbone
from pyrapool.methods.method import Fit, Task
from pyrapool.methods.pretrained.coreset import OwnedTokens
from pyrapool.methods.pretrained.detection.fitting import add_detection_branch, read_truths
from pyrapool.methods.pretrained.detection.scale import detection_tiling
from pyrapool.methods.pretrained.extraction import Features, fit_pooling
from pyrapool.methods.pretrained.familiarity import fit_foreign_score
from pyrapool.methods.pretrained.fine_tuning import carried_through_update, check_tunable, fine_tuned
from pyrapool.methods.pretrained.inspection.fitting import calibrate_inspector, carried_over, fit_inspector
from pyrapool.methods.pretrained.inspection.inspector import Inspector
from pyrapool.methods.pretrained.inspection.product_fitting import SURFACE_TOKENS, finest_magnification
from pyrapool.methods.pretrained.learning import learn
from pyrapool.methods.pretrained.network import PretrainedNetwork
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.methods.pretrained.scale import choose_scales, coarsest_encoder, lightened, limited
from pyrapool.methods.pretrained.settings import MAX_TOKENS, PretrainedSettings
from pyrapool.methods.pretrained.views import views_to_make
from pyrapool.nn.devices import choose_device
from pyrapool.validation.out_of_fold import NO_FOLD

# In pixels, as `Tiling.context` takes it.
CONTEXT = (16, 64)


def fit(task: Task, settings: PretrainedSettings, run: Run) -> Fit:
    """Chooses the working scale, extracts the features of every image, and learns the head."""
    choose_device(run.device)
    backbone = task.start[0].encoder.backbone if task.start else fetch_backbone(settings.backbone)
    context = CONTEXT if settings.context and task.has_regions else (0, 0)
    encoder = coarsest_encoder(backbone, settings, run, round_range(*task.intensity), context)
    if task.detect:
        return _fit_to_detect(encoder, task, settings, run)
    check_tunable(backbone, task, settings)
    if task.good is not None:
        # The last blocks help to name things, and little to see a flaw. Large images save their time.
        is_large = np.median(task.sizes.prod(axis=1)) > SURFACE_TOKENS * backbone.patch**2
        depths = backbone.choose_depths(settings.depths, light=is_large and len(task.classes) == 1)
        encoder = replace(limited(encoder, settings.max_tokens or MAX_TOKENS), depths=depths)
        return fine_tuned(_fit_at(encoder, task, settings, run), task, settings, run)
    scales = _scales(encoder, task, settings, run)
    final = scales.pop(NO_FOLD)
    _report_scale(final.tiling, task, run)
    result = _fit_at(final, task, settings, run)
    _report_unlabelled(result, run)
    for scale in dict.fromkeys(scales.values()):
        rows = np.isin(task.folds, [fold for fold in scales if scales[fold] is scale])
        result.held_out.classes[rows] = _fit_at(scale, task, settings, run).held_out.classes[rows]
    return fine_tuned(result, task, settings, run)


def update(earlier: Pretrained, kept: np.ndarray, task: Task, settings: PretrainedSettings, run: Run) -> Fit:
    """Learns the head anew. The rows of `task` are the exemplars at the places `kept`, then its samples."""
    exemplars, inspector, known = earlier.exemplars, None, None
    new_rows = {old: new for new, old in enumerate(exemplars.rows[kept].tolist())}
    replaced = np.delete(exemplars.rows, kept)
    if earlier.inspector is not None and task.good is not None:
        products = [carried_over(each, new_rows, replaced) for each in earlier.inspector.products]
        inspector = fit_inspector(earlier.encoder, task, settings, run, list(filter(None, products)))
    if earlier.foreign is not None and exemplars.quantiles is not None:
        known = earlier.foreign.reference.renumbered(new_rows, replaced), exemplars.quantiles[kept]
    with Features(
        PretrainedNetwork(earlier.encoder, earlier.pooling), exemplars.views, inspector
    ) as features:
        for place in kept:
            is_complete = place < len(exemplars.candidates)
            features.append(exemplars.vectors[place], exemplars.candidates[place] if is_complete else None)
        if exemplars.unlabelled is not None:
            for place in task.kept_unlabelled:
                features.unlabelled.append(exemplars.unlabelled[place])
        # Without tokens of the old images, only the new ones would be known.
        result = _finish(features, task, settings, run, known, with_foreign=known is not None)
    _report_unlabelled(result, run)
    return carried_through_update(earlier, kept, result, task, run)


def _scales(
    encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run
) -> dict[int, TokenEncoder]:
    """What `choose_scales` gives, unless the settings decide."""
    magnification = finest_magnification(encoder.tiling.patch, settings)
    encoder = replace(encoder, tiling=replace(encoder.tiling, magnification=magnification))
    if settings.max_tokens or settings.smallest_defect:
        return {NO_FOLD: lightened(limited(encoder, settings.max_tokens or MAX_TOKENS), task, settings)}
    return choose_scales(encoder, task, settings, run)


def _fit_to_detect(encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run) -> Fit:
    """The objects decide the scale, except that of a memory bank, which must show unseen defects too."""
    truths, tiling = read_truths(task, run), None
    if settings.fine_tune:
        run.progress.notice(
            "--fine-tune changes nothing with --detect: a detector always learns features of its own from "
            "the pixels, and leaves the backbone as it is."
        )
    most = settings.max_tokens or MAX_TOKENS
    encoder = limited(replace(encoder, tiling=replace(encoder.tiling, min_tokens=2 * settings.tokens)), most)
    if settings.smallest_defect:
        encoder = _scales(encoder, task, settings, run)[NO_FOLD]
    elif task.good is None:
        encoder = replace(encoder, tiling=detection_tiling(encoder.tiling, truths))
    elif (own := detection_tiling(encoder.tiling, truths)).magnification <= 0.5:
        tiling = own
    pixels = np.median(task.sizes.prod(axis=1))
    scale = encoder.tiling.patch * ((tiling or encoder.tiling).count_tokens(pixels) / pixels) ** 0.5
    run.progress.inform(f"The detector reads a typical image at {scale:.0%} of its size.")
    # The class head is left with the out-of-distribution score, for which it needs none of these.
    plain = settings.model_copy(update=dict.fromkeys(("views", "supervised", "mkl"), False))
    return add_detection_branch(_fit_at(encoder, task, plain, run), tiling, truths, task, settings, run)


def _fit_at(encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run) -> Fit:
    inspector = None if task.good is None else fit_inspector(encoder, task, settings, run)
    network = PretrainedNetwork(encoder, fit_pooling(encoder, task, settings, run, inspector))
    tiling = (inspector and inspector.products[0].registration.tiling) or encoder.tiling
    with Features(network, views_to_make(tiling, task, settings), inspector) as features:
        return _finish(features, task, settings, run)


def _finish(
    features: Features,
    task: Task,
    settings: PretrainedSettings,
    run: Run,
    earlier: tuple[OwnedTokens, np.ndarray] | None = None,
    with_foreign: bool = True,
) -> Fit:
    features.extract(task, run)
    predictor, held_out, inner_logits = learn(features, task.targets, task.folds, settings, run)
    if with_foreign:
        widths = predictor.encoder.widths()
        foreign, quantiles = fit_foreign_score(
            features.probes, np.array(features.probed), widths, settings.bank_size // 5, task, earlier, run
        )
        exemplars = replace(
            predictor.exemplars, quantiles=quantiles[predictor.exemplars.rows].astype(np.float32)
        )
        predictor = replace(predictor, foreign=foreign, exemplars=exemplars)
        held_out = held_out._replace(foreign=quantiles - foreign.threshold)
    own = inner_logits[NO_FOLD]
    fit = Fit(predictor, held_out, np.where(np.isnan(own), held_out.classes, own))
    if features.inspector is None:
        return fit
    inspector, scores, calibrated = calibrate_inspector(features.inspector, features.records, task, run)
    held_out = held_out._replace(anomaly=scores.anomaly, resemblance=scores.resemblance)
    _report_products(inspector, run)
    return fit._replace(
        predictor=replace(predictor, inspector=inspector), held_out=held_out, calibrated=calibrated
    )


def _report_products(inspector: Inspector, run: Run) -> None:
    kinds = [each.in_words() for each in inspector.products]
    if len(kinds) == 1:
        return run.progress.inform(f"The good images show one product: {kinds[0]}.")
    run.progress.inform(
        list_problems(
            f"The good images show {len(kinds)} products, each judged by its own:",
            (f"{number}. {kind}" for number, kind in enumerate(kinds, 1)),
        )
    )


def _report_unlabelled(result: Fit, run: Run) -> None:
    predictor = result.predictor
    assert isinstance(predictor, Pretrained)
    if predictor.exemplars.unlabelled is None:
        return
    amount = counted(len(predictor.exemplars.unlabelled), "unlabelled image")
    if predictor.head.refit is not None:
        run.progress.inform(f"Learned from {amount} too.")
    else:
        run.progress.notice(
            f"Not used: {amount}, since cross-validation showed harm or could not check every class. "
            "The model keeps their features, and `update` tries them again."
        )


def _report_scale(tiling: Tiling, task: Task, run: Run) -> None:
    if not (shrunk := sum(tiling.shrinks(*size) for size in task.sizes.tolist())):
        run.progress.detail(
            f"Working scale: full resolution; small images are enlarged to {tiling.min_tokens} tokens."
        )
    elif tiling.magnification < 1 and tiling.max_tokens == MAX_TOKENS:
        run.progress.inform(
            f"Working scale: {tiling.magnification:.0%} of full resolution, for the smallest defect given."
        )
    else:
        run.progress.inform(
            f"Working scale: {shrunk:,} of {len(task.sizes):,} images are shrunk to "
            f"{tiling.max_tokens * tiling.patch**2 / 1e6:.2g} megapixels. "
            "`--set max_tokens=N` overrides this."
        )
