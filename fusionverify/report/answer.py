"""What a study or a survey found, in a sentence and in a row for each chain. Every report words it alike."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fusionverify.linear.records import NO_WHOLE, CheckRecord, FoundChain, Study, Survey

COLUMNS = ("kind", "widths", "bottleneck", "rank", "singular values", "fusing", "checks", "output")
_WORDS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MOST_WIDTHS = 8


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def show_widths(widths: Sequence[int]) -> str:
    if len(widths) <= _MOST_WIDTHS:
        return " → ".join(map(str, widths))
    return f"{widths[0]} → {widths[1]} → … → {widths[-1]} ({len(widths) - 1} layers)"


def tally(checks: Sequence[CheckRecord], noun: bool = True) -> str:
    """As in `1 check FAILED, 18 passed, 2 undecided`."""
    counts = Counter(check.passed for check in checks)
    words = {False: "FAILED", True: "passed", None: "undecided"}
    parts = [(counts[key], word) for key, word in words.items() if counts[key]]
    return ", ".join(
        f"{counted(count, 'check') if noun and not place else f'{count:,}'} {word}"
        for place, (count, word) in enumerate(parts)
    )


def _value(study: Study, name: str) -> Any:
    return study.facts[name].value if name in study.facts else None


def conclusion(study: Study) -> str:
    """What holds for all weights, and what these weights lose beyond it."""
    widths, cut, rank = (
        show_widths(study.widths),
        _value(study, "narrowest_cut"),
        _value(study, "matrix_rank"),
    )
    inputs = study.widths[0]
    if not _value(study, "affine"):
        if _value(study, "many_to_one"):
            return f"{widths} narrows to {cut}; whatever is between its layers, some inputs share an output"
        return f"{widths} has no one matrix, and nowhere narrows below its input"
    lost = inputs - cut
    number = _WORDS[lost] if lost < len(_WORDS) else f"{lost:,}"
    loss = f"{number} input {'directions are' if lost > 1 else 'direction is'} lost"
    text = f"{widths} has rank {cut} at most; {loss if lost else 'no input direction has to be lost'}"
    return text + (
        f"; these weights have rank {rank} and lose {inputs - rank}" if rank not in (None, cut) else ""
    )


def study_headline(study: Study) -> str:
    return f"{conclusion(study)}; {tally([*study.checks, *study.undecided])}"


def listed_chains(survey: Survey) -> list[FoundChain]:
    return [chain for chain in survey.chains if not chain.is_single]


def survey_headline(survey: Survey) -> str:
    chains, checks = listed_chains(survey), tally(survey.all_checks)
    if survey.whole:
        return f"{conclusion(survey.whole)}; {checks}"
    singles = len(survey.chains) - len(chains)
    found = counted(len(chains), "chain") if chains else "no chains of Linear layers"
    parts = [found]
    guesses = sum(chain.is_guess for chain in chains)
    narrow = [
        chain.bottleneck for chain in chains if chain.bottleneck < chain.widths[0] and not chain.is_guess
    ]
    if narrow:
        low, high = min(narrow), max(narrow)
        which = "it has" if len(chains) == 1 else "each has" if len(narrow) == len(chains) else ""
        which = which or f"{len(narrow)} of them {'have' if len(narrow) > 1 else 'has'}"
        parts.append(f"{which} rank {low if low == high else f'{low} to {high}'} at most")
    elif chains and not guesses:
        parts.append("none narrows below its input")
    if guesses:
        parts.append(f"the widths of {guesses} are guessed from the names of their tensors")
    if short := sum(chain.rank is not None and chain.rank < chain.bottleneck for chain in chains):
        parts.append(f"with these weights {short} {'are' if short > 1 else 'is'} below the bound")
    return "; ".join(filter(None, [*parts, counted(singles, "single layer") * bool(singles), checks]))


def survey_notes(survey: Survey, verbose: bool = False) -> list[str]:
    """Each once."""
    notes = dict.fromkeys(
        [*survey.notes, *(note for study in survey.studies.values() for note in study.notes)]
    )
    return [note for note in notes if verbose or not note.startswith(NO_WHOLE)]


def short_spectrum(values: Sequence[float]) -> str:
    shown = [f"{value:.3g}" for value in values]
    return ", ".join(shown if len(shown) <= 3 else [*shown[:2], "…", shown[-1]])


def change_of_flops(study: Study) -> str:
    """Empty if nothing is fused."""
    before, after = (int(study.costs[side]["flops"]) for side in ("before", "after"))
    if study.costs["before"]["kernel_launches"] == study.costs["after"]["kernel_launches"]:
        return ""
    return f"{before} → {after} flops ({(after - before) / before:+.0%})"


def fusing(chain: FoundChain) -> str:
    if chain.study is None:
        apart = sum(a * b for a, b in zip(chain.widths, chain.widths[1:], strict=False))
        return f"{chain.widths[0] * chain.widths[-1] / max(apart, 1):.2g}× the weights"
    if len(chain.widths) == 2:
        return "fused already"
    if not (whole := change_of_flops(chain.study)):
        return "the product cannot be stored"
    before, after = (chain.study.costs[side]["flops"] for side in ("before", "after"))
    if chain.pays and chain.flops_saved > before - after:
        return f"{whole}; fusing a part of it saves {chain.flops_saved}"
    return f"{whole}: {'pays' if chain.pays else 'does not pay'}"


def chain_row(chain: FoundChain) -> tuple[str, ...]:
    """The cells under `COLUMNS`."""
    return (
        chain.kind,
        show_widths(chain.widths),
        str(chain.bottleneck),
        "-" if chain.rank is None else str(chain.rank),
        short_spectrum(chain.singular_values) or "-",
        fusing(chain),
        tally(chain.all_checks, noun=False),
        chain.output,
    )
