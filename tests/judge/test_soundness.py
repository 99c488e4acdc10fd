"""Each kind of false proof and false alarm, on other cases than the labelled pairs."""

from functools import reduce

import numpy as np
import pytest
import tvm
from helpers import elementwise, judged, pairs, problem_of, right_verdicts, sides
from onnx import helper
from onnx_helpers import model, normal, saved

import fusionverify as fv
from benchmarks.soundness import mutants, oracle, standard
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import capture
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.build import cast, op
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import judge
from fusionverify.judge.rungs.forms import by_forms
from fusionverify.trial.comparison import Comparison
from fusionverify.workers import Worker

f32 = np.float32


def without_backend(before, after, form="onnx"):
    return Comparison(capture(form, before), capture(form, after), None, Effort()).decide()


@pytest.mark.parametrize("entry", [*pairs("judge"), *pairs("fresh")])
def test_the_misleading_pairs(entry):
    paths = sides(entry["family"], entry["name"])
    assert fv.check(*paths).verdict in right_verdicts(entry)
    if entry["truth"] != "equivalent" and entry.get("kind") != "unstable":
        form = "onnx" if paths[0].suffix == ".onnx" else "tir"
        assert without_backend(*(compiler(form).read(path, None) for path in paths), form).verdict != "proved"


def masked(body, **constants):
    return model(
        "(float[2] x, float[2] m) => (float[2] y)",
        body,
        one=f32(1),
        **{k: f32(v) for k, v in constants.items()},
    )


def test_a_mask_that_is_itself_folded_hides_no_bias():
    before = masked(
        "u = Sub(one, m) v = Mul(u, k) w = Add(x, b) t = Add(w, v) y = Mul(t, s)", k=-1e9, b=0.7, s=0.3
    )

    def folded(bias):
        return masked(
            "u = Sub(one, m) v = Mul(u, k) w = Mul(x, s) t = Add(w, b) y = Add(t, v)", k=-3e8, b=bias, s=0.3
        )

    assert without_backend(before, folded(0.1)).verdict == "refuted"
    assert not without_backend(before, folded(f32(0.7) * f32(0.3))).failed


@pytest.mark.parametrize(("dtype", "fill"), [("float", -3.4e38), ("float16", -200)])
@pytest.mark.parametrize("choice", ["w = Where(c, t, k)", "n = Not(c) w = Where(n, k, t)"])
def test_the_constant_of_one_branch_excuses_nothing_in_the_other(dtype, fill, choice):
    def chosen(bias):
        number = np.float16 if dtype == "float16" else f32
        return model(
            f"({dtype}[2] x, bool[2] c) => ({dtype}[2] y)",
            f"t = Add(x, b) {choice} y = Mul(w, s)",
            b=number(bias),
            k=number(fill),
            s=number([0.3, 0.7]),
        )

    assert without_backend(chosen(1.7), chosen(1.8)).verdict == "refuted"


def test_a_constant_may_be_folded_into_both_branches():
    signature, constants = (
        "(float[2] x, bool[2] c) => (float[2] y)",
        {"b": f32(1.7), "k": f32(-1e9), "s": f32(0.3)},
    )
    before = model(signature, "t = Add(x, b) w = Where(c, t, k) y = Mul(w, s)", **constants)
    folded = {name: value * (f32(0.3) if name != "s" else 1) for name, value in constants.items()}
    after = model(signature, "p = Mul(x, s) t = Add(p, b) y = Where(c, t, k)", **folded)
    assert without_backend(before, after).verdict == "proved"


def test_folded_weights_are_matched_under_each_of_many_absolute_values():
    signature, (a, b, c) = "(float[1, 8] x) => (float[1, 8] y)", (normal(8, 8, seed=k) for k in range(3))
    before = model(signature, "p = MatMul(x, a) q = MatMul(p, b) r = Abs(q) y = MatMul(r, c)", a=a, b=b, c=c)
    after = model(signature, "q = MatMul(x, w) r = Abs(q) y = MatMul(r, c)", w=a @ b, c=c)
    assert list(by_forms(problem_of(*(compiler("onnx").lift(each) for each in (before, after)))))


@pytest.mark.parametrize(
    ("dtype", "large", "old", "new"),
    [
        ("float16", -100, "u = Sub(one, m) v = Mul(u, k) w = Add(x, v)", None),
        ("float", 1e6, "u = Add(x, k) w = Sub(u, k)", None),
        ("float", 1e9, "u = Sub(k, k) w = Add(x, u)", "w = Identity(x)"),
    ],
)
def test_a_constant_that_cancels_hides_no_bias(dtype, large, old, new):
    def scaled(start, bias):
        number = np.float16 if dtype == "float16" else f32
        constants = {"one": number(1), "k": number(large), "b": number(bias), "s": number([0.3, 0.9])}
        signature = f"({dtype}[2] x, {dtype}[2] m) => ({dtype}[2] y)"
        return model(signature, f"{start} t = Add(w, b) y = Mul(t, s)", **constants)

    assert without_backend(scaled(old, 1.7), scaled(new or old, 1.75)).verdict == "refuted"


