"""Markdown. Text from users goes into code spans and fences that it cannot close."""

import math
import re

from msgspec.structs import replace

from fusionverify.adapters.registry import adapter_of
from fusionverify.adapters.scripts import ARRAYS, Script
from fusionverify.findings.finding import Finding
from fusionverify.findings.text import explanation, publishable, show_tensor
from fusionverify.findings.titles import class_of, harm_of, heading, reach_of
from fusionverify.ir.printing import show_element, show_number

_WRONG = {
    "values": "The rewritten program gives other values than the original.",
    "precision": "The rewritten program computes in a narrower type, and loses precision.",
    "stability": "The rewritten program overflows, underflows or cancels where the original is accurate.",
    "ieee": "The rewritten program treats an infinity, a NaN or the sign of a zero differently.",
    "lowering": "The rewritten program is right as it is written, but gives other values once it is compiled.",
    "interface": "The rewritten program has other inputs or results than the original.",
    "ill-formed": "The rewritten program is not well formed.",
    "does-not-load": "The original program loads, and the rewritten one does not.",
    "out-of-bounds": "The rewritten program accesses memory outside a buffer.",
    "race": "Two programs or threads of the rewritten program touch one address in no order.",
    "unwritten": "The result of the rewritten program depends on memory that was never written.",
    "regions": "A block of the rewritten program accesses memory that it does not declare.",
}


_LARGEST_LISTED = 16


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def code(text: str) -> str:
    flat = " ".join(publishable(text).split())
    ticks = _ticks(flat, 1)
    return f"{ticks} {flat} {ticks}" if "`" in flat else f"`{flat}`"


def fenced(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{publishable(text)}\n{ticks}"


def _heading(text: str) -> str:
    parts = re.split("`([^`]+)`", " ".join(publishable(text).split()))
    special = r"[\\`*\[\]<>&|~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)"
    return "".join(code(part) if k % 2 else re.sub(special, r"\\\g<0>", part) for k, part in enumerate(parts))


def _problem(finding: Finding) -> str:
    if finding.verdict == "crashed":
        what = "The rewrite fails on a valid program, which it should either transform or decline."
    elif finding.fusion:
        what = "The analyzer or the fusion breaks a guarantee."
    else:
        what = _WRONG.get(finding.reason or "", _WRONG["values"])
    if finding.passes:
        what += f" The failure goes away with {' and '.join(map(code, finding.passes))} switched off."
    return f"**Class: {class_of(harm_of(finding), reach_of(finding))}.** {what}"


def _facts(finding: Finding) -> str:
    seen, lines = finding.difference, [finding.detail]
    if seen:
        element = show_element(seen.output, seen.index)
        old, new = (show_number(value, seen.dtype) for value in (seen.before, seen.after))
        rounding = f" (rounding explains at most {seen.bound:.2g})" * bool(seen.bound)
        lines = [f"expected: {element} = {old}", f"actual:   {element} = {new}{rounding}", ""]
    elif changed := re.fullmatch(r"(.+) changes from (.+) to (.+)", finding.detail):
        lines = [f"expected: {changed[1]} is {changed[2]}", f"actual:   {changed[1]} is {changed[3]}"]
    lines += explanation(seen, finding.witness, finding.notes)
    for label, result in zip(("all expected:", "all actual:  "), finding.results, strict=False):
        if math.prod(result.shape) > _LARGEST_LISTED:
            break
        lines.append(f"{label} {show_tensor(replace(result, name=seen.output if seen else 'output'))}")
    return fenced("\n".join(lines).strip())


def _versions(finding: Finding, repro: str) -> str:
    """Of Python, the compiler and the tool."""
    adapter = adapter_of(finding.form)
    imported = re.findall(r"^ *(?:import|from) (\w+)", repro, re.MULTILINE)
    words = {*adapter.packages, *re.findall("[a-z]+", finding.target), *imported}
    own = [name for name in adapter.distributions if words & {*name.split("-")}] or adapter.distributions[:1]
    listed = (f"{name} {finding.versions[name]}" for name in (*own, "python") if name in finding.versions)
    return ", ".join(filter(None, [*listed, finding.versions.get("platform")]))


def _spelled_out(evidence: str) -> str:
    return re.sub(r"\bproved\b", "proved right", evidence)


def bug_report(finding: Finding, repro: str | None = None, script: Script | None = None) -> str:
    """Ready to paste into a bug tracker. `repro` is the text of the `script`."""
    language = adapter_of(finding.form).language
    title, evidence = heading(finding)
    neighbours = [_heading(f"On programs that differ only in this, the result is {_spelled_out(evidence)}.")]
    shown = [_heading(f"It happens {evidence}.")] if evidence.startswith("when ") else neighbours
    sections = [f"# {_heading(title)}", *shown * bool(evidence), _problem(finding), _facts(finding)]
    if finding.documented:
        sections.append(f"This is documented upstream: {_heading(finding.documented)}.")
    if repro and script:
        needed = [*script.files, *[ARRAYS] * bool(script.arrays)]
        beside = [f"It reads {' and '.join(map(code, needed))} from its own folder."] * bool(needed)
        sections += ["## To reproduce", fenced(repro.rstrip(), "python"), *beside]
    if not (script and script.is_readable):
        sections += ["## Before the rewrite", fenced(finding.before, language)]
        sections += [f"Step: {code(str(step))}" for step in getattr(finding.program, "steps", ())]
    if finding.after is not None:
        sections += ["## After the rewrite", fenced(finding.after, language)]
    if versions := _versions(finding, repro or ""):
        sections += ["## Versions", code(versions)]
    return "\n\n".join([*sections, f"Found by fusionverify, as {code(finding.id)}."]) + "\n"
