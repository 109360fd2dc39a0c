"""What a detector's rules do to the images at hand, and the sizes that they are set against."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyrapool.core.evidence import Evidence
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data import load_sample
from pyrapool.inference.decision import decide
from pyrapool.inference.findings import Finding
from pyrapool.inference.model import Model
from pyrapool.inference.objects import painted_out, sized
from pyrapool.inference.rules import Rule, Size
from pyrapool.inference.rules_file import ANY
from pyrapool.report.assessment import Assessment
from pyrapool.workbench.part import TypedRule


def for_any_policy(
    model: Model, sample: Sample, evidence: Evidence, findings: Sequence[Finding], run: Run
) -> Evidence:
    """Adds the anomaly beside the findings, which `predict` measures only if its own policy needs it.

    Without it, a part would show as failing under rules by which the saved model passes it.
    """
    if not (model.inspects and evidence.objects) or evidence.unexplained is not None:
        return evidence
    pixels, region = load_sample(model.view(sample))
    named = [each for each in findings if each.sized_by != "map"]
    rest = Sample(painted_out(pixels, named), region)
    return replace(evidence, unexplained=model.predictor.anomaly(rest, run))


def held_out_evidence(assessment: Assessment) -> list[Evidence]:
    """Gives each sample's evidence. A detector that has no good parts keeps none, but has its findings."""
    if assessment.evidence or (comparison := assessment.comparison) is None:
        return list(assessment.evidence)
    least = assessment.model.min_confidence
    return [
        Evidence(objects=sized(comparison.listed(row), Region(0, 0, *size), least), near_miss=-1.0)
        for row, size in enumerate(assessment.sizes.tolist())
    ]


def rules_json(model: Model, evidence: Mapping[str, Evidence]) -> dict[str, Any]:
    """Gives a row of the form for each class, and the images, by name, whose verdict the rules decide."""
    policy, rules = model.policy, {rule.label: rule for rule in model.policy.rules}
    length = Size(0, "mm" if policy.mm_per_pixel else "px")
    flips: dict[str, list[str]] = {"excused": [], "resized": [], "over": [], "found": []}
    for name, each in evidence.items():
        now, without = decide(each, policy), decide(each, replace(policy, rules=(), mm_per_pixel=None))
        if now.verdict != without.verdict:
            flips["resized" if now.reason == "frame-size" else "excused"].append(name)
        elif each.objects:
            flips["over" if now.reason == "rule" else "found"].append(name)
    lengths = {
        name: [(found.label, length.of(found, policy.mm_per_pixel)) for found in each.objects]
        for name, each in evidence.items()
        if each.objects
    }
    form = [_typed(rules.get(name, Rule(name))) for name in model.classes if name != policy.good]
    return {"form": form, "flips": flips, "lengths": lengths, "unit": length.unit}


def rules_in_words(model: Model) -> str:
    """Says what a detector allows, such as "pit: up to 3, none over 2 mm"."""
    clauses = []
    for rule in (each for each in model.policy.rules if each.allows_any):
        ignored = [f"not counted under {Size(rule.ignore_below, rule.unit)}"] * (rule.ignore_below > 0)
        count = "any number" if rule.max_count is None else f"up to {rule.max_count}"
        allowed = [count, f"none over {rule.max_size or 'the largest in training'}"] * (rule.max_count != 0)
        clauses.append(f"{rule.label}: {', '.join(ignored + allowed)}")
    return "; ".join(clauses) or "None, so any finding fails a part."


def _typed(rule: Rule) -> dict[str, str]:
    return TypedRule(
        label=rule.label,
        ignore_below=str(Size(rule.ignore_below, rule.unit)) if rule.ignore_below else "",
        max_count=ANY if rule.max_count is None else str(rule.max_count),
        max_size=str(rule.max_size or ""),
    ).model_dump()
