"""Writing the reports of a run."""

from pathlib import Path

from fusionverify.ir import storage
from fusionverify.report.files import write_file
from fusionverify.report.run import Run


def write_reports(run: Run, out: Path) -> None:
    write_file(out / "run.json", storage.dumps(run))
