"""Cutting a large example down to the small parts on which the target fires."""

import inspect
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of, strategy_of
from fusionverify.findings.shrinking import grown, part_of, reduced
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.ir.steps import Scheduled
from fusionverify.strategies.edits import program_of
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
    step = example.program.steps[-1] if isinstance(example.program, Scheduled) else None

    def fires(program: Program) -> bool:
        return trial.result(program, deadline + trial.limits.rewrite, step=step) is not None

    given = program_of(example.program)
    whole = specialise(given, {name: _OPEN_SIZE + k for k, name in enumerate(symbolic_sizes(given))})
    if (after := trial.result(whole, deadline, step=step)) is None:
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
        found[name] = Example(
            name, example.form, Scheduled(small, (step,)) if step and isinstance(small, Loops) else small
        )
    return list(found.values())


def with_steps(target: Target, example: Example, trial: RewriteTrial, deadline: float) -> list[Example]:
    """The example with each step that the target takes on it. It stays as it is for a target that needs none."""
    program = example.program
    if not (target.steps and isinstance(program, Loops)):
        return [example]
    steps = load_object(target.steps)(program)
    taken = [each for each in steps if trial.result(program, deadline, step=each) is not None][:_MOST_PARTS]
    if not taken:
        raise UsageError(
            f"{target.name} declines the example {example.name} with each of its blocks and loops"
        )
    with suppress(TypeError):  # A target may have a step of its own, under which findings keep their ids.
        inspect.signature(rewrite_of(target)).bind(program)
        if len(taken) == 1 and isinstance(trial.result(program, deadline), Loops):
            return [example]
    names = ("-".join([example.name, *re.findall(r"\w+", repr(each.args))]) for each in taken)
    return [
        Example(name, example.form, Scheduled(program, (each,)))
        for name, each in zip(names, taken, strict=True)
    ]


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
            for given in examples
            for each in with_steps(target, given, trial, deadline)
            for part in (_cut(each, trial, deadline) if _is_large(program_of(each.program)) else [each])
        ]
    finally:
        trial.restart()
    return replace(target, strategy=partial(near, *small), examples="")
