"""Two PyTorch programs as the pairs that are judged: on the example, and then on calls that differ from it."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from fusionverify.adapters.protocol import ONLY_CALLABLES_VARY, Call, Pairing
from fusionverify.adapters.torch import modules
from fusionverify.adapters.torch.dimensions import resized
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.results import overlap
from fusionverify.adapters.torch.state import is_same
from fusionverify.adapters.torch.triton.session import FIRST_CALL
from fusionverify.adapters.torch.varying import Variations, difference, with_fewer_programs
from fusionverify.ir.errors import Unsupported, UsageError

_MOST_NUMBERS = 8


def _invoked(native: Any) -> Invocation:
    """A graph has flat inputs and results, so it has no structure to compare."""
    if isinstance(native, Invocation):
        return native
    made = Invocation.of(modules.ModuleCall(native), modules.example_inputs(native), {})
    is_open = any(each.is_open for each in modules.arguments(native))
    names = tuple(node.name for node in modules.placeholders(native))
    return replace(
        made, names=names, has_structure=False, unread=("sizes other than the example's",) * is_open
    )


def _runs(side: Invocation) -> bool:
    try:
        _ = side.observed
    except Exception:
        return False
    return True


def _is_plain(side: Invocation) -> bool:
    """Whether its graph says all that there is to compare."""
    seen = side.observed
    return not (seen.written or seen.draws or any(" in result" in each for each in seen.sharing))


def _exposed(before: Invocation, after: Invocation) -> tuple[list[tuple[str, str]], list[str]]:
    """The tensors that either side writes to, by their names on both; and those that the other side lacks."""
    old, new = before.state.slots, after.state.slots

    def are_alike(a: str, b: str) -> bool:
        return (
            a in old
            and b in new
            and (old[a].tensor.shape, old[a].tensor.dtype) == (new[b].tensor.shape, new[b].tensor.dtype)
        )

    pairs = [
        (name, name)
        for name in sorted(before.observed.written | after.observed.written)
        if are_alike(name, name)
    ]
    ours, theirs = (
        [name for name in side.state.slots if name in side.observed.written and (name, name) not in pairs]
        for side in (before, after)
    )
    # A fused module may keep the same buffers under other names.
    if len(ours) == len(theirs) and all(
        are_alike(a, b) and a.rpartition(".")[2] == b.rpartition(".")[2]
        for a, b in zip(ours, theirs, strict=True)
    ):
        return [*pairs, *zip(ours, theirs, strict=True)], []
    return pairs, [*ours, *theirs]


def _dropped(before: Invocation, after: Invocation, unmatched: list[str]) -> dict[str, Any]:
    """The state that *before* carries from call to call, if *after* lacks it and keeps none of its own instead.

    Scratch space, and a tensor that is only stored, do not depend on what they held.
    """
    if not before.observed.written.issuperset(unmatched) or not after.state.slots.keys().isdisjoint(
        unmatched
    ):
        return {}
    probe, finals = replace(before, exposed=tuple(unmatched)), []
    for shift in (0, 1) if unmatched else ():
        inputs = probe.example_inputs()
        for x in inputs[len(probe.tensors) :]:
            x.copy_(x + shift)
        with suppress(Exception):
            finals.append(probe(inputs)[-len(unmatched) :])
    is_carried = len(finals) == 2 and not any(map(is_same, *finals))
    return {name: before.state.slots[name].tensor for name in unmatched} if is_carried else {}


def _parameters(before: Invocation, after: Invocation) -> tuple[str, ...]:
    """A side may have folded a weight of the same name, which then has another gradient."""
    old, new = before.state.slots, after.state.slots
    return tuple(
        name
        for name, slot in old.items()
        if name in new
        and all(x.requires_grad and x.is_leaf for x in (slot.tensor, new[name].tensor))
        and is_same(slot.tensor, new[name].tensor)
    )


def paired(before: Invocation, after: Invocation) -> tuple[Invocation, Invocation]:
    """With the same flat inputs and outputs. Raises `Unsupported` if they draw other random numbers."""
    old, new = before.observed, after.observed
    if old.draws and new.draws and old.draws != new.draws:
        raise Unsupported(
            f"a change of the random draws, from {', '.join(old.draws[:3])} to {', '.join(new.draws[:3])},"
        )
    has_structure = before.has_structure and after.has_structure
    orders = [
        tuple(old.results),
        tuple(old.results if has_structure and old.nesting == new.nesting else new.results),
    ]
    exposed, unmatched = _exposed(before, after)
    if dropped := _dropped(before, after, unmatched):
        after = replace(after, foreign=dropped)
        exposed, unmatched = [*exposed, *((name, name) for name in dropped)], []
    random = torch.Generator().manual_seed(0)
    is_differentiated = any(x.requires_grad for x in before.tensors.values()) and len(old.results) == len(
        new.results
    )
    upstream = {
        at: torch.randn(x.shape, generator=random).to(x.dtype)
        for at, (path, x) in enumerate(old.results.items())
        if is_differentiated and path in old.differentiable
    }
    parameters = _parameters(before, after) if upstream else ()
    compared = [name for name, x in before.tensors.items() if x.requires_grad] + list(parameters)
    notes = [_gradient_note(compared if upstream else [])]
    numbers = [f"{name} = {value!r}" for name, value in _numbers(before).items()]
    notes += [f"this is for {', '.join(numbers)}; other values are only tried"] * bool(numbers)
    notes += ["both sides draw the same random numbers"] * bool(old.draws and new.draws)
    unread = [f"the write to {name}, which the other side does not have" for name in unmatched]
    unread += ["the code that torch.compile generates"] * after.state.has_compiled
    first, second = (
        replace(
            _needing_gradients(side, before) if upstream else side,
            order=order,
            exposed=tuple(names[k] for names in exposed),
            upstream={order[at]: values for at, values in upstream.items()},
            parameters=parameters,
            has_structure=has_structure,
            notes=tuple(notes),
            unread=(*side.unread, *unread),
        )
        for k, (side, order) in enumerate(zip((before, after), orders, strict=True))
    )
    for side, source in ((first, before), (second, after)):
        if side.leaves is source.leaves:
            vars(side).update(observed=source.observed, state=source.state)
            vars(side).update(
                {"launches": source.launches} if not upstream and "launches" in vars(source) else {}
            )
    return first, second


def _gradient_note(names: list[str]) -> str:
    if not names:
        return "gradients were not compared, since no input requires one that reaches the result"
    more = f" and {len(names) - 5} more" * bool(names[5:])
    return f"the gradients of {', '.join(names[:5])}{more} were compared, under any upstream gradient"


def _needing_gradients(side: Invocation, like: Invocation) -> Invocation:
    """With gradients for the same inputs."""
    wanted = dict(zip(side.tensors, (x.requires_grad for x in like.tensors.values()), strict=False))
    differing = {n for n, x in side.tensors.items() if x.requires_grad != wanted.get(n, x.requires_grad)}
    changed = {
        n: side.tensors[n].detach().requires_grad_(wanted[n])
        for n in differing
        if side.tensors[n].is_floating_point()
    }
    return _with_leaves(side, changed) if changed else side


def _numbers(side: Invocation) -> dict[str, Any]:
    return {name: x for name, x in zip(side.names, side.leaves, strict=True) if type(x) in (int, float, bool)}


def _with_leaves(side: Invocation, changes: dict[str, Any]) -> Invocation:
    return replace(
        side, leaves=tuple(changes.get(n, x) for n, x in zip(side.names, side.leaves, strict=True))
    )


def _other_values(value: float) -> list[float]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, value - 1 if value != 1 else 3]
    return [value * 0.625, value * 3] if value else [0.375]


def _other_numbers(before: Invocation, after: Invocation) -> Iterator[tuple[str, Invocation, Invocation]]:
    """One at a time, of those that both sides are given alike."""
    old, new = _numbers(before), _numbers(after)
    for (a, value), (b, theirs) in zip(old.items(), new.items(), strict=True) if len(old) == len(new) else ():
        for other in _other_values(value) if value == theirs else ():
            yield f"with {a} = {other!r}", _with_leaves(before, {a: other}), _with_leaves(after, {b: other})


def _resized(side: Invocation, size: int, new: int) -> Invocation:
    shapes = ((at, x.shape) for at, x in enumerate(side.leaves) if isinstance(x, torch.Tensor))
    return resized(side, {(at, k): new for at, shape in shapes for k, n in enumerate(shape) if n == size})


def _other_sizes(before: Invocation, after: Invocation) -> Iterator[tuple[str, Invocation, Invocation]]:
    """A compiled function is compiled again for a second size, and then for any."""
    shape = next(iter(before.tensors.values())).shape
    for size in dict.fromkeys([*shape[:1], *shape[-1:]]):
        for new in (size + 3, 2 * size + 5) if size else ():
            yield f"with {new} for the size {size}", _resized(before, size, new), _resized(after, size, new)


def _variations(before: Invocation, after: Invocation) -> Iterator[tuple[str, Invocation, Invocation]]:
    tensors = list(before.tensors.values())
    if any(overlap(a, b) for a, b in itertools.combinations(tensors, 2)):
        label = "with inputs that share memory as in the example"
        yield label, replace(before, keeps_aliases=True), replace(after, keeps_aliases=True)
    yield from itertools.islice(_other_numbers(before, after), _MOST_NUMBERS)
    if after.state.has_compiled:
        yield from _other_sizes(before, after)


def _steps(side: Invocation) -> Iterator[Pairing]:
    """Inductor's groups of graph passes, as far as they can be seen. This runs the compiled code, so it comes last."""
    from fusionverify.adapters.torch.watch import watching

    calls: list[Call] = []
    torch.compiler.reset()
    with suppress(Exception), watching(calls.append):
        side(side.example_inputs())
    for call in (call for call in calls if call.before is not None):
        yield Pairing(call.before, call.after, f"in the step {call.name}", is_step=True)


