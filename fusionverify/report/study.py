"""The text of `analyze` and `fuse`."""

from collections.abc import Iterator, Sequence
from typing import Any

from fusionverify.findings.text import as_line
from fusionverify.ir import storage
from fusionverify.linear.records import CheckRecord, Study, Survey
from fusionverify.report import answer

_MOST_NAMES = 3


def show_value(value: Any) -> str:
    if isinstance(value, list):
        shown = [show_value(each) for each in value[:8]] + [f"… {len(value)} in all"] * (len(value) > 8)
        return f"[{', '.join(shown)}]"
    return f"{value:.6g}" if isinstance(value, float) else "unknown" if value is None else str(value)


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    sizes = [min(max(map(len, column)), 36) for column in zip(*rows, strict=True)]
    return (
        "  " + "  ".join(cell.ljust(size) for cell, size in zip(row, sizes, strict=True)).rstrip()
        for row in rows
    )


def _unpassed(checks: Sequence[CheckRecord]) -> Iterator[str]:
    """Each failure, and then each reason for which checks are undecided."""
    yield from (f"FAILED {check.name}: {check.detail}" for check in checks if check.passed is False)
    reasons: dict[str, list[str]] = {}
    for check in checks:
        if check.passed is None:
            reasons.setdefault(check.detail, []).append(check.name)
    for reason, names in reasons.items():
        more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
        yield f"undecided {', '.join(names[:_MOST_NAMES])}{more}: {reason}"


def _asked_for(study: Study) -> Iterator[str]:
    """What `--inputs` and `--measure` add."""
    yield from (f"  {name}: {show_value(values)}" for name, values in study.layers.items())
    if "measured_seconds" in study.costs["after"]:
        before, after = (study.costs[side]["measured_seconds"] for side in ("before", "after"))
        yield f"  measured for {answer.show_widths(study.widths)}: {before:.3g} s → {after:.3g} s"


def _in_brief(study: Study, fusing: str) -> Iterator[str]:
    if "singular_values" in study.facts:
        values, rank = study.facts["singular_values"].value, study.facts["matrix_rank"].value
        yield f"  observed: rank {rank}, singular values {answer.short_spectrum(values[: max(rank, 1)])}"
    if fusing:
        yield f"  fusing: {fusing}"


def show_study(study: Study, verbose: bool = False) -> str:
    lines = [answer.study_headline(study), *_unpassed([*study.checks, *study.undecided])]
    lines += [*_in_brief(study, answer.change_of_flops(study)), *_asked_for(study)]
    lines += [f"note: {note}" for note in dict.fromkeys(study.notes)]
    return "\n".join(map(as_line, lines + (_in_full(study) if verbose else [])))


def _in_full(study: Study) -> list[str]:
    lines = ["", f"{study.name}: {' → '.join(map(str, study.widths))}"]
    for title, arrays in (
        ("Fused parameters", study.fused or {"none": "no product was formed"}),
        ("Layer outputs", study.layers),
    ):
        lines += (
            ["", title, *(f"  {name}: {show_value(values)}" for name, values in arrays.items())]
            if arrays
            else []
        )
    before, after = study.costs["before"], study.costs["after"]
    costs = [(key.replace("_", " "), show_value(before[key]), show_value(after.get(key))) for key in before]
    lines += ["", f"Costs at batch {study.batch}", *columns([("", "before", "after"), *costs])]
    facts = [(key, fact.level, show_value(fact.value), fact.source) for key, fact in study.facts.items()]
    lines += ["", "Facts", *columns(facts), "", "Checks"]
    return [*lines, *_check_lines([*study.checks, *study.undecided])]


def _check_lines(checks: Sequence[CheckRecord]) -> Iterator[str]:
    words = {True: "passed", False: "FAILED", None: "undecided"}
    return columns(
        [
            (
                check.name,
                words[check.passed],
                check.detail + (f"; assumes: {'; '.join(check.lemmas)}" if check.lemmas else ""),
            )
            for check in checks
        ]
    )


def as_json(survey: Survey) -> dict[str, Any]:
    """Without a whole, `facts` and `checks` are those of the chains, named `<output>/<name>`."""
    data, whole = storage.plain(survey), storage.plain(survey.whole) or {}
    del data["whole"]
    parts = [(chain["output"], chain["study"]) for chain in data["chains"] if chain["study"]]
    facts = {f"{at}/{name}": fact for at, study in parts for name, fact in study["facts"].items()}
    for chain in survey.chains:
        if chain.study is None and not chain.is_single:
            facts |= {f"{chain.output}/{name}": storage.plain(fact) for name, fact in chain.facts.items()}
    checks = [storage.plain(check) for check in survey.all_checks]
    gathered = {
        "facts": facts,
        "checks": [check for check in checks if check["passed"] is not None],
        "undecided": [check for check in checks if check["passed"] is None],
    }
    notes = answer.survey_notes(survey, verbose=True)
    return {**gathered, **data, **whole, "notes": notes, "summary": answer.survey_headline(survey)}


def show_survey(survey: Survey, verbose: bool = False) -> str:
    chains = answer.listed_chains(survey)
    lines = [answer.survey_headline(survey), *_unpassed(survey.all_checks)]
    if survey.whole:
        alone = survey.is_one_chain and chains
        lines += _in_brief(survey.whole, answer.fusing(chains[0]) if alone else "")
    if chains and not survey.is_one_chain:
        lines += columns([answer.COLUMNS, *map(answer.chain_row, chains)])
    lines += [line for study in survey.studies.values() for line in _asked_for(study)]
    lines += [f"note: {note}" for note in answer.survey_notes(survey, verbose)]
    if verbose:
        lines += [line for study in survey.studies.values() for line in _in_full(study)]
        for chain in survey.chains if not survey.is_one_chain else ():
            if chain.study is None:
                facts = [(key, f.level, show_value(f.value), f.source) for key, f in chain.facts.items()]
                lines += ["", f"{chain.output}: {answer.show_widths(chain.widths)}, from {chain.input}"]
                lines += [*columns(facts), *_check_lines(chain.checks)]
    return "\n".join(map(as_line, lines))
