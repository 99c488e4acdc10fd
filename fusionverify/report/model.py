"""Everything that a report shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from fusionverify.findings.finding import Finding
from fusionverify.findings.folders import NOT_DRAWN
from fusionverify.findings.run import Entry, Run
from fusionverify.ir.errors import located
from fusionverify.linear.records import Study, Survey


@dataclass(frozen=True)
class Report:
    """`findings` and `repros` are by the id of an entry of the run, and may lack one.

    A study whose key is such an id describes that finding's chain; any other stands alone.
    A `survey` lists the chains of a model, and its own studies are among `studies`.
    """

    run: Run
    findings: Mapping[str, Finding] = field(default_factory=dict)
    repros: Mapping[str, str] = field(default_factory=dict)
    studies: Mapping[str, Study] = field(default_factory=dict)
    survey: Survey | None = None

    def without(self, reasons: Mapping[str, str]) -> "Report":
        """These findings keep only their entries, which say why."""

        def marked(entry: Entry) -> Entry:
            if entry.id not in reasons:
                return entry
            return replace(entry, detail=f"{entry.detail} ({NOT_DRAWN}: {reasons[entry.id]})")

        targets = [replace(t, findings=[*map(marked, t.findings)]) for t in self.run.targets]
        findings = {key: each for key, each in self.findings.items() if key not in reasons}
        studies = {key: each for key, each in self.studies.items() if key not in reasons}
        return Report(replace(self.run, targets=targets), findings, self.repros, studies, self.survey)


def rendered(render: Callable[[Report], str], report: Report) -> str:
    """One finding that cannot be drawn never costs the others: each is then tried alone."""
    try:
        return render(report)
    except Exception:
        undrawable = {}
    for target in report.run.targets:
        for entry in target.findings:
            studies = {key: each for key, each in report.studies.items() if key == entry.id}
            try:
                render(Report(Run(targets=[replace(target, findings=[entry])]), report.findings, {}, studies))
            except Exception as error:
                undrawable[entry.id] = located(error)
    return render(report.without(undrawable))