def _configured(before: Invocation, after: Invocation, configuration: int) -> Pairing:
    sides = [
        replace(side, configuration=configuration) if configuration else side for side in (before, after)
    ]
    old, new = paired(*sides) if all(map(_runs, sides)) else sides  # Lifting says why one does not.
    return Pairing(old, new, f"with {new.tuning}" * bool(new.tuning), is_required=True)


def _by_a_smaller_call(
    before: Invocation, after: Invocation, smaller: Iterator[Pairing | str]
) -> Iterator[Pairing | str]:
    """The example itself is run once in each configuration, and is judged only if it then looks wrong."""
    yield next(smaller)
    for configuration in range(after.launches.count):
        whole = _configured(before, after, configuration)
        with suppress(Exception):  # Lifting says what is wrong.
            if difference(whole[:2]) <= 1:
                continue
        yield whole._replace(is_required=False, is_suspect=True)
    yield "the example is large, so it is only run, with every access checked; a call with fewer programs is judged"
    yield from smaller


def _at_open_sizes(before: Any, after: Any) -> Iterator[Pairing]:
    """For exported programs that say which sizes they take. PyTorch holds a call to no lower limit under 3."""
    old, new = (modules.arguments(each) for each in (before, after))
    if any(each.axes for each in old) and all(each.axes or not each.is_open for each in (*old, *new)):
        new = [
            each._replace(axes=tuple(x._replace(least=x.least * (x.least > 2)) for x in each.axes))
            for each in new
        ]
        sides = [
            modules.assembled(modules.listing(gm)._replace(arguments=[*given]))
            for gm, given in ((before, old), (after, new))
        ]
        for side in sides:
            side.meta[modules.OPEN] = True
        yield Pairing(sides[0], sides[1], "at other sizes", is_general=True)


