"""Cutting a large example down to the small parts on which the target fires."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of, strategy_of
from fusionverify.findings.shrinking import grown, part_of, reduced
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.edits.repair import InapplicableEdit
from fusionverify.strategies.nearby import Example, examples_of, near
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.outcome import Limits

_MOST_NODES, _MOST_WORK, _MOST_PARTS, _OPEN_SIZE = 24, 30_000, 12, 11


def _is_large(program: Program) -> bool:
    with suppress(Malformed, Unsupported):
        work = outline(specialise(program, dict.fromkeys(symbolic_sizes(program), 2))).work
        return work > _MOST_WORK or (isinstance(program, Graph) and len(program.nodes) > _MOST_NODES)
    return False


def _changed(before: Graph, after: Graph) -> Iterator[set[int]]:
    """The connected groups of nodes that the result lacks, one of each kind."""
    import networkx  # It is slow to import.

    kept = {(node.op, node.output, len(node.inputs)) for node in after.nodes}
    lost = {at: n for at, n in enumerate(before.nodes) if (n.op, n.output, len(n.inputs)) not in kept}
    makers = {name: at for at, node in lost.items() for name in node.outputs}
    links = networkx.Graph(
        (at, makers.get(name, at)) for at, node in lost.items() for name in (*node.inputs, "")
    )
    groups = sorted(networkx.connected_components(links), key=min)
    yield from {
        tuple(before.nodes[at].op for at in sorted(group)): group for group in reversed(groups)
    }.values()


def _parts(graph: Graph, after: Graph, form: str, fires: Callable[[Program], bool]) -> Iterator[Program]:
    for group in _changed(graph, after):
        for _ in range(3):
            with suppress(InapplicableEdit, Malformed, Unsupported):
                if (part := accepted(form, part_of(graph, group))) and fires(part):
                    yield part
                    break
            group = grown(graph, group)


def _cut(example: Example, trial: RewriteTrial, deadline: float) -> list[Example]:
    def fires(program: Program) -> bool:
        return trial.result(program, deadline + trial.limits.rewrite) is not None

    whole = specialise(
        example.program, {name: _OPEN_SIZE + k for k, name in enumerate(symbolic_sizes(example.program))}
    )
    if (after := trial.result(whole, deadline)) is None:
        return [example]
    parts = (
        list(_parts(whole, after, trial.form, fires))
        if isinstance(whole, Graph) and isinstance(after, Graph)
        else []
    )
    found = {}
    for part in parts[:_MOST_PARTS] or [whole]:
        is_short = bool(parts) and len(getattr(part, "nodes", ())) <= _MOST_NODES
        small = reduced(part, trial.form, fires, deadline, keep_nodes=is_short)
        kinds = dict.fromkeys(re.sub(r".*\.|\W", "", node.op) for node in getattr(small, "nodes", ()))
        name = "-".join([example.name, *list(kinds)[:4]])
        found[name] = Example(name, example.form, small)
    return list(found.values())


def with_small_examples(target: Target, limits: Limits) -> Target:
    """The target as it is, unless it has examples of the user's."""
    examples = () if target.strategy is None or target.is_analyzer else examples_of(strategy_of(target))
    if not examples:
        return target
    rewrite_of(target)
    trial, deadline = (
        RewriteTrial(target, replace(limits, rewrite=limits.check), NativeRunner()),
        time.monotonic() + limits.check,
    )
    try:
        small = [
            part
            for each in examples
            for part in (_cut(each, trial, deadline) if _is_large(each.program) else [each])
        ]
    finally:
        trial.restart()
    return replace(target, strategy=partial(near, *small), examples="")
