"""Relax passes that do on purpose what would be a fault in another, beside the faults that must still be found."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import transform

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.tvm.running import parse_script
from fusionverify.adapters.tvm.watch import watching
from fusionverify.ir.errors import Unsupported
from fusionverify.semantics.graphs import run_machine

TVM = compiler("relax")
Sequential = tvm.transform.Sequential


def module(build, *shapes):
    builder = relax.BlockBuilder()
    params = [relax.Var(name, relax.TensorType(s, "float32")) for name, s in zip("xw", shapes, strict=False)]
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(build(*params))
        builder.emit_func_output(result)
    return builder.get()


def edited(original, old, new):
    text = original.script(show_meta=True)
    assert old in text
    return parse_script(text.replace(old, new))


def steps(run):
    """What watching makes of each step: why it is not judged, or its verdict."""
    calls = []
    with watching(calls.append):
        run()
    return [call.outcome or fv.check(call.before, call.after).verdict for call in calls]


def pooled_convolution():
    def build(x, w):
        return relax.op.nn.max_pool2d(relax.op.nn.conv2d(x, w), (1, 2))

    return module(build, (1, 4, 1, 2), (4, 4, 1, 1))


@pytest.mark.parametrize("layouts", [["NCHW2c", "OIHW2o"], ["NHWC2c", "OHWI2o"], ["NHWC", "IOHW"]])
def test_a_layout_that_the_default_pipeline_cannot_lower_is_judged_without_a_run(layouts):
    before = pooled_convolution()
    after = transform.ConvertLayout({"relax.nn.conv2d": layouts})(before)
    assert fv.check(before, after).verdict == "proved"


def test_a_wrong_blocked_layout_is_refuted():
    before = pooled_convolution()
    after = transform.ConvertLayout({"relax.nn.conv2d": ["NCHW2c", "OIHW2o"]})(before)
    with pytest.raises(Unsupported, match=r"no kernel for .*conv2d in the layout NCHW2c"):
        TVM.build(after)
    assert fv.check(before, edited(after, "i1 * 2 + i4", "i4 * 2 + i1")).verdict == "refuted"


def test_a_blocked_layout_computes_what_tvm_does_in_the_plain_one():
    def build(x, w):
        y = relax.op.nn.conv2d(x, w, data_layout="NCHW2c", kernel_layout="OIHW2i2o", out_layout="NCHW2c")
        return relax.op.nn.avg_pool2d(y, (2, 1), layout="NCHW2c")

    shapes = (1, 2, 3, 3, 2), (3, 2, 2, 2, 2, 2)
    x, w = (np.random.default_rng(0).standard_normal(shape).astype("float32") for shape in shapes)
    plain = module(
        lambda x, w: relax.op.nn.avg_pool2d(relax.op.nn.conv2d(x, w), (2, 1)), (1, 4, 3, 3), (6, 4, 2, 2)
    )
    inputs = x.transpose(0, 1, 4, 2, 3).reshape(1, 4, 3, 3), w.transpose(0, 5, 1, 4, 2, 3).reshape(6, 4, 2, 2)
    expected = TVM.build(plain)(inputs)[0].reshape(1, 3, 2, 1, 2).transpose(0, 1, 3, 4, 2)
    np.testing.assert_allclose(run_machine(TVM.lift(module(build, *shapes)), [x, w])[0], expected, atol=1e-5)


def test_a_convolution_that_lost_its_shapes_still_does_not_load():
    def build(x, w):
        anywhere = relax.TensorType(None, "float32", ndim=4)
        return relax.op.nn.conv2d(relax.BlockBuilder.current().match_cast(x, anywhere), w)

    with pytest.raises(Exception, match="CodeGenVM"):
        TVM.build(module(build, (1, 1, 2, 2), (1, 1, 1, 1)))


def test_a_primitive_function_is_a_kernel_and_any_other_public_one_an_export():
    grouped = Sequential([transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps()])(
        module(lambda x: relax.op.exp(relax.op.negative(x)), (2,))
    )
    name = next(str(var.name_hint) for var in grouped.get_global_vars() if "fused" in var.name_hint)
    grouped[name] = grouped[name].with_attr("global_symbol", name)
    fused = transform.FuseTIR()(grouped)
    assert fv.check(grouped, fused).verdict == "proved"
    grouped[name] = grouped[name].without_attr("Primitive")
    assert f"the exported function {name} is gone" in fv.check(grouped, fused).detail


def product():
    return module(lambda x, w: relax.op.add(x, relax.op.multiply(w, w)), (2,), (2,))


def bind():
    return transform.BindParams("main", {"w": np.float32([2, 3])})


@tvm.transform.module_pass(opt_level=0)
def subtracting(mod, context):
    return edited(mod, "R.add", "R.subtract")


@tvm.transform.module_pass(opt_level=0)
def binding_in_python(mod, context):
    return subtracting(bind()(mod))


@tvm.transform.module_pass(opt_level=0)
def binding_on_the_side(mod, context):
    bind()(mod)
    return subtracting(mod)


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        ([bind()], ["skipped"]),
        ([bind(), transform.FoldConstant()], ["skipped", "proved"]),
        ([subtracting, bind()], ["skipped", "refuted"]),
        ([Sequential([bind(), subtracting]), transform.Normalize()], ["skipped", "refuted"]),
        ([binding_in_python], ["skipped", "refuted"]),
        ([binding_on_the_side], ["refuted"]),
    ],
)
def test_a_new_interface_is_cut_out_of_a_pipeline_and_the_rest_is_judged(passes, expected):
    assert steps(lambda: Sequential(passes)(product())) == expected


def test_cutting_a_pipeline_heeds_its_context_and_is_not_seen_by_its_instruments():
    seen = []

    @tvm.instrument.pass_instrument
    class Names:
        def run_before_pass(self, mod, info):
            seen.append(str(info.name))

    def run():
        config = {"tirx.disable_assert": True}
        with tvm.transform.PassContext(disabled_pass=["subtracting"], instruments=[Names()], config=config):
            Sequential([subtracting, bind(), transform.FoldConstant()])(product())

    assert steps(run) == ["skipped", "proved"]
    assert seen.count("BindParams") == 1


def test_a_change_that_is_itself_a_sequential_is_cut_out_whole():
    before = product()
    before["main"] = before["main"].with_attr("num_input", 1)
    assert steps(lambda: transform.LiftTransformParams()(before)) == ["skipped"]
    pipeline = Sequential([subtracting, transform.LiftTransformParams()])
    assert steps(lambda: pipeline(before)) == ["skipped", "refuted"]


@pytest.mark.parametrize(("training", "expected"), [(True, "skipped"), (False, "proved")])
def test_decomposing_for_inference_is_judged_unless_it_changes_the_mode(training, expected):
    def build(x, w):
        normalised = relax.op.nn.batch_norm(x, w, w, w, relax.op.exp(w), axis=1, training=training)
        return relax.TupleGetItem(normalised, 0)

    assert steps(lambda: transform.DecomposeOpsForInference()(module(build, (2, 2), (2,)))) == [expected]


def test_sizes_are_bound_on_purpose_too():
    n = tvm.tirx.Var("n", "int64")
    assert steps(lambda: transform.BindSymbolicVars({"n": 2})(module(relax.op.exp, (n,)))) == ["skipped"]


def test_a_function_that_is_not_normalised_returns_what_it_declares():
    x = relax.Var("x", relax.TensorType((2,), "float32"))
    pair = tvm.ir.TupleType([x.ty, x.ty])
    raw = tvm.IRModule({"main": relax.Function([x], relax.SeqExpr([], relax.Tuple([x, x])), pair)})
    assert (
        TVM.interface(raw).exports == TVM.interface(transform.Normalize()(raw)).exports == {"main": "(_, _)"}
    )


def test_a_branch_that_is_not_modelled_leaves_the_inputs_as_they_are():
    text = """
@R.function
def main(c: R.Tensor((), "bool"), x: R.Tensor((2,), "float32")):
    if c:
        y = R.call_pure_packed("elsewhere", x, ty_args=R.Any)
    else:
        y = x
    return y
"""
    graph = TVM.lift(TVM.adopt(parse_script(text)))
    assert graph.opaque and [each.name for each in graph.inputs] == ["c", "x"]
