"""The repro that a TVM maintainer expects: TVMScript, the pass or the primitive, and two runs with LLVM."""

import ast
import itertools
import keyword
from typing import Any

import numpy as np
import tvm

from fusionverify.adapters import scripts
from fusionverify.adapters.scripts import Failure, Literals, Script
from fusionverify.adapters.tvm import oclgrind, rewrites, running
from fusionverify.adapters.tvm.defects import detector
from fusionverify.adapters.tvm.text import as_expression
from fusionverify.adapters.tvm.versions import SPELLINGS

_RUN_TIR = """\
def run(function, inputs):
    args = [{argument} for x in inputs]
    tvm.compile({function}, "llvm"){entry}(*args)
    return [{result} for x in args]"""
_RUN_RELAX = """\
def run(module, inputs):
    machine = tvm.relax.VirtualMachine(tvm.compile({module}, "llvm"), tvm.cpu())
    result = machine[{entry!r}](*map(tvm.runtime.tensor, inputs))
    return {arrays}"""
_NESTED = 'arrays = lambda x: [x.numpy()] if hasattr(x, "numpy") else [y for part in x for y in arrays(part)]'
_FOR_THE_CPU = """\
def for_the_cpu(module):  # Functions for another code generator run as they are written.
    module = module.clone()
    for name, f in list(module.functions.items()):
        if "Codegen" in (f.attrs or ()):
            module[name] = f.without_attr("Codegen").without_attr("global_symbol")
    return tvm.relax.transform.LambdaLift()(module)
"""
_EPILOGUE = {"name": "fuse_reduction_epilogue", "args": ["reduce", "epilogue"]}


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _argument(value: Any) -> str:
    if isinstance(value, dict):
        block, depth = value["loop"]
        return f"sch.get_loops({block!r})[{depth!r}]"
    return f"[{', '.join(map(_argument, value))}]" if isinstance(value, list | tuple) else repr(value)


def _primitive(step: dict[str, Any]) -> str:
    parts = [*map(_argument, step.get("args", ()))]
    for key, value in step.get("keywords", {}).items():
        parts.append(f"{key}={_argument(value)}" if _is_name(key) else f"**{{{key!r}: {_argument(value)}}}")
    method = f"sch.{step['name']}" if _is_name(step["name"]) else f"getattr(sch, {step['name']!r})"
    return f"{method}({', '.join(parts)})"


def _declared(module: Any, entry: str) -> dict[str, tuple[str, object]]:
    """Parts of the interface, each with the expression that gives it for a module `m`, and its value."""
    functions, f = {var.name_hint: each for var, each in module.functions.items()}, f"m[{entry!r}]"
    if entry not in functions:
        return {}
    params, attrs = functions[entry].params, functions[entry].attrs
    return {
        "parameters": (
            f'[[str(getattr(p.ty, key, "")) for key in ("dtype", "shape")] for p in {f}.params]',
            [[str(getattr(p.ty, key, "")) for key in ("dtype", "shape")] for p in params],
        ),
        "result": (f"str({f}.body.ty)", str(getattr(functions[entry].body, "ty", ""))),
        "functions": (
            'sorted(v.name_hint for v, f in m.functions.items() if "global_symbol" in (f.attrs or ()))',
            [*running.exported(module)],
        ),
        "attributes": (f"str({f}.attrs), str(m.attrs)", (str(attrs), str(module.attrs))),
    }


def _returned(function: Any) -> list[str]:
    """The names of its results, where they have some."""
    values = {binding.var: binding.value for block in function.body.blocks for binding in block.bindings}
    result = values.get(function.body.body, function.body.body)
    parts = result.fields if isinstance(result, tvm.relax.Tuple) else [result]
    is_flat = not any(isinstance(each.ty, tvm.ir.TupleType) for each in parts)
    return [str(getattr(each, "name", "")) for each in parts] if is_flat else []


