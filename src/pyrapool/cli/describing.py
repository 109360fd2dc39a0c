"""`pyrapool info`, `review`, `methods` and `cache`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pyrapool.cli import next_steps
from pyrapool.cli.cycle_time import show_cycle_time
from pyrapool.cli.figures import show_classes, show_detection_classes, show_estimate, show_thresholds
from pyrapool.cli.terminal import TerminalProgress, say, show_table
from pyrapool.core.run import Run
from pyrapool.core.settings import as_typed
from pyrapool.inference.cycle_time import cycle_times
from pyrapool.inference.model import Model
from pyrapool.inference.rules_file import with_rules
from pyrapool.methods import DEFAULT_METHOD, METHODS, get_method
from pyrapool.report.decisions import held_out_decisions, inspection_json, review_table
from pyrapool.report.findings import detection_json
from pyrapool.report.wording import describe_classes
from pyrapool.storage.cache import FeatureCache
from pyrapool.storage.locking import sole_writer
from pyrapool.storage.model_file import load_model, save_model


def show_model(path: Path, as_json: bool, verbose: bool, timed: Run | None) -> None:
    """Prints a model's summary, with its cycle time on the run `timed` if that is given."""
    model = load_model(path)
    summary = _summary(model)
    if as_json:
        if timed:
            times = cycle_times(model, timed) if model.image_size else (None, None)
            summary |= dict(zip(("cycle_seconds", "cycle_seconds_99"), times, strict=True))
        print(json.dumps(summary, indent=2))
        return
    say(f"{path}: method {model.method}, seed {model.seed}, trained on {summary['samples']:,} images.")
    if model.made:
        say(
            f"Made on {model.made}"
            + f", as an update of the file with SHA-256 {model.parent}" * bool(model.parent)
            + "."
        )
    show_estimate(model, "" if model.good is None else f"It knows {describe_classes(model)}.")
    show_detection_classes(model) if model.detects else show_classes(model)
    show_thresholds(model)
    if verbose:
        _show_workings(summary)
    if timed:
        show_cycle_time(model, timed)
    next_steps.after_info(model, path)


def _show_workings(summary: dict[str, Any]) -> None:
    planes = {key: summary[key] for key in ("channels", "projection") if summary[key]}
    show_table(
        ["setting", "value"],
        [(key, as_typed(value)) for key, value in (summary["settings"] | planes).items()],
        2,
    )
    if summary["learned"]:
        show_table(["chosen in training", "value"], summary["learned"].items(), 2)


def review(path: Path, rules: Path | None = None, **changes: Any) -> None:
    """Prints what each threshold would decide, after storing a rules file or the policy's other `changes`."""
    storing = any(value is not None for value in (rules, *changes.values()))
    with sole_writer(path) if storing else nullcontext():
        model = load_model(path).with_policy(**changes)
        if rules:
            model = with_rules(model, rules, TerminalProgress().notice)
        if storing:
            save_model(model, path)
            say(f"Stored in {path}.")
    show_estimate(model)
    show_thresholds(model)
    next_steps.after_review(path)


def show_cache(clear: bool) -> None:
    cache = FeatureCache()
    if clear:
        cache.trim(0)
    entries, size = cache.usage()
    say(f"{cache.folder}: {entries:,} entries, {size / 1e9:.2f} GB of at most {cache.limit / 1e9:g}.")
    say("PYRAPOOL_CACHE moves it, and PYRAPOOL_CACHE_GB sets its size.")


def show_methods(name: str | None) -> None:
    if name is None:
        rows = [
            (each + " (default)" * (each == DEFAULT_METHOD), get_method(each).summary) for each in METHODS
        ]
        show_table(["method", "what it is"], rows, 2)
        say("\n`pyrapool methods NAME` lists a method's settings and presets.")
        return
    method = get_method(name)
    say(f"{name}: {method.summary}")
    defaults = method.configure(None, {}).model_dump(mode="json")
    fields = method.settings.model_fields
    show_table(
        ["setting", "default", "meaning"],
        [(k, as_typed(v), fields[k].description) for k, v in defaults.items()],
        3,
    )
    changes = []
    for preset in method.presets:
        values = method.configure(preset, {}).model_dump(mode="json")
        changes.append(
            (preset, " ".join(f"{k}={as_typed(v)}" for k, v in values.items() if v != defaults[k]))
        )
    show_table(["preset", "differs from the defaults in"], changes, 2)


def _summary(model: Model) -> dict[str, Any]:
    decisions = held_out_decisions(model)
    table = review_table(model, model.held_out_outcomes(), decisions)
    # `missed_defects` and `false_rejects` are the chosen rates here, so the measured ones go one level down.
    held_out = decisions and inspection_json(model, decisions)
    detection = detection_json(model, model.detection_figures)
    review = [row._asdict() for row in table]
    return model.describe() | {"review": review, "held_out": held_out, "detection": detection}
