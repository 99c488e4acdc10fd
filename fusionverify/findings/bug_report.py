"""Markdown. Text from users goes into code spans and fences that it cannot close."""

import re

from fusionverify.adapters.registry import adapter_of
from fusionverify.findings.finding import Finding
from fusionverify.findings.text import explanation, harmless, headline, show_cause, show_tensor


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def code(text: str) -> str:
    flat = " ".join(harmless(text).split())
    ticks = _ticks(flat, 1)
    return f"{ticks} {flat} {ticks}" if "`" in flat else f"`{flat}`"


def fenced(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{harmless(text)}\n{ticks}"


def bug_report(finding: Finding, has_repro: bool) -> str:
    """Ready to paste into a bug tracker."""
    what = {"refuted": "changes the result", "invalid": "gives a malformed program"}.get(
        finding.verdict, "fails"
    )
    language = adapter_of(finding.form).language
    facts = [headline(finding), *explanation(finding.difference, finding.witness, finding.notes)]
    facts += [f"output {show_tensor(result)}" for result in finding.results]
    sections = [f"# {code(finding.target)} {what}", f"Trigger: {code(show_cause(finding))}"]
    sections += [f"Step: {code(str(step))}" for step in getattr(finding.program, "steps", ())]
    if finding.passes:
        sections.append(f"The failure goes away with {' and '.join(map(code, finding.passes))} switched off.")
    if finding.documented:
        sections.append(f"This is documented upstream: {code(finding.documented)}")
    sections += [fenced("\n".join(facts)), "## Before", fenced(finding.before, language)]
    if finding.after is not None:
        sections += ["## After", fenced(finding.after, language)]
    if has_repro:
        sections += [
            "## To reproduce",
            "Run the attached `repro.py`. It exits 1 while the bug is there, and 0 once it is fixed.",
        ]
    listed = ", ".join(f"{name} {version}" for name, version in finding.versions.items())
    return "\n\n".join([*sections, "## Environment", code(listed)]) + "\n"
