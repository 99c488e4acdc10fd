"""Verdicts and findings as plain text."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from fusionverify.findings.finding import Finding, StoredTensor
from fusionverify.findings.paths import without_paths
from fusionverify.ir.printing import show_element, show_number
from fusionverify.judge.verdict import Difference, RegionVerdict, Verdict

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PHRASES = ("-by", "-on", "-as", "also", "applied", "swapped-operands")
_MOST_VALUES, _MOST_NODES = 16, 4


def harmless(text: str) -> str:
    """Control characters spelled out, so that they cannot drive a terminal or break XML."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_line(text: str) -> str:
    """Harmless, and with its line breaks spelled out too, so that a name cannot forge a line of ours."""
    return harmless(text).replace("\n", "\\n")


def publishable(text: str) -> str:
    """For the reports, which people upload and paste."""
    return harmless(re.sub(r" at 0x[0-9a-f]{8,}(?=>)", "", without_paths(text)))


def indent(text: str, prefix: str = "    ") -> str:
    return "\n".join(prefix + line for line in text.splitlines())


def show_tensor(tensor: StoredTensor) -> str:
    if tensor.values is None:
        return f"{tensor.name}: {show_element(tensor.dtype, tensor.shape)}, too large to show"
    texts = np.array([show_number(value, tensor.dtype) for value in tensor.values], object).reshape(
        tensor.shape
    )
    filled = np.argwhere(texts != "0")
    if not len(filled):
        return f"{tensor.name} = 0"
    if texts.size <= _MOST_VALUES and (len(filled) > 3 or texts.size <= 4):
        return f"{tensor.name} = " + str(texts.tolist()).replace("'", "")
    parts = [f"{show_element(tensor.name, index)} = {texts[tuple(index)]}" for index in filled[:_MOST_VALUES]]
    more = len(filled) - len(parts)
    return ", ".join(parts) + (f", and {more} more" if more else ", the rest 0")


def explanation(
    difference: Difference | None, witness: Sequence[StoredTensor], notes: Sequence[str]
) -> Iterator[str]:
    if difference and difference.formulas:
        element = show_element(difference.output, difference.index)
        yield f"before: {element} = {difference.formulas[0]}"
        yield f"after:  {element} = {difference.formulas[1]}"
    if witness:
        yield "input:  " + "; ".join(map(show_tensor, witness))
    for note in notes:
        if note.lstrip().startswith('File "'):
            yield "note:"
            yield from (f"  {frame}" for frame in note.split("\n"))
        else:
            yield f"note:   {note}"


def show_nodes(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:_MOST_NODES]) + f" and {len(nodes) - _MOST_NODES} more" * bool(
        nodes[_MOST_NODES:]
    )


def show_region(region: RegionVerdict) -> str:
    return f"region: {region.verdict}: {show_nodes(region.nodes)}" + f": {region.detail}" * (
        region.verdict != "proved"
    )


def show_verdict(verdict: Verdict) -> str:
    witness = [StoredTensor.of(*item) for item in (verdict.witness or {}).items() if verdict.failed]
    lines = list(explanation(verdict.difference, witness, verdict.notes))
    if verdict.backend_fault and verdict.failed:
        lines.append(f"apart:  {verdict.backend_fault}")
    if verdict.regions[1:] or (verdict.regions and verdict.verdict in ("tested", "unknown")):
        lines += map(show_region, verdict.regions)
    return _headed(str(verdict), lines)


def _headed(heading: str, lines: Sequence[str]) -> str:
    return "\n  ".join(map(as_line, [heading, *lines]))


def show_cause(finding: Finding) -> str:
    def shown(name: str, variant: str | None) -> str:
        site, is_edit, what = name.partition(":")
        if is_edit and variant:
            return f"{site}: {what.replace('-', ' ')}{' ' if what.endswith(_PHRASES) else ' = '}{variant}"
        return f"{name} ({variant})" if variant else name

    return (
        " + ".join(shown(name, finding.variants.get(name)) for name in finding.cause)
        or "the plain base program"
    )


def headline(finding: Finding) -> str:
    return f"{finding.verdict} ({finding.reason}): {finding.detail}"


def show_finding(finding: Finding) -> str:
    notes = (*finding.notes, *([f"documented upstream: {finding.documented}"] if finding.documented else []))
    lines = [
        f"cause:  {show_cause(finding)}",
        *([f"pass:   {' and '.join(finding.passes)}"] if finding.passes else []),
        *(f"step:   {step}" for step in getattr(finding.program, "steps", ())),
        headline(finding),
        *explanation(finding.difference, finding.witness, notes),
    ]
    return _headed(finding.id, lines)
