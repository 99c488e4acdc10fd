"""Seeing the onnxscript rule sets that someone else's code applies."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import onnx

from fusionverify.adapters.importing import once_imported
from fusionverify.adapters.protocol import Call


def _name(rules: Any) -> str:
    names = list(dict.fromkeys(rule.name or "rule" for rule in rules.rules))
    return f"onnxscript.{names[0] if len(names) == 1 else 'rules'}"


def watching(report: Callable[[Call], None]) -> AbstractContextManager[None]:
    """Tell `report` of each rule set that is applied. What the call returns or raises is untouched."""
    return once_imported("onnxscript.rewriter", functools.partial(_watching_rules, report))


@contextmanager
def _watching_rules(report: Callable[[Call], None]) -> Iterator[None]:
    from onnxscript import ir, rewriter

    apply, busy = rewriter.RewriteRuleSet.apply_to_model, [False]

    def written(model: Any) -> Any:
        try:
            return onnx.load_from_string(ir.to_proto(model).SerializeToString())
        except Exception:  # A test may hold a model that cannot be saved.
            return None

    def again(rules: Any, proto: Any) -> Any:
        apply(rules, model := ir.from_proto(proto))
        return ir.to_proto(model)

    @functools.wraps(apply)
    def watched(rules: Any, model: Any, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if busy[0]:
            return apply(rules, model, *args, **keywords)
        busy[0] = True
        try:
            before, count = written(model), apply(rules, model, *args, **keywords)
            after = written(model) if count and before else None
            outcome = "" if after else "skipped" if count else "declined"
            report(Call(_name(rules), outcome, before, after, again=functools.partial(again, rules)))
            return count
        finally:
            busy[0] = False

    rewriter.RewriteRuleSet.apply_to_model = watched
    try:
        yield
    finally:
        rewriter.RewriteRuleSet.apply_to_model = apply
