"""PyTorch's groups of graph passes as targets."""

from functools import partial
from importlib import import_module

from fusionverify.adapters.target import Target

_GROUPS = {
    "pre_grad": "Inductor's passes before autograd, with the opt-in split, cat and batch fusions",
    "joint_graph": "Inductor's passes on the joint graph: attention, softmax and constants",
    "post_grad": "Inductor's passes after autograd, with the opt-in split, cat and batch fusions",
    "freezing": "Inductor's folding of weights, with the opt-in folding and joining of Linear layers",
    "fx_fuse": "torch.fx.experimental.optimization.fuse",
    "jit_freeze": "torch.jit.freeze",
}


def _passes(group: str) -> list[str]:
    return list(import_module(f"{__package__}.rewrites").passes(group))


TARGETS = [
    Target(
        f"torch.{group}",
        "torch",
        f"{__package__}.rewrites:{group}",
        summary=summary,
        passes=partial(_passes, group),
        examples=f"{__package__}.examples:for_{group}",
        end_to_end="torch.compile" if summary.startswith("Inductor") else "",
        is_opt_in=group == "freezing",
    )
    for group, summary in _GROUPS.items()
]
