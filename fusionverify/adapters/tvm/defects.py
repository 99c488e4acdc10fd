"""Showing a defect with TVM alone. This file is a part of repro.py."""

import itertools
from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx

from fusionverify.adapters.standalone import blame, compare, witness
from fusionverify.adapters.tvm.running import as_module, build, copy_module, is_buffer, parse_script, verify
from fusionverify.adapters.tvm.versions import LOAD, SBlock, analyzer, buffer_of


def parse(text: str) -> Any:
    return as_module(parse_script(text))


def examine(finding: dict[str, Any], before: Any, rewrite: Any) -> str | None:
    given = copy_module(before)
    result = rewrite(given)
    after = as_module(given if result is None else result)
    if after is None:
        return f"the rewrite returns a {type(result).__name__}"
    if finding["verdict"] == "crashed":
        return None
    print(blame("printing the result", after.script))
    if _interface(before) != _interface(after):
        return f"the interface changes from {_interface(before)} to {_interface(after)}"
    if finding["reason"] == "ill-formed":
        blame("checking the result", verify, after)
    if finding["reason"] == "regions":
        return _undeclared_access(after["main"])
    if finding["reason"] in ("out-of-bounds", "unwritten") and isinstance(after["main"], tirx.PrimFunc):
        return _stray_access(after["main"], witness(finding))
    run = blame("compiling the result", build, after)
    inputs = witness(finding)
    if not inputs and not isinstance(before["main"], tirx.PrimFunc):
        inputs = _zeros(before["main"])  # A pass may keep the declared types of results that it has changed.
    elif finding["reason"] in ("out-of-bounds", "unwritten") and inputs:
        pairs = zip(build(before)(inputs), blame("running the result", run, inputs), strict=True)
        return (
            None
            if all(np.allclose(a, b) for a, b in pairs)
            else "the result reads memory that it does not own"
        )
    return (
        compare(finding, build(before)(inputs), blame("running the result", run, inputs)) if inputs else None
    )


def _interface(module: Any) -> list[tuple[str, str]]:
    main = module["main"]
    result = [] if isinstance(main, tirx.PrimFunc) else [("result", str(main.body.ty))]
    return [(str(getattr(p.ty, "dtype", "")), str(getattr(p.ty, "shape", ""))) for p in main.params] + result


def _zeros(function: Any) -> list[Any]:
    types = [param.ty for param in function.params]
    return [np.zeros([getattr(n, "value", 2) for n in kind.shape], str(kind.dtype)) for kind in types]


