"""Compiling a module with LLVM and running it. This file is also a part of repro.py."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm.relax
from tvm.script.parser.core.entry import _default_globals


def as_module(value: Any) -> Any:
    """A module whose entry is `main`, or None."""
    if isinstance(value, tvm.s_tir.Schedule):
        value = value.mod
    if isinstance(value, tvm.ir.BaseFunc):
        return tvm.IRModule({"main": value.with_attr("global_symbol", "main")})
    if not isinstance(value, tvm.IRModule):
        return None
    names = [str(var.name_hint) for var in value.get_global_vars()]
    return as_module(value[names[0]]) if len(names) == 1 and names != ["main"] else value


def parse_script(text: str) -> Any:
    """A printed function or module. Its tensor constants come first, as `metadata = tvm.ir.load_json(...)`."""
    first, names = ast.parse(text).body[0], None
    if (
        isinstance(first, ast.Assign)
        and isinstance(first.value, ast.Call)
        and ast.unparse(first.value.func) == "tvm.ir.load_json"
    ):
        names = {**_default_globals(), "metadata": tvm.ir.load_json(ast.literal_eval(first.value.args[0]))}
        text = "\n".join(text.splitlines()[first.end_lineno :])
    # A wrong result often is not well formed, and that is for the caller to say.
    return tvm.script.from_source(text, names, check_well_formed=False)


def copy_module(module: Any) -> Any:
    return tvm.IRModule(dict(module.functions.items()), module.attrs, module.global_infos)


def is_buffer(param: Any) -> bool:
    return type(param.ty).__name__ == "BufferType"


def _tensor(values: Any) -> Any:
    return tvm.runtime.tensor(np.array(values, order="C"))


def _arrays(value: Any) -> list[Any]:
    return (
        [value.numpy()] if hasattr(value, "numpy") else [array for part in value for array in _arrays(part)]
    )


def build(module: Any) -> Callable[[Sequence[Any]], list[Any]]:
    if isinstance(module["main"], tvm.relax.Function):
        machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        return lambda inputs: _arrays(machine["main"](*map(_tensor, inputs)))
    main = module["main"].with_attr("global_symbol", "main")
    compiled = tvm.compile(tvm.IRModule({"main": main}), "llvm")["main"]

    def run(inputs: Sequence[Any]) -> list[Any]:
        args = [
            _tensor(x) if is_buffer(param) else x.item() for param, x in zip(main.params, inputs, strict=True)
        ]
        compiled(*args)
        return [arg.numpy() if hasattr(arg, "numpy") else x for arg, x in zip(args, inputs, strict=True)]

    return run