def chain_and_product(dtype, width, layers, factor):
    weights = list(
        (np.random.default_rng(1).standard_normal((layers, width, width)) / width**0.5).astype(dtype)
    )
    return fv.linear_chain(weights), fv.linear_chain([(reduce(np.matmul, weights) * factor).astype(dtype)])


@pytest.mark.parametrize(
    ("dtype", "width", "layers", "slightly"),
    [
        ("float32", 4, 40, 1.001),
        ("float32", 32, 40, 1.001),
        ("float32", 1024, 2, 1.001),
        ("float16", 128, 4, 1.05),
    ],
)
def test_many_products_excuse_no_wrong_weight(dtype, width, layers, slightly):
    right, off, negated = (
        judge(*chain_and_product(dtype, width, layers, factor), None, Effort()).verdict
        for factor in (1, slightly, -1)
    )
    assert (right, negated) == ("proved", "refuted")
    assert off != "proved"


@pytest.mark.parametrize(("start", "size"), [("x", 3), ("c", 3), ("c", 4000)])
def test_terms_that_cancel_again_and_again_excuse_no_wrong_factor(start, size):
    signature, a, b = f"(float[{size}] x) => (float[{size}] y)", f32(2.7), f32(1.6)
    steps = "".join(f"p{k} = Mul(h{k}, a) q{k} = Mul(h{k}, b) h{k + 1} = Sub(p{k}, q{k}) " for k in range(24))
    last = "Identity(h24)" if start == "x" else "Mul(x, h24)"
    before = model(signature, f"h0 = Identity({start}) {steps} y = {last}", a=a, b=b, c=f32(1e-13))
    factor = (a - b) ** 24 * (1 if start == "x" else 1e-13)
    right, wrong = (model(signature, "y = Mul(x, k)", k=f32(factor * off)) for off in (1, 1.002))
    assert without_backend(before, right).verdict == "proved"
    assert without_backend(before, wrong).verdict != "proved"


def test_a_mask_hides_no_change_of_a_factor():
    def scaled(gain):
        return masked(
            "u = Sub(one, m) v = Mul(u, k) w = Add(v, g) t = Mul(w, x) y = Mul(t, s)",
            k=-1e9,
            g=gain,
            s=[0.3, 0.9],
        )

    assert without_backend(scaled(0.7), scaled(0.35)).verdict == "refuted"


@pytest.mark.parametrize(
    ("last", "verdict"),
    [
        (lambda x: op("max", x, 0), "proved"),
        (lambda x: op("floor", op("max", x, 0)), "tested"),
        (lambda x: cast(op("gt", x, 1), "float32"), "tested"),
        (lambda x: cast(cast(x, "int32"), "float32"), "tested"),
    ],
)
def test_a_rounded_constant_is_not_excused_under_a_step(last, verdict):
    before = elementwise(lambda x, y: last(op("div", x, 41)))
    assert (
        judged(before, elementwise(lambda x, y: last(op("mul", x, 1 / 41))), patient=False).verdict == verdict
    )


def test_a_reciprocal_that_the_program_computes_counts_as_rounded_under_a_floor():
    signature = "(float[1] x) => (float[1] y)"
    before = model(signature, "t = Div(x, c) y = Floor(t)", c=f32(41))
    after = model(signature, "r = Reciprocal(c) t = Mul(x, r) y = Floor(t)", c=f32(41))
    assert without_backend(before, after).verdict == "tested"


def test_nothing_is_proved_of_a_program_that_always_divides_by_zero():
    before, after = (
        model("(float[2] x) => (float[2] y)", "t = Div(x, c) y = Tanh(t)", c=f32(divisor))
        for divisor in (0, 1)
    )
    assert without_backend(before, after).reason == "never-defined"


def test_a_shape_that_an_input_sets_is_no_fault_of_the_backend():
    before, after = (
        model("(int32 n) => (float[10] y)", f"y = HannWindow<periodic = {flag}>(n)") for flag in (0, 1)
    )
    assert "give --shape or --inputs" in fv.check(before, after).detail
    assert fv.check(before, after, inputs={"n": np.int32(10)}).verdict == "refuted"


def test_a_resize_that_may_exclude_its_only_sample_is_not_modelled():
    before, after = (
        model(
            "(float[1, 1, 2] x) => (float[1, 1, 4] y)",
            f'y = Resize<nearest_mode = "ceil", exclude_outside = {flag}>(x, , , n)',
            n=np.int64([1, 1, 4]),
        )
        for flag in (0, 1)
    )
    assert without_backend(before, after).verdict == "unknown"


