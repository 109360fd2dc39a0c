"""What holds for every piece of evidence and every policy."""

from dataclasses import replace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrapool.core.evidence import Evidence, Sized
from pyrapool.core.reasons import REASONS
from pyrapool.inference.decision import decide
from pyrapool.inference.policy import Limits, Policy
from pyrapool.inference.rules import Rule, Size

LABELS = ("crack", "pit")
scores, sizes, shares = st.integers(-6, 6).map(float), st.integers(1, 30).map(float), st.floats(0, 1)
objects = st.builds(
    Sized,
    st.sampled_from(LABELS),
    st.floats(0.1, 3),
    sizes,
    sizes,
    st.integers(0, 2),
    st.sampled_from([False, False, True]),
    st.integers(1, 2),
)
inspected = st.builds(
    Evidence,
    anomaly=scores,
    cause=st.integers(1, 5),
    named=shares,
    obstacle=st.sampled_from([0, 0, 0, REASONS.index("no-part")]),
    frame=st.sampled_from([None, (100, 80), (100, 80), (100, 40), (200, 160)]),
)
detected = st.builds(
    Evidence,
    anomaly=st.none() | scores,
    objects=st.lists(objects, max_size=3).map(tuple),
    near_miss=st.floats(-3, -0.1),
    unexplained=st.none() | scores,
)
rules = st.tuples(
    *(
        st.builds(
            Rule,
            st.just(label),
            sizes,
            st.sampled_from(["px", "px2"]),
            st.none() | st.integers(0, 3),
            st.builds(Size, sizes, st.just("px")),
        )
        for label in LABELS
    )
)
policies = st.builds(
    Policy, rules=rules, limits=st.builds(Limits, scores, st.just(True), frames=st.just(((100, 80),)))
)
many = settings(max_examples=150)


def passes(evidence, policy):
    return decide(evidence, policy).verdict == "pass"


@many
@given(inspected | detected, policies, objects, st.floats(0, 5))
def test_more_evidence_never_makes_a_part_pass(evidence, policy, found, more):
    worse = [replace(evidence, named=evidence.named + more), replace(evidence, novel=True)]
    if evidence.anomaly is not None:
        worse.append(replace(evidence, anomaly=evidence.anomaly + more))
    if evidence.near_miss is not None:
        worse += [replace(evidence, objects=(*evidence.objects, found)), replace(evidence, hidden=("pit",))]
    assert passes(evidence, policy) or not any(passes(each, policy) for each in worse)


@many
@given(inspected | detected, policies, shares)
def test_a_stricter_policy_never_makes_a_part_pass(evidence, policy, share):
    crack, pit = policy.rules
    pits = [
        replace(pit, ignore_below=pit.ignore_below * share),
        replace(pit, max_count=int((pit.max_count or 0) * share)),
        replace(pit, max_size=Size(pit.max_size.value * share, "px")),
    ]
    stricter = [replace(policy, rules=(crack, each)) for each in pits] + [replace(policy, rules=(crack,))]
    stricter.append(replace(policy, limits=replace(policy.limits, threshold=policy.limits.threshold - share)))
    assert passes(evidence, policy) or not any(passes(evidence, each) for each in stricter)


@given(inspected | detected, policies)
def test_only_a_pass_has_no_reason(evidence, policy):
    assert (decide(evidence, policy).reason == "") == passes(evidence, policy)


@given(inspected, policies)
def test_the_arithmetic_of_a_graph_decides_alike(evidence, policy):
    names = "anomaly", "cause", "named", "obstacle"
    tensors = replace(evidence, **{name: torch.tensor(getattr(evidence, name)) for name in names})
    assert list(map(float, decide(tensors, policy, torch)[:3])) == list(decide(evidence, policy)[:3])


def test_by_hand():
    policy = Policy(limits=Limits(2.0))
    cases = [
        Evidence(2.0),
        Evidence(2.1, REASONS.index("missing")),
        Evidence(0.0, named=0.9),
        Evidence(np.nan),
    ]
    assert [(each.verdict, each.reason) for each in (decide(case, policy) for case in cases)] == [
        ("pass", ""),
        ("fail", "missing"),
        ("review", "defect"),
        ("fail", "defect"),
    ]
    assert decide(Evidence(0.0), Policy()).reason == "unvalidated"


def test_a_scale_belongs_to_the_size_of_the_frame():
    policy, larger = Policy(limits=Limits(2.0, frames=((100, 80),))), Evidence(0.0, frame=(200, 160))
    assert [decide(larger, replace(policy, mm_per_pixel=each)).reason for each in (None, 0.1)] == [
        "",
        "frame-size",
    ]