def pairings(before: Any, after: Any, vary: int, deadline: float) -> Iterator[Pairing | str]:
    """A call that either side refuses by an error is no part of the pair, unless it is the example."""
    if vary and not (isinstance(before, Invocation) and isinstance(after, Invocation)):
        raise UsageError(ONLY_CALLABLES_VARY)
    if isinstance(before, fx.GraphModule) and isinstance(after, fx.GraphModule):
        sides: list[Invocation] = []
        with suppress(Exception):
            sides = [side for side in map(_invoked, (before, after)) if side.observed]
        if all(map(_is_plain, sides)):
            yield Pairing(before, after)
            yield from _at_open_sizes(before, after)
            return
    old, new = _invoked(before), _invoked(after)
    if smaller := _runs(old) and _runs(new) and with_fewer_programs(old, new):
        yield from _by_a_smaller_call(old, new, pairings(*smaller, vary, deadline))
        return
    yield (main := _configured(old, new, 0))
    if not (_runs(old) and _runs(new)):
        return
    if (launches := main.after.launches).configurations:
        yield from (_configured(old, new, each) for each in (*range(1, launches.count), FIRST_CALL))
    if vary:
        yield from Variations(old, new, paired, deadline).pairings(vary)
    elif launches.kernels:
        yield "this is for the example's shapes and layouts; `vary` tries others"
    for label, *varied in _variations(old, new):
        with suppress(Unsupported):
            if all(map(_runs, varied)) and all(
                bool(v.observed.draws) <= bool(old.observed.draws) for v in varied
            ):
                yield Pairing(*paired(*varied), label)
    if new.state.has_compiled:
        yield from _steps(main.after)
