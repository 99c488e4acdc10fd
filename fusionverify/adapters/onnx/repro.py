"""The repro that an ONNX maintainer expects: the model as text, the optimiser's call, and two runs."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from fusionverify.adapters import scripts
from fusionverify.adapters.onnx import rewrites
from fusionverify.adapters.onnx.running import has_foreign_ports, in_onnxruntime
from fusionverify.adapters.onnx.text import as_text
from fusionverify.adapters.scripts import Failure, Literals, Script


class _Usage(NamedTuple):
    """`trial` binds `after`, and `setup` is what it needs."""

    imports: list[str]
    trial: str
    setup: str = ""


_ORT = "import onnxruntime as ort"
_CPU = '["CPUExecutionProvider"]'
_COPY = "copy.deepcopy(before)"
_WHOLE = {
    "onnxruntime": _Usage(
        [_ORT, "import tempfile"],
        f"ort.InferenceSession(before.SerializeToString(), saving, {_CPU})\n"
        "after = onnx.load(saving.optimized_model_filepath)",
        "saving, folder = ort.SessionOptions(), tempfile.TemporaryDirectory()\n"
        "saving.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED\n"
        'saving.optimized_model_filepath = os.path.join(folder.name, "after.onnx")',
    ),
    "onnxoptimizer": _Usage(["import onnxoptimizer"], "after = onnxoptimizer.optimize(before)"),
    "onnxslim": _Usage(["import onnxslim"], "after = onnxslim.slim(before)"),
    "onnxsim": _Usage(["import onnxsim"], "after, _ = onnxsim.simplify(before, certify=False)"),
    "onnxscript": _Usage(["import onnxscript.optimizer"], "after = onnxscript.optimizer.optimize(before)"),
    "onnxruntime_transformers": _Usage(
        ["from onnxruntime.transformers import optimizer"],
        'after = optimizer.optimize_by_fusion(before, "bert", optimization_options=fusions).model',
        'fusions = optimizer.FusionOptions("bert")\nfusions.use_raw_attention_mask()',
    ),
}
_SESSION = f"""\
def run(model{{parameter}}):
    options = ort.SessionOptions()
    options.graph_optimization_level = {{level}}
    session = ort.InferenceSession(model.SerializeToString(), options, {_CPU})
    return session.run({{names}}, {{feed}})"""
_REFERENCE = "def run(model):\n    return onnx.reference.ReferenceEvaluator(model).run({names}, {feed})"
_OFF = "ort.GraphOptimizationLevel.ORT_DISABLE_ALL"
_EXTENDED = "ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED"
_PORTS = """\
def ports(graph):
    stored = {each.name for each in graph.initializer}
    return [sorted({each.name for each in side} - stored) for side in (graph.input, graph.output)]"""
_FUSION_RULES = {
    "layer_normalization_rules": "_layer_norm",
    "rms_normalization_rules": "_rms_normalization",
    "rotary_embedding_rules": "_rotary_embedding",
    "partial_embedding_rules": "_rotary_embedding",
    "gqa_rules": "_gqa",
}


def _whole(tool: str, failure: Failure) -> _Usage:
    if tool in _WHOLE:
        return _WHOLE[tool]
    if tool:
        return _Usage([], f"after = with_{tool}(before)", scripts.copied(rewrites.__name__, f"with_{tool}"))
    imports, lines = scripts.users_rewrite(failure.rewrite)
    trial = (
        scripts.users_call(f"given := {_COPY}", "Declined") + "\nafter = given if after is None else after\n"
        'assert isinstance(after, onnx.ModelProto), f"the rewrite returns {type(after)}"'
    )
    return _Usage([*imports, "import copy"], trial, lines)


def _rules(passes: list[str], model: str) -> _Usage | None:
    from onnxscript.rewriter.rules import common

    imports, rules = ["import onnxscript.rewriter"], []
    for name in passes:
        if name in _FUSION_RULES:
            imports.append(f"from onnxscript.rewriter.rules.fusion.{_FUSION_RULES[name]} import {name}")
            rules.append(f"*{name}")
            continue
        for key, rule in vars(common).items():
            if name in (key, getattr(rule, "name", None)):
                imports.append("from onnxscript.rewriter.rules import common")
                rules.append(f"{'*' * key.endswith('_rules')}common.{key}{'()' * callable(rule)}")
                break
    return (
        _Usage(imports, f"after = onnxscript.rewriter.rewrite({model}, [{', '.join(rules)}])")
        if rules
        else None
    )


def _alone(tool: str, passes: list[str]) -> list[_Usage | None]:
    """Ways to call the guilty passes without the others. Many rules need the types of values written down."""
    if passes and tool == "onnxoptimizer":
        return [_Usage(["import onnxoptimizer"], f"after = onnxoptimizer.optimize(before, {passes!r})")]
    models = ("before", "onnx.shape_inference.infer_shapes(before)")
    return [_rules(passes, model) for model in models if passes and tool.startswith("onnxscript")]


def _ports(model: Any) -> list[set[str]]:
    stored = {each.name for each in model.graph.initializer}
    return [{each.name for each in side} - stored for side in (model.graph.input, model.graph.output)]


def _feed(failure: Failure) -> dict[str, Any]:
    feed, needed = {}, _ports(failure.before)[0]
    for each in failure.before.graph.input:
        kind = each.type.tensor_type
        if each.name in failure.inputs:
            feed[each.name] = failure.inputs[each.name]
        elif each.name in needed and kind.elem_type:
            shape = [d.dim_value if d.HasField("dim_value") else 2 for d in kind.shape.dim]
            feed[each.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return feed


def _needs_reference(failure: Failure) -> bool:
    """onnxruntime computes float16 graphs in float32, has no types from ml_dtypes, and lacks some kernels."""
    if failure.reason == "precision" or has_foreign_ports(failure.before):
        return True
    models = [failure.before, *[failure.after] * bool(failure.element and failure.after)]
    try:
        sessions = [in_onnxruntime(each) for each in models]
        if failure.reason != "stability" or not failure.element or None in sessions:
            return None in sessions
        position, index, limit = failure.element
        old, new = (run(None, _feed(failure))[position][index] for run in sessions if run)
        return bool(abs(float(new) - float(old)) <= limit)
    except Exception:
        return False


def _passes_checker(model: Any) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return False
    return True


class _SharedParts:
    """The parts that all versions of one repro share."""

    def __init__(self, failure: Failure, tool: str) -> None:
        self.failure, self.literals = failure, Literals("np")
        self.imports, self.setup, self.checks = ["import onnx"], list[str](), list[str]()
        self.in_session, self.comparison = False, ""
        if failure.verdict == "crashed":
            return
        if (
            failure.reason == "interface"
            and failure.after
            and _ports(failure.before) != _ports(failure.after)
        ):
            self.setup = [_PORTS, "expected = ports(before.graph)"]
            self.checks = ["actual = ports(after.graph)", scripts.equality("inputs and outputs")]
            return
        # onnxruntime has operators of its own in the standard's domain, which the checker rejects.
        if failure.reason == "ill-formed" and "onnxruntime" not in tool and _passes_checker(failure.before):
            self.checks.append("onnx.checker.check_model(after, full_check=True)")
        self._runs(tool)

    def _runs(self, tool: str) -> None:
        failure, feed = self.failure, _feed(self.failure)
        names, given = [each.name for each in failure.before.graph.output], "inputs"
        if failure.after and feed.keys() - {each.name for each in failure.after.graph.input}:
            given = "{x.name: inputs[x.name] for x in model.graph.input if x.name in inputs}"
        self.in_session = not _needs_reference(failure)
        self.imports += ["import numpy as np", _ORT if self.in_session else "import onnx.reference"]
        parameter, level = (f", level={_OFF}", "level") if tool == "onnxruntime" else ("", _OFF)
        run = (_SESSION if self.in_session else _REFERENCE).format(
            names=names, feed=given, parameter=parameter, level=level
        )
        self.setup = [f"{run}\n", self.literals.collection("inputs", feed), "expected = run(before)"]
        self.comparison = scripts.comparison(failure, names)
        self.checks += ["actual = run(after)", self.comparison]

    def in_one_session(self) -> tuple[_Usage, list[str]] | None:
        """As onnxruntime's users meet its optimiser, which is on by default."""
        if self.failure.verdict == "crashed":
            return _Usage([_ORT], f"ort.InferenceSession(before.SerializeToString(), providers={_CPU})"), []
        return (
            (_Usage([], f"actual = run(before, {_EXTENDED})"), [self.comparison]) if self.in_session else None
        )

    def script(self, text: str | None, usage: _Usage, checks: list[str]) -> Script:
        files = dict[str, bytes]()

        def loaded(name: str, model: Any, text: str | None) -> str:
            if text:
                return f"onnx.parser.parse_model({scripts.quoted(text)})"
            files[f"{name}.onnx"] = model.SerializeToString()
            return f"onnx.load({scripts.beside(f'{name}.onnx')})"

        earlier = [loaded(f"earlier{k}", each, as_text(each)) for k, each in enumerate(self.failure.earlier)]
        setup = [f"before = {loaded('before', self.failure.before, text)}", *self.setup, usage.setup]
        if earlier and "rewrite = " in usage.setup:
            setup.append(scripts.earlier_calls(earlier))
        imports = [*self.imports, *usage.imports, *self.literals.imports]
        trial = scripts.repeated([usage.trial, *checks], self.failure.tries)
        return Script(
            imports,
            "\n".join(filter(None, setup)),
            trial,
            self.literals.arrays,
            files=files,
            is_readable=bool(text),
        )


def script(failure: Failure) -> Script:
    source, _, name = failure.rewrite.rpartition(":")
    tool = name.removeprefix("with_") if source == rewrites.__name__ else ""
    writer, text = _SharedParts(failure, tool), as_text(failure.before)
    whole = _whole(tool, failure)
    if tool and failure.earlier:
        whole = _Usage([], "after = rewrite(before)", f"{scripts.copied(source, name)}\n\nrewrite = {name}")
    if not tool or failure.earlier or failure.tries > 1 or failure.reason in ("hang", "memory"):
        return writer.script(text, whole, writer.checks)
    # A pass may depend on the other passes, on the names of nodes, and on how tensors are stored.
    ways = [(usage, writer.checks) for usage in (*_alone(tool, list(failure.passes)), whole) if usage]
    if tool == "onnxruntime" and (direct := writer.in_one_session()):
        ways.insert(0, direct)
    texts = dict.fromkeys((as_text(failure.before, with_labels=False) or text, text))
    plainer = [writer.script(each, *way) for way in ways for each in texts]
    return writer.script(None, whole, writer.checks)._replace(plainer=plainer)
