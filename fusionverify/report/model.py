"""Everything that a report shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fusionverify.findings.finding import Finding
from fusionverify.findings.run import Run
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
