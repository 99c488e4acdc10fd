"""One HTML file that works offline. Its Content-Security-Policy admits its own style and script only."""

import base64
import hashlib
from collections import Counter
from functools import cache
from importlib import resources
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fusionverify.findings.bugs import ESTIMATE, Bug
from fusionverify.findings.finding import Finding
from fusionverify.findings.paths import without_paths
from fusionverify.findings.run import Entry, Run
from fusionverify.findings.text import headline, publishable, show_cause
from fusionverify.findings.titles import condition_of
from fusionverify.ir.printing import show_element
from fusionverify.report import answer, html_diff, html_figures, html_repros, html_tensors, html_traits
from fusionverify.report.model import Report
from fusionverify.report.outline import (
    STATUSES,
    environment,
    is_web_link,
    lone_studies,
    model_survey,
    outcome,
)
from fusionverify.report.study import show_value
from fusionverify.report.terminal import caveats, firing_rate


class Card(NamedTuple):
    target: str
    entry: Entry
    finding: Finding | None
    repro_number: int | None

    @property
    def summary(self) -> str:
        """What its program has that matters, or else what goes wrong."""
        return (
            condition_of(self.finding) or self.entry.detail
            if self.finding
            else self.entry.detail or self.entry.id
        )


def render_html(report: Report) -> str:
    cards = _cards(report)
    style, script = _asset("report.css"), _asset("report.js")
    return (
        _templates()
        .get_template("report.html")
        .render(
            report=report,
            cards=cards,
            groups=_by_bug(report.run, cards),
            estimate=ESTIMATE,
            statuses=Counter(card.entry.status for card in cards),
            classes=dict.fromkeys(bug.grade for bug in report.run.bugs),
            studies=lone_studies(report),
            survey=model_survey(report),
            repros=html_repros.pooled({key: without_paths(text) for key, text in report.repros.items()}),
            environment=environment(report.run),
            outcome=outcome(report),
            style=Markup(style),
            script=Markup(script),
            style_hash=_hash(style),
            script_hash=_hash(script),
        )
    )


def _cards(report: Report) -> list[Card]:
    """The most urgent first."""
    numbers = {identity: number for number, identity in enumerate(report.repros)}
    cards = (
        Card(target.name, entry, report.findings.get(entry.id), numbers.get(entry.id))
        for target in report.run.targets
        for entry in target.findings
    )
    return sorted(cards, key=lambda card: (STATUSES.index(card.entry.status), card.entry.id))


def _by_bug(run: Run, cards: list[Card]) -> list[tuple[Bug, list[Card]]]:
    """Those that need attention first. What is in no bug comes last."""
    by_id, bugs = (
        {card.entry.id: card for card in cards},
        sorted(run.bugs, key=lambda bug: run.status_of(bug) == "known"),
    )
    groups = [(bug, [by_id.pop(key) for key in bug.findings if key in by_id]) for bug in bugs]
    for title, is_fixed in (("Other findings", False), ("No longer failing", True)):
        groups.append(
            (Bug(title, (), ""), [c for c in by_id.values() if (c.entry.status == "fixed") == is_fixed])
        )
    return [group for group in groups if group[1]]


def _asset(name: str) -> str:
    return (resources.files("fusionverify.report") / "templates" / name).read_text(encoding="utf-8")


def _hash(text: str) -> Markup:
    return Markup("sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else publishable(str(value))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("fusionverify.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.tests["web_link"] = is_web_link
    templates.globals.update(
        caveats=caveats,
        chain_columns=answer.COLUMNS,
        chain_row=answer.chain_row,
        chain_tiles=html_figures.chain_tiles,
        conclusion=answer.conclusion,
        listed_chains=answer.listed_chains,
        survey_headline=answer.survey_headline,
        survey_notes=answer.survey_notes,
        coverage=html_traits.coverage,
        diff=html_diff.diff,
        firing_rate=firing_rate,
        headline=headline,
        result_grids=html_tensors.result_grids,
        show_cause=show_cause,
        show_element=show_element,
        show_value=show_value,
        spectrum=html_figures.spectrum,
        width_bars=html_figures.width_bars,
        witness_grids=html_tensors.witness_grids,
    )
    return templates
