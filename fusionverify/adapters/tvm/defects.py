"""Lines for a repro.py that show a defect of the TIR function `after`, in the words of the installed TVM."""

from fusionverify.adapters.tvm.versions import SPELLINGS

_BOUNDS = """\
@tvm.register_global_func("inside", override=True)
def inside(name, rank, *numbers):
    at, shape = list(numbers[:rank]), numbers[rank:]
    assert all(0 <= i < n for i, n in zip(at, shape)), f"{{name}}{{at}} is accessed, outside the shape {{shape}}"
    return 1

def checked(function):  # Each load and store calls `inside` first.
    ok = lambda b, at: tvm.tirx.call_packed("inside", b.name, len(at), *at, *b.shape) > 0
    load = lambda n: tvm.tirx.if_then_else(ok(n.{buffer}, n.indices), n, tvm.tirx.const(0, n.{buffer}.dtype))
    store = lambda n: tvm.tirx.IfThenElse(ok(n.buffer, n.indices), n, None)
    rules = [({load}, load), (tvm.tirx.BufferStore, store)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))"""
_POISON = """\
def poisoned(function, poison):  # Its own buffers become parameters, which start full of `poison`.
    own = []
    def bare(b):
        own.extend(b.alloc_buffers)
        return {home}.SBlock(b.iter_vars, b.reads, b.writes, b.name_hint, b.body, b.init, [], b.match_buffers)
    body = tvm_ffi.structural_map(function.body, [({home}.SBlock, bare)])
    arrays = [np.full([int(n) for n in b.shape], poison).astype(str(b.dtype)) for b in own]
    exposed = tvm.tirx.PrimFunc([*function.params, *own], body, attrs=function.attrs)
    return run(exposed, inputs + arrays)[: len(inputs)]"""
_REGIONS = """\
def nodes(root, kind):
    found = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found

def check_regions(block):  # At each corner of the block, an access must lie in a declared region.
    parts = [part for part in (block.init, block.body) if part is not None]
    readable = [*block.reads, *(block.writes if block.init is not None else ())]
    accesses = [(n.{buffer}, n.indices, readable) for n in nodes(parts, {load})]
    accesses += [(n.buffer, n.indices, block.writes) for n in nodes(parts, tvm.tirx.BufferStore)]
    for corner in itertools.product(*((v.dom.min, v.dom.min + v.dom.extent - 1) for v in block.iter_vars)):
        facts = {analyzer}.Analyzer()
        for axis, value in zip(block.iter_vars, corner):
            facts.bind(axis.var, value)
        misses = lambda i, span: facts.can_prove(i < span.min) or facts.can_prove(i >= span.min + span.extent)
        for buffer, at, regions in accesses:
            boxes = [each.region for each in regions if each.{buffer}.same_as(buffer)]
            is_covered = any(not any(map(misses, at, box)) for box in boxes)
            assert is_covered or any(map(buffer.same_as, block.alloc_buffers)), (
                f"block {{block.name_hint}} accesses {{buffer.name}}{{list(at)}} and does not declare it")"""
_TRIALS = {
    "out-of-bounds": (_BOUNDS, "run(checked(after), inputs)"),
    "unwritten": (
        _POISON,
        "for poison in (101, -103):\n"
        "    for expected, actual in zip(poisoned(after, 0), poisoned(after, poison)):\n"
        '        np.testing.assert_array_equal(actual, expected, "it depends on memory that was never written")',
    ),
    "regions": (
        _REGIONS,
        "for block in nodes(after.body, {home}.SBlock):\n    if len(block.iter_vars):\n        check_regions(block)",
    ),
}


def detector(reason: str | None) -> tuple[list[str], str, str] | None:
    """The imports, the definitions and the check, for a defect that a comparison of results may miss."""
    if reason not in _TRIALS:
        return None
    definitions, check = (text.format(**SPELLINGS) for text in _TRIALS[reason])
    return ["import tvm_ffi", *["import itertools"] * (reason == "regions")], definitions, check
