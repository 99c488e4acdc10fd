"""JUnit XML: a suite for each target and each study, a test case for each finding and each check."""

from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fusionverify.findings.paths import without_paths
from fusionverify.findings.run import Entry, TargetRun
from fusionverify.findings.text import publishable, show_finding
from fusionverify.linear.records import CheckRecord
from fusionverify.report.model import Report
from fusionverify.report.outline import environment, lone_studies
from fusionverify.report.terminal import caveats, one_line


def render_junit(report: Report) -> str:
    properties = environment(report.run) | ({"interrupted": "true"} if report.run.interrupted else {})
    suites = [
        _suite(t.name, list(_target_cases(t, report)), properties, t.cpu_seconds) for t in report.run.targets
    ]
    groups = [(study.name, [*study.checks, *study.undecided]) for study in lone_studies(report)]
    if report.survey and report.survey.chain_checks:
        groups.append((f"{report.survey.name}: chains", report.survey.chain_checks))
    suites += [
        _suite(name, [_check_case(name, c) for c in checks], properties, 0.0) for name, checks in groups
    ]
    cases = [case for suite in suites for case in suite.iter("testcase")]
    counts = {
        name: count for name, count in _counts(cases).items() if name != "skipped"
    }  # Jenkins forbids it here.
    root = _element("testsuites", name="fusionverify", time=f"{report.run.seconds:.3f}", **counts)
    root.extend(suites)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _element(tag: str, /, text: str = "", **attributes: str) -> Element:
    element = Element(tag, {name: publishable(value) for name, value in attributes.items()})
    element.text = publishable(text) or None
    return element


def _counts(cases: Sequence[Element]) -> dict[str, str]:
    tags = [child.tag for case in cases for child in case]
    kinds = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    return {"tests": str(len(cases))} | {name: str(tags.count(tag)) for name, tag in kinds.items()}


def _suite(name: str, cases: Sequence[Element], properties: Mapping[str, str], seconds: float) -> Element:
    suite = _element("testsuite", name=name, time=f"{seconds:.3f}", **_counts(cases))
    SubElement(suite, "properties").extend(
        [_element("property", name=k, value=v) for k, v in properties.items()]
    )
    suite.extend(cases)
    return suite


def _case(group: str, name: str, result: Element) -> Element:
    case = _element("testcase", classname=group, name=name)
    case.append(result)
    return case


def _target_cases(target: TargetRun, report: Report) -> Iterator[Element]:
    text = "\n".join([one_line(target), *caveats(target)])
    if report.run.interrupted:
        yield _case(target.name, "search", _element("error", text, message="the run was interrupted"))
    elif target.shows_nothing or (target.is_mostly_undecided and not report.run.watched):
        message = "nothing was shown" if target.shows_nothing else "most cases are undecided"
        yield _case(target.name, "search", _element("error", text, message=message))
    else:
        yield _case(target.name, "search", _element("system-out", text))
    for entry in target.findings:
        yield _case(target.name, entry.id, _entry_result(entry, report))


def _entry_result(entry: Entry, report: Report) -> Element:
    finding = report.findings.get(entry.id)
    # A folder is named after its id, and so would spell out an absolute path in that.
    folder = entry.path if without_paths(entry.id) == entry.id else None
    text = "\n".join(filter(None, [show_finding(finding) if finding else "", entry.note, entry.link, folder]))
    match entry.status:
        case "fixed":
            return _element("system-out", f"fixed: it no longer reproduces\n{text}".strip())
        case "known":
            return _element("skipped", text, message=f"known: {entry.note or entry.detail}")
        case _:
            return _element("failure", text, type=entry.verdict, message=f"{entry.status}: {entry.detail}")


def _check_case(group: str, check: CheckRecord) -> Element:
    if check.passed is None:
        tag = "error" if check.is_inconclusive else "skipped"
        return _case(group, check.name, _element(tag, message=f"undecided: {check.detail}"))
    failure = _element("failure", check.detail, message=check.detail)
    return _case(group, check.name, _element("system-out", check.detail) if check.passed else failure)
