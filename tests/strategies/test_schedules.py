import math

import pytest
from helpers import decided, pairs, recipe, seeded, sides
from hypothesis import given

import fusionverify as fv
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.tvm.targets import TARGETS as ALL_TARGETS
from fusionverify.findings.finding import evidence
from fusionverify.ir.steps import Scheduled, Step, loop
from fusionverify.strategies.schedules import schedules
from fusionverify.strategies.space import space_of
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.outcome import Limits

TARGETS = [target for target in ALL_TARGETS if target.rewrite.endswith(":apply_step")]
PRIMITIVES = [target.name.removeprefix("tvm.") for target in TARGETS]
FAULTS = [
    ("reverse_compute_inline", {"second_consumer": True}),
    ("compute_at", {"masked_steps": True}),
    ("reverse_compute_at", {"padded_read": True}),
    ("decompose_reduction", {"broadcast_result": True, "after_compute_at": True}),
    ("rfactor", {"imperfect_split": "columns"}),
    ("cache_write", {"no_init": True}),
]


def case_of(primitive, **traits):
    return space_of(schedules(primitive)).build(recipe(traits))


@pytest.fixture(scope="module")
def examine():
    trial = RewriteTrial(TARGETS[0], Limits(), NativeRunner())
    yield lambda case: trial.decide(case, math.inf)
    trial.restart()


@seeded(100)
@given(case=schedules())
def test_programs_are_valid_and_steps_name_what_exists(examine, case):
    assert decided(case.program, case.program).verdict == "proved"
    verdict = examine(case).verdict
    # reverse_compute_at fails an internal check on a strided read.
    assert verdict.verdict != "crashed" or "IntegerAbs(source->scale)" in verdict.detail
    assert verdict.verdict != "unknown"


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_the_base_fires_and_passes(examine, primitive):
    outcome = examine(case_of(primitive)).explain()
    assert outcome.step.name == primitive
    assert outcome.verdict.verdict in ("proved", "tested")


@pytest.mark.parametrize(("primitive", "traits"), FAULTS)
def test_a_known_fault_is_found(examine, primitive, traits):
    outcome = examine(case_of(primitive, **traits)).explain()
    assert outcome.step.name == primitive
    assert outcome.verdict.verdict in ("refuted", "invalid")


def test_a_finding_names_the_guilty_step(examine):
    moved = case_of("compute_at", masked_steps=True, split="columns")
    case = Scheduled(
        moved.program, (*moved.steps, Step("decompose_reduction", ("reduce", loop("reduce", 0))))
    )
    assert [step.name for step in case.steps] == ["split", "compute_at", "decompose_reduction"]
    finding = evidence(TARGETS[0], case, examine(case).explain(), {}, "steps").finding
    assert [step.name for step in finding.program.steps] == ["compute_at"]


def test_the_steps_of_a_recurrence_are_never_reordered(examine):
    case = case_of(
        "cache_write", recurrence="own-element", second_consumer=True, split="last", reorder="reversed"
    )
    assert examine(case).verdict.verdict == "proved"


def test_an_unknown_primitive_is_refused():
    with pytest.raises(fv.UsageError, match="choose from compute_inline"):
        schedules("inline")


@pytest.mark.parametrize("entry", pairs("schedule"))
def test_schedule_pairs(entry):
    verdict = fv.check(*sides("schedule", entry["name"]))
    assert verdict.verdict in (("proved",) if entry["truth"] == "equivalent" else ("refuted", "invalid"))
    if entry["name"] == "rca_fused_split":
        assert (verdict.verdict, verdict.reason) == ("refuted", "lowering")
