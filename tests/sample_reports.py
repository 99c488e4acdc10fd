"""Reports to render, built without running a compiler."""

from fusionverify.findings.finding import Finding, StoredTensor
from fusionverify.findings.run import Entry, Run, TargetRun
from fusionverify.judge.verdict import Difference
from fusionverify.linear.records import CheckRecord, FactRecord, Study
from fusionverify.report.model import Report

HOSTILE = (
    "</script><img src=x onerror=window.injected=1>\"'><script>window.injected=1</script>"
    " ]]> <!-- ``` ` | \\| {{ 7*7 }} [x](javascript:alert(1)) \x00\x1b[31m\ud800\uffff\n# heading\n"
    + "w"
    * 90
)
STATUSES = ("new", "changed", "known", "fixed")
VERSIONS = {"platform": "Linux x86_64", "numpy": "2.0"}


def finding(target, trait, **fields):
    defaults = {
        "detail": "D[0, 1] is 2 before and 5 after",
        "difference": Difference("D", 0, (0, 1), "float32", 2.0, 5.0, 0.0, ("a + b", "a - b")),
        "before": "for i in range(2):\n    D[i] = A[i] + B[i]" + "  # long" * 30,
        "after": "for i in range(2):\n    D[i] = A[i] - B[i]" + "  # long" * 30,
        "witness": (StoredTensor("A", "float32", (2,), [0.0, 1.0]), StoredTensor("s", "int32", (), [3])),
        "results": (
            StoredTensor("before", "float32", (2, 2), [1.0, 2.0, float("nan"), 4.0]),
            StoredTensor("after", "float32", (2, 2), [1.0, 5.0, float("nan"), 6.0]),
        ),
    }
    return Finding(
        id=f"{target}/{trait}",
        target=target,
        verdict="refuted",
        cause=(trait,),
        form="tir",
        **defaults | fields,
    )


def repro(number):
    shared = [f"shared_line_{line} = {line}  # the same in every script\n" for line in range(250)]
    return "".join([*shared[:20], f"NUMBER = {number}\n\n", *shared[20:]])


def study(name="chain", passed=True):
    facts = {
        "narrowest_cut": FactRecord(2, "guaranteed", name),
        "singular_values": FactRecord([7.0, 5.0, 1e-17, 0.0], "observed", ""),
        "rounding_bound": FactRecord(1e-14, "observed", ""),
    }
    checks = [CheckRecord("numeric", True, "proved", ()), CheckRecord(name, passed, name, (name,))]
    costs = {"before": {"flops": 38}, "after": {"flops": 36}}
    return Study(name, [4, 2, 4], facts, checks, [], 1, costs, {}, {}, [name])


def sample(count=8):
    """Findings take the statuses in turn. The first half is of target `one`, and the rest of `two`."""
    counts = {"cases": 10, "verdicts": {"proved": 6, "declined": 4}, "all_traits": ["a", "b", "c"]}
    traits = {"a": [5, 3], "b": [2, 0], "a+b": [1, 0]}
    targets = [TargetRun(name=name, traits=traits, **counts) for name in ("one", "two")]
    findings, repros = {}, {}
    for number in range(count):
        target, status = targets[2 * number // count], STATUSES[number % 4]
        found = finding(target.name, f"trait-{number}", category=f"category-{number % 3}")
        link = "https://example.org/issues/1" if status == "known" else ""
        target.findings.append(Entry(found.id, "refuted", found.cause, None, status, found.detail, link=link))
        if status != "fixed":
            findings[found.id], repros[found.id] = found, repro(number)
    return Report(Run(seed=7, versions=VERSIONS, targets=targets), findings, repros)


def hostile():
    text = HOSTILE
    fields = dict.fromkeys(("detail", "category", "documented", "reason", "before"), text)
    found = finding(
        text, text, after=text + "!", notes=(text,), witness=(StoredTensor(text, text, (1,), [1]),), **fields
    )
    entry = Entry(found.id, "refuted", found.cause, text, "new", text, text, "javascript:window.injected=1")
    target = TargetRun(
        name=text,
        cases=1,
        verdicts={"refuted": 1},
        undecided={text: 1},
        traits={text: [1, 1]},
        findings=[entry],
    )
    run = Run(seed=0, versions={text: text}, targets=[target])
    return Report(
        run, {found.id: found}, {found.id: text}, {found.id: study(text), "alone": study(text, False)}
    )
