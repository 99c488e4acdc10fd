"""The chains of a file that has no graph and is not one chain: attention heads and factored layers."""

from collections.abc import Iterator
from pathlib import Path

from fusionverify.adapters.checkpoints import Checkpoint, holds_weights, open_checkpoint
from fusionverify.ir.errors import UsageError
from fusionverify.linear.analyzer.factors import facts_of_chain
from fusionverify.linear.facts import Analysis, Chain
from fusionverify.linear.heads import AttentionBlock, attention_blocks, chains_of_heads, unread_attention
from fusionverify.linear.svd import factor_names, factors
from fusionverify.linear.updates import adapter_chains, is_adapter
from fusionverify.linear.weights import checked_layers, lone_factors


def stored_chains(path: Path) -> tuple[Iterator[Chain], list[str]] | None:
    """None for a program, or for weights that may be one chain. The notes grow as the chains are read."""
    if is_adapter(path):
        return adapter_chains(path)
    if not holds_weights(path):
        return None
    checkpoint, notes = open_checkpoint(path), list[str]()
    notes += filter(None, [checkpoint.unread_shards])
    blocks = attention_blocks(checkpoint)
    if not blocks and (not factor_names(checkpoint) or lone_factors(list(checkpoint))):
        return None
    return _chains(checkpoint, blocks, notes), notes


def _chains(checkpoint: Checkpoint, blocks: list[AttentionBlock], notes: list[str]) -> Iterator[Chain]:
    config, groups = checkpoint.config if blocks else {}, factor_names(checkpoint)
    unread: dict[str, list[str]] = {}
    guessed = []
    for block in blocks:
        try:
            chains = chains_of_heads(checkpoint, config, block)
        except UsageError as error:
            unread.setdefault(str(error), []).append(block.name)
            continue
        guessed += [block.name] if chains[0].is_guess else []
        yield from chains
    if len(blocks) > sum(map(len, unread.values())):
        notes.append(
            "the heads are found by name, and their spectra leave out biases, norms and the scale of the scores"
        )
    if guessed:
        notes.append(
            f"{_listed(guessed)} split into heads by a guess from the names, so no width there is guaranteed; "
            "analyze an export of the model for that"
        )
    formulas = []
    for layer, group in groups.items():
        try:
            named, formula = factors(checkpoint, group)
            matrices = [matrix for matrix, _ in checked_layers([[each] for each in named])]
        except UsageError as error:
            unread.setdefault(str(error), []).append(layer or "the matrix")
            continue
        formulas.append(formula)
        yield Chain("layers", f"the input of {layer or 'the matrix'}", layer or "the matrix", matrices)
    notes += [f"factors are read as in {formula}" for formula in formulas[:1]]
    failures = [f"{_listed(names)} not read: {reason}" for reason, names in unread.items()]
    if len(blocks) + len(groups) == sum(map(len, unread.values())):
        checkpoint.require_all_shards()
        raise UsageError(f"{checkpoint.path}: {failures[0]}")
    notes += failures
    taken = {name for group in groups.values() for name in group.values()}
    if others := [name for name in unread_attention(checkpoint, blocks) if name not in taken]:
        notes.append(f"{_listed(others)} not read: the names fit no kind of attention that is modelled")


def _listed(names: list[str]) -> str:
    return f"{names[0]} is" if len(names) == 1 else f"{names[0]} and {len(names) - 1} more are"


def analysis_of(chains: Iterator[Chain], notes: list[str]) -> Analysis:
    """Only the facts are kept, since the chains together are most of the model."""
    facts = {f"{c.output}/{name}": fact for c in chains for name, fact in facts_of_chain(c).items()}
    return Analysis(facts, (), tuple(notes))