@pytest.mark.parametrize("step", ["Log", "Reciprocal"])
def test_a_guard_against_underflow_may_not_be_dropped(step):
    def guarded(ending):
        body = f"p = Softmax(x) c = Greater(p, zero) t = {step}(p) {ending}"
        return model("(float[2] x) => (float[2] y)", body, zero=f32(0))

    before = guarded("y = Where(c, t, zero)")
    assert without_backend(before, guarded("m = Cast<to = 1>(c) y = Mul(m, t)")).verdict != "proved"
    assert without_backend(before, guarded("n = Not(c) y = Where(n, zero, t)")).verdict == "proved"


def test_the_single_precision_of_the_reference_raises_no_alarm_on_doubles():
    def gated(body):
        return model("(double[2, 4] a, double[2, 4] b) => (double[2, 4] y)", body, opset=29)

    before = gated("y = GeGLU(a, b)")
    afters = (gated(f'g = Gelu<approximate = "{kind}">(a) y = Mul(g, b)') for kind in ("none", "tanh"))
    assert [fv.check(before, after).verdict for after in afters] == ["tested", "refuted"]


def test_a_trap_counts_even_if_nothing_uses_its_result():
    signature = "(float[3] x, int64[1] i) => (float[3] y)"
    before, after = model(signature, "y = Relu(x)"), model(signature, "unused = Gather(x, i) y = Relu(x)")
    assert (fv.check(before, after).reason, fv.check(after, before).verdict) == ("out-of-bounds", "proved")


@pytest.mark.parametrize(("choice", "verdict"), [("if", "proved"), ("select", "refuted")])
def test_only_control_flow_guards_a_division(choice, verdict):
    safe = elementwise(lambda x, y: op("if", op("gt", y, 0), op("div", x, op("max", y, 1)), 0), "int8")
    bare = elementwise(lambda x, y: op(choice, op("gt", y, 0), op("div", x, y), 0), "int8")
    assert judged(safe, bare).verdict == verdict


def test_a_test_of_nan_is_part_of_the_result():
    def cleaned(x, y):
        return op("select", op("eq", op("div", x, y), op("div", x, y)), op("div", x, y), 0)

    assert judged(elementwise(cleaned), elementwise(lambda x, y: op("div", x, y))).verdict == "refuted"


@pytest.mark.parametrize(
    ("dtype", "through", "verdict"),
    [("int8", "float16", "proved"), ("int16", "float16", "refuted"), ("int64", "float64", "refuted")],
)
def test_an_integer_needs_a_float_that_holds_it(dtype, through, verdict):
    after = elementwise(lambda x, y: cast(cast(x, through), dtype), dtype)
    assert judged(elementwise(lambda x, y: x, dtype), after).verdict == verdict


def test_the_two_zeros_are_different_terms():
    plus, minus = (elementwise(lambda x, y, zero=zero: op("add", x, zero)) for zero in (0.0, -0.0))
    assert (judged(plus, minus).verdict, judged(plus, minus, strict_ieee=True).reason) == ("proved", "ieee")
    # TVM drops the addition of either.
    assert fv.check(plus, minus, strict_ieee=True).reason == "not-shown"


def test_names_count_unless_the_user_asks_for_positions(cli):
    saved(model("(float[2] x) => (float[2] y)", "y = Relu(x)"), "a.onnx")
    saved(model("(float[2] p) => (float[2] q)", "q = Relu(p)"), "b.onnx")
    named = cli("check", "a.onnx", "b.onnx")
    assert (named.code, cli("check", "a.onnx", "b.onnx", "--by-position").code) == (1, 0)
    assert "the input x is gone" in named.out


def test_outputs_in_another_order_are_matched_by_name():
    before, after = (
        model(f"(float[2] x) => (float[2] {a}, float[2] {b})", "p = Relu(x) q = Abs(x)")
        for a, b in ("pq", "qp")
    )
    assert (fv.check(before, after).verdict, fv.check(before, after, by_position=True).verdict) == (
        "proved",
        "refuted",
    )


def test_sizes_may_be_tied_only_where_before_needs_that():
    def two(second, body):
        return model(f"(float[n, 2] a, float[{second}, 2] b) => (float[?, ?] y)", body)

    joined, product = "y = Concat<axis = 0>(a, b)", "t = Transpose(a) y = MatMul(t, b)"
    assert fv.check(two("m", joined), two("n", joined)).reason == "interface"
    assert fv.check(two("m", product), two("n", product)).scope == "all-extents"


