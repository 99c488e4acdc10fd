"""Compiling a module with LLVM and running it."""

import ast
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import tvm
import tvm.relax
import tvm_ffi
from tvm.script.parser.core.entry import _default_globals

from fusionverify.adapters.tvm.lowering import layout_without_kernel
from fusionverify.adapters.tvm.versions import SBlock, verify_function
from fusionverify.ir.errors import Unsupported


def as_module(value: Any) -> Any:
    """A module whose entry is `main`, or None."""
    if isinstance(value, tvm.s_tir.Schedule):
        value = value.mod
    if isinstance(value, tvm.ir.BaseFunc):
        return tvm.IRModule({"main": value.with_attr("global_symbol", "main")})
    if not isinstance(value, tvm.IRModule):
        return None
    entries = {} if "main" in value else exported(value) or _functions(value)
    if len(entries) != 1:
        return value
    ((name, function),) = entries.items()
    module = copy_module(value)
    module["main"] = function.with_attr("global_symbol", "main")
    del module[name]
    return module


def _functions(module: Any) -> dict[str, Any]:
    return {str(var.name_hint): function for var, function in module.functions.items()}


def exported(module: Any) -> dict[str, Any]:
    """What a caller can call, `main` first. A kernel of another function is judged as a part of that one.

    A Relax function that is marked `Primitive` is a kernel too, whatever its symbol: FuseTIR replaces it with loops.
    """
    functions, called = _functions(module), set[str]()
    if len(functions) > 1:
        tvm_ffi.structural_walk(
            list(functions.values()), (tvm.ir.GlobalVar, lambda var: called.add(var.name_hint))
        )

    def is_public(name: str, function: Any) -> bool:
        attrs = function.attrs or ()
        is_relax, is_tir = isinstance(function, tvm.relax.Function), isinstance(function, tvm.tirx.PrimFunc)
        is_kernel = name in called and (is_tir or bool(attrs and attrs.get("Primitive")))
        is_own = (is_relax or is_tir) and not is_kernel
        return name == "main" or (is_own and "global_symbol" in attrs and "Codegen" not in attrs)

    ordered = sorted(functions.items(), key=lambda item: (item[0] != "main", item[0]))
    return {name: function for name, function in ordered if is_public(name, function)}


def verify(module: Any) -> None:
    """Raises if TVM's own checks reject the module."""
    functions = list(module.functions.values())
    for function in functions:
        if isinstance(function, tvm.tirx.PrimFunc):
            verify_function(function)
    if any(isinstance(function, tvm.relax.Function) for function in functions):
        tvm.relax.analysis.well_formed(module)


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


def for_accelerators(module: Any) -> list[str]:
    """The axes of threads and the kinds of memory that it uses, and that a CPU lacks."""
    needs: list[str] = []

    def loop(node: Any) -> None:
        needs.extend([str(node.thread_binding.thread_tag)] if node.thread_binding is not None else [])

    def block(node: Any) -> None:
        needs.extend({str(buffer.scope()) for buffer in node.alloc_buffers} - {"global", "local"})

    tvm_ffi.structural_walk(list(module.functions.values()), [(tvm.tirx.For, loop), (SBlock, block)])
    return needs


def _for_the_cpu(module: Any) -> Any:
    """Functions for another code generator run as they are written, and local ones are lifted out."""
    module = copy_module(module)
    for name, function in _functions(module).items():
        if "Codegen" in (function.attrs or ()):
            module[name] = function.without_attr("Codegen").without_attr("global_symbol")
    return tvm.relax.transform.LambdaLift()(module)


@cache
def _thread_of(process: int) -> ThreadPoolExecutor:
    """TVM keeps a pool of workers for each thread, and one that a parent process had started is dead after the fork."""
    return ThreadPoolExecutor(1)


def _call(function: Any, *args: Any) -> Any:
    return _thread_of(os.getpid()).submit(function, *args).result()


def _compiled(module: Any, quickly: bool) -> Any:
    if not quickly:
        return tvm.compile(module, "llvm")
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        return tvm.compile(module, tvm.target.Target({"kind": "llvm", "opt-level": 0}))


def build(module: Any, entry: str = "main", quickly: bool = False) -> Callable[[Sequence[Any]], list[Any]]:
    """`quickly` leaves out LLVM's optimiser and each kernel's checks of its arguments, which take most of the time."""
    if isinstance(module[entry], tvm.relax.Function):
        try:
            machine = tvm.relax.VirtualMachine(_compiled(_for_the_cpu(module), quickly), tvm.cpu())
        except Exception:
            if call := layout_without_kernel(module):
                raise Unsupported(f"TVM's default pipeline has no kernel for {call}") from None
            raise
        return lambda inputs: _arrays(_call(machine[entry], *map(_tensor, inputs)))
    main = module[entry].with_attr("global_symbol", "main")
    compiled = _compiled(tvm.IRModule({"main": main}), quickly)["main"]

    def run(inputs: Sequence[Any]) -> list[Any]:
        args = [
            _tensor(x) if is_buffer(param) else x.item() for param, x in zip(main.params, inputs, strict=True)
        ]
        _call(compiled, *args)
        return [arg.numpy() if hasattr(arg, "numpy") else x for arg, x in zip(args, inputs, strict=True)]

    return run