class _Composer:
    """A module that is one TIR function is written as that function."""

    def __init__(self, failure: Failure) -> None:
        self.failure, self.literals, self.files = failure, Literals("np"), dict[str, bytes]()
        self.entry = next(iter(running.exported(failure.before)), "main")
        self.main = failure.before[self.entry]
        self.is_tir = isinstance(self.main, tvm.tirx.PrimFunc)
        self.is_alone = self.is_tir and len(failure.before.functions) == 1 and not failure.before.attrs
        self.is_alone = self.is_alone and self.entry == "main"
        self.needs = ""
        self.imports = ["import tvm", *["import tvm.relax"] * (not self.is_tir)]

    def program(self, name: str, program: Any) -> str:
        if text := as_expression(program):
            return text
        self.files[f"{name}.json"] = str(tvm.ir.save_json(program)).encode()
        return f"tvm.ir.load_json(open({scripts.beside(f'{name}.json')}).read())"

    def call(self) -> tuple[str, str]:
        """The definitions, and the lines that bind `after` to a module."""
        failure = self.failure
        source, _, name = failure.rewrite.rpartition(":")
        module = 'tvm.IRModule({"main": before})' if self.is_alone else "before"
        if source != rewrites.__name__:
            imports, lines = scripts.users_rewrite(failure.rewrite)
            self.imports += imports
            given = f"given := {module if self.is_alone else 'before.clone()'}"
            call = scripts.users_call(
                given + f", {failure.step!r}" * bool(failure.step), "Declined", "ScheduleError"
            )
            return lines, (
                f'{call}\nafter = given if after is None else getattr(after, "mod", after)\n'
                'after = tvm.IRModule({"main": after}) if isinstance(after, tvm.ir.BaseFunc) else after\n'
                'assert isinstance(after, tvm.IRModule), f"the rewrite returns {type(after)}"'
            )
        if step := failure.step or (_EPILOGUE if name == _EPILOGUE["name"] else None):
            self.imports.append("import contextlib")
            return "sch = tvm.s_tir.Schedule(before)", (
                f"with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.\n    {_primitive(step)}\n"
                "after = sch.mod"
            )
        definition = scripts.copied(source, name)
        function: Any = ast.parse(definition).body[0]
        if len(function.body) == 1 and "\ndef " not in definition:
            return "", f"after = {ast.unparse(function.body[0].value.func)}({module})"
        return definition, f"after = {name}({module})"

    def inputs(self) -> str:
        given = list(self.failure.inputs.values())
        # A scalar that serves as an index is most likely to stray when it is far from 0.
        scalars = itertools.cycle((-50, 50) if self.failure.reason == "out-of-bounds" else (2,))
        for param in self.main.params[len(given) :]:
            shape, dtype = getattr(param.ty, "shape", None), str(getattr(param.ty, "dtype", "float32"))
            sizes = [int(getattr(n, "value", 2)) for n in getattr(shape, "values", shape) or ()]
            given.append(np.array(next(scalars)).astype(dtype) if shape is None else np.ones(sizes, dtype))
        values = [
            x.item() if self.is_tir and not running.is_buffer(param) else x
            for param, x in zip(self.main.params, given, strict=False)
        ]
        self.imports.append("import numpy as np")
        return self.literals.collection("inputs", values, [str(p.name) for p in self.main.params])

    def runner(self) -> str:
        modules = [each for each in (self.failure.before, self.failure.after) if each is not None]
        if self.is_tir:
            has_scalars = not all(map(running.is_buffer, self.main.params))
            is_named = self.failure.rewrite.startswith(f"{rewrites.__name__}:") and (
                self.main.attrs and self.main.attrs.get("global_symbol") == "main"
            )
            return _RUN_TIR.format(
                argument="tvm.runtime.tensor(x)" + " if isinstance(x, np.ndarray) else x" * has_scalars,
                function="function" + '.with_attr("global_symbol", "main")' * (not is_named),
                entry='["main"]',
                result="x.numpy()" + ' if hasattr(x, "numpy") else np.array(x)' * has_scalars,
            )
        kind = self.main.body.ty
        is_nested = any(isinstance(each, tvm.ir.TupleType) for each in getattr(kind, "fields", ()))
        flat = "[x.numpy() for x in result]" if isinstance(kind, tvm.ir.TupleType) else "[result.numpy()]"
        is_split = any(sum("@R.function" in x for x in m.script().split("\n")) > 1 for m in modules)
        run = _RUN_RELAX.format(
            module="for_the_cpu(module)" if is_split else "module",
            entry=self.entry,
            arrays="arrays(result)" if is_nested else flat,
        )
        return "\n".join([*[_FOR_THE_CPU] * is_split, *[_NESTED] * is_nested, run])

    def checks(self) -> tuple[list[str], list[str]]:
        """The definitions, and the lines that fail while the module `after` is wrong."""
        failure, select = self.failure, f"[{self.entry!r}]" * self.is_tir
        if failure.reason == "interface" and failure.after is not None:
            old, new = (_declared(each, self.entry) for each in (failure.before, failure.after))
            changed = (what for what in old if what not in new or old[what][1] != new[what][1])
            if what := next(changed, None):
                module = 'tvm.IRModule({"main": before})' if self.is_alone else "before"
                setup = [f"declared = lambda m: ({old[what][0]})", f"expected = declared({module})"]
                return setup, ["actual = declared(after)", scripts.equality(what)]
        trial, runs = [f"after = after{select}"] * self.is_tir, [f"\n{self.runner()}\n"]
        if self.is_tir and failure.after is not None and running.for_accelerators(failure.after):
            self.needs = oclgrind.SIMULATOR
            self.imports += ["import re, shutil, subprocess, tempfile", "from pathlib import Path"]
            is_bound = bool(running.for_accelerators(failure.before))
            source = scripts.copied(oclgrind.__name__, "simulated")
            simulator = f'assert shutil.which({self.needs!r}), "this needs Oclgrind"\n\n\n{source}\n'
            expected = f"expected = {'simulated' if is_bound else 'run'}(before{select * (not self.is_alone)}, inputs)"
            names = [str(p.name) for p in self.main.params]
            checks = ["actual = simulated(after, inputs)", scripts.comparison(failure, names)]
            return [*runs * (not is_bound), simulator, self.inputs(), expected], [*trial, *checks]
        if self.is_tir and (found := detector(failure.reason)):
            self.imports += found[0]
            if failure.reason == "regions":
                return [f"\n{found[1]}\n"], [*trial, found[2]]
            return [*runs, f"{found[1]}\n", self.inputs()], [*trial, found[2]]
        if failure.reason == "ill-formed":
            verify = f"{SPELLINGS['home']}.analysis.verify_well_formed"
            trial.append(f"{verify if self.is_tir else 'tvm.relax.analysis.well_formed'}(after)")
        names = [str(p.name) for p in self.main.params] if self.is_tir else _returned(self.main)
        expected = f"expected = run(before{select * (not self.is_alone)}, inputs)"
        return [*runs, self.inputs(), expected], [
            *trial,
            "actual = run(after, inputs)",
            scripts.comparison(failure, names),
        ]