def test_a_field_that_is_not_read_stops_the_proof():
    before, after = (model("(float[2] x) => (float[2] y)", "y = Relu(x)") for _ in range(2))
    after.training_info.add()
    assert "training_info" in str(verdict := fv.check(before, after)) and verdict.verdict == "tested"


@pytest.mark.parametrize(
    ("key", "verdict"), [("pragma_unroll_explicit", "proved"), ("double_buffer_scope", "tested")]
)
def test_an_annotation_is_known_to_be_harmless_or_stops_the_proof(key, verdict):
    before = compiler("tir").read(sides("epilogue", "bias")[0], None)
    schedule = tvm.s_tir.Schedule(before)
    schedule.annotate(schedule.get_loops("epilogue")[0], key, 1)
    assert without_backend(before, schedule.mod, "tir").verdict == verdict


def test_the_default_of_a_nested_local_function_is_kept():
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("my", 1)]

    def forwarding(op_type, domain):
        node = helper.make_node(op_type, ["a"], ["b"], domain=domain)
        node.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="alpha"))
        return [node]

    before = model("(float[2] x) => (float[2] y)", "y = my.Outer(x)")
    before.opset_import.append(opsets[1])
    default = [helper.make_attribute("alpha", 0.25)]
    before.functions.append(
        helper.make_function("my", "Inner", ["a"], ["b"], forwarding("LeakyRelu", ""), opsets, [], default)
    )
    before.functions.append(
        helper.make_function("my", "Outer", ["a"], ["b"], forwarding("Inner", "my"), opsets, ["alpha"])
    )
    after = model("(float[2] x) => (float[2] y)", "y = LeakyRelu<alpha = 0.25>(x)")
    assert without_backend(before, after).verdict == "proved"


def test_what_the_checker_rejects_is_invalid_without_a_run():
    before, after = (model("(float[2] x) => (float[2] y)", "y = Gelu(x)", opset) for opset in (20, 18))
    assert without_backend(before, after).reason == "ill-formed"


def test_a_rejected_model_that_aborts_onnxruntime_is_invalid():
    signature = "(float[2, 6] x) => (float[2, 3] p, float[2, 3] q)"
    before, after = (model(signature, f"p, q = Split<axis = 1, num_outputs = {n}>(x)") for n in (2, 1))
    assert fv.check(before, after).verdict == "invalid"


def test_a_backward_slice_is_emitted_as_it_is_meant():
    parts = Assembly()
    graph = parts.graph(parts.node("slice", parts.input("x", (4,), "float32"), axis=0, start=-1, step=-1))
    assert compiler("relax").build(compiler("relax").emit(graph))([f32([1, 2, 3, 4])])[0].tolist() == [
        4,
        3,
        2,
        1,
    ]


def test_a_typo_in_a_definition_is_an_error_that_names_it():
    fv.register_operator("test.Typo", lambda ops, x: ops.rellu(x))
    parts = Assembly()
    graph = parts.graph(parts.node("test.Typo", parts.input("x", (4,), "float32")))
    with pytest.raises(fv.UsageError, match=r"test\.Typo.*no operator 'rellu'; did you mean 'relu'"):
        fv.check(graph, graph)


def test_the_evaluator_and_the_judge_on_the_node_tests_of_the_standard():
    """A sample; `python -m benchmarks.soundness` takes all. onnxruntime lacks the opsets of the named operators."""
    modules = ("dequantizelinear", "quantizelinear", "geglu", "gemm", *standard.sampled_modules(0, 8))
    agreement = {name: standard.evaluator_agrees(test) for name, test in standard.node_tests(modules).items()}
    excused = [name for name in agreement if name in standard.DISAGREEMENTS]
    assert [name for name, agrees in agreement.items() if agrees is False] == excused
    assert sum(filter(None, agreement.values())) > 50
    mutants.sources(modules)
    with Worker(lambda number: mutants.hold(number, modules)) as worker:
        held = [worker(number) for number in range(60)]
    assert [each for each in held if each.fault] == []
    assert min(sum(each.verdict.verdict == name for each in held) for name in ("proved", "refuted")) > 10
    assert any(each.by_reference and each.verdict.verdict == "refuted" for each in held)


@pytest.mark.parametrize("constant", ["value_float = 3e38", "value_floats = [3e38, 3e38]"])
@pytest.mark.parametrize(("result", "agrees"), [("Sub(s, p)", True), ("Add(s, p)", False)])
def test_the_benchmark_tells_an_overflow_from_a_wrong_result(constant, result, agrees):
    signature = "(float[2] x) => (float[2] y)"
    after = model(signature, f"c = Constant<{constant}>()  p = Mul(x, c)  s = Add(p, x)  y = {result}")
    trials = [{"x": f32([41, 82])}]
    assert oracle.agree_in_double(model(signature, "y = Identity(x)"), after, trials, False) is agrees
