import pytest
import tvm
from helpers import REDUCTIONS, decided, judged, reduction, seeded
from hypothesis import given

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.ir import storage
from fusionverify.ir.programs import Program


@seeded(300)
@given(fv.strategies.reduction_epilogues())
def test_every_program_is_valid_and_round_trips(program):
    assert decided(program, program).verdict == "proved"
    assert storage.loads(compiler("loops").write(program).decode(), Program, "test") == program
    module = compiler("tir").emit(program)
    assert decided(program, compiler("tir").lift(module)).verdict == "proved"


@seeded(25)
@given(fv.strategies.reduction_epilogues())
def test_the_printed_script_parses_to_the_same_program(program):
    parsed = compiler("tir").adopt(
        tvm.script.from_source(compiler("tir").show(compiler("tir").emit(program)))
    )
    assert judged(program, compiler("tir").lift(parsed)).verdict == "proved"


def test_every_variant_changes_the_program():
    singles = [((trait.name, variant),) for trait in REDUCTIONS.traits for variant in trait.variants]
    assert [recipe for recipe in singles if REDUCTIONS.build(recipe) == reduction()] == []


@seeded(30)
@given(fv.strategies.reduction_epilogues(only=["sizes"], always={"integer-type": "int8"}))
def test_arguments_narrow_the_generator(program):
    assert [(b.name, b.dtype) for b in program.params] == [(name, "int8") for name in "ABCD"]


def test_a_misspelt_trait_gets_a_hint():
    with pytest.raises(fv.UsageError, match="did you mean second-consumer"):
        fv.strategies.reduction_epilogues(without=["second_consumer"])