def _nodes(root: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def _with_guard_bands(function: Any, buffers: list[Any], pad: int) -> Any:
    """The same function with every buffer a parameter, and `pad` more elements on each of its sides."""
    padded = {
        b: tirx.decl_buffer([int(size) + 2 * pad for size in b.shape], b.dtype, str(b.name), layout=None)
        for b in buffers
    }

    def load(node: Any) -> Any:
        return tirx.BufferLoad(padded[buffer_of(node)], [index + pad for index in node.indices])

    def store(node: Any) -> Any:
        return tirx.BufferStore(padded[node.buffer], node.value, [index + pad for index in node.indices])

    def block(node: Any) -> Any:
        body = node.body
        if node.init is not None:  # Spelled out, the init needs no declared regions.
            first = [axis.var == axis.dom.min for axis in node.iter_vars if axis.iter_type == axis.CommReduce]
            body = tirx.SeqStmt([tirx.IfThenElse(tirx.all(True, *first), node.init, None), body])
        return SBlock(
            [tirx.IterVar(a.dom, a.var, a.Opaque) for a in node.iter_vars], [], [], node.name_hint, body
        )

    body = tvm_ffi.structural_map(function.body, [(LOAD, load), (tirx.BufferStore, store), (SBlock, block)])
    return as_module(
        tirx.PrimFunc([*padded.values(), *(p for p in function.params if not is_buffer(p))], body).with_attr(
            "s_tir", True
        )
    )


def _stray_access(function: Any, given: list[Any]) -> str | None:
    """Run with different poison in the guard bands and in the intermediates. Nothing may notice."""
    params = [param for param in function.params if is_buffer(param)]
    buffers = params + [buffer for block in _nodes(function.body, SBlock) for buffer in block.alloc_buffers]
    shapes = [[int(size) for size in buffer.shape] for buffer in buffers]
    pad = min(
        max(max(shape, default=0) for shape in shapes) + 1,
        int(4e6 ** (1 / max(map(len, shapes), default=1))) // 3,
    )
    insides = [tuple(slice(pad, pad + size) for size in shape) for shape in shapes]
    run, random = build(_with_guard_bands(function, buffers, pad)), np.random.default_rng(0)
    kinds = [str(param.ty.dtype) for param in function.params if not is_buffer(param)]
    scalars = [
        np.array(number, kind) for number, kind in zip(itertools.cycle((-50, 50)), kinds, strict=False)
    ]
    for low in (1, -3, 1, -3):
        data = given or [random.integers(low, 4, shape) | 1 for shape in shapes[: len(params)]]
        seen = []
        for poison in (101, -103, 0):
            arrays = [  # Each has its own, or a copy from one guard band to another would change nothing.
                np.full([n + 2 * pad for n in s], poison and poison + k % 20).astype(str(b.dtype))
                for k, (b, s) in enumerate(zip(buffers, shapes, strict=True))
            ]
            for array, inside, values in zip(arrays, insides, data, strict=False):
                array[inside] = values
            results = run([*arrays, *scalars])[: len(arrays)]
            for buffer, inside, old, new in zip(buffers, insides, arrays, results, strict=True):
                old[inside] = new[inside]
                if (old != new).any() and old.ndim:
                    at = [int(i) - pad for i in np.argwhere(old != new)[0]]
                    return f"{buffer.name}{at} is written, outside the shape {tuple(map(int, buffer.shape))}"
            seen.append(
                [new[inside].tobytes() for new, inside in zip(results, insides[: len(params)], strict=False)]
            )
        for param, *outputs in zip(params, *seen, strict=True):
            if len(set(outputs)) > 1:
                return f"{param.name} depends on memory that is out of bounds or was never written"
    return None


def _undeclared_access(function: Any) -> str | None:
    """Evaluate each access and each declared region at the corners of its block."""
    for block in _nodes(function.body, SBlock):
        if not len(block.iter_vars):
            continue
        readable = [*block.reads, *(block.writes if block.init is not None else ())]
        parts = [part for part in (block.init, block.body) if part is not None]
        accesses = [("reads", buffer_of(n), n.indices, readable) for n in _nodes(parts, LOAD)]
        accesses += [("writes", n.buffer, n.indices, block.writes) for n in _nodes(parts, tirx.BufferStore)]
        ends = [(axis.dom.min, axis.dom.min + axis.dom.extent - 1) for axis in block.iter_vars]
        for corner in itertools.product(*ends):
            facts = analyzer()
            for axis, value in zip(block.iter_vars, corner, strict=True):
                facts.bind(axis.var, value)
            for verb, buffer, indices, regions in accesses:
                boxes = [region.region for region in regions if buffer_of(region).same_as(buffer)]
                local = any(buffer.same_as(own) for own in block.alloc_buffers)
                if not local and all(_outside(facts, indices, box) for box in boxes):
                    at = [str(facts.simplify(index)) for index in indices]
                    return f"block {block.name_hint} {verb} {buffer.name}[{', '.join(at)}] and does not declare it"
    return None


def _outside(facts: Any, indices: Any, box: Any) -> bool:
    spans = zip(indices, box, strict=True)
    return any(
        facts.can_prove(i < span.min) or facts.can_prove(i >= span.min + span.extent) for i, span in spans
    )