def script(failure: Failure) -> Script:
    parts = _Composer(failure)
    before = parts.program("module", parts.main if parts.is_alone else failure.before)
    is_readable, (definitions, call) = not parts.files, parts.call()
    setup, checks = ([], []) if failure.verdict == "crashed" else parts.checks()
    if call.endswith("after = sch.mod") and not checks:
        call = call.removesuffix("\nafter = sch.mod")
    if checks and checks[0].startswith("after = after[") and call.endswith("sch.mod"):
        call += checks.pop(0).removeprefix("after = after")
    if checks[:1] == ["actual = run(after, inputs)"] and "\nafter = sch.mod" in call:
        call, _, result = call.rpartition("\nafter = ")
        checks[0] = f"actual = run({result}, inputs)"
    if failure.tries > 1 and definitions.startswith("sch = "):
        definitions, call = "", f"{definitions}\n{call}"
    setup = [f"before = {before}", *setup, definitions]
    if failure.earlier:
        source, _, name = failure.rewrite.rpartition(":")
        setup += [scripts.copied(source, name), f"rewrite = {name}"] if source == rewrites.__name__ else []
        setup.append(
            scripts.earlier_calls([parts.program(f"earlier{k}", x) for k, x in enumerate(failure.earlier)])
        )
    return Script(
        [*parts.imports, *parts.literals.imports],
        "\n".join(filter(None, setup)),
        scripts.repeated([call, *checks], failure.tries),
        parts.literals.arrays,
        files=parts.files,
        is_readable=is_readable,
        needs=parts.needs,
    )
