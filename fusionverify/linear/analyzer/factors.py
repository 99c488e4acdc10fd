"""The facts about one chain of matrices, whose product is never formed."""

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.linear.facts import GUESSED, RANK_BOUND, Chain, Fact


def _spectrum(chain: Chain) -> Array:
    """Each side is folded into a triangle as wide as the narrowest place."""
    cut = chain.widths.index(min(chain.widths))
    sides = [each.T for each in chain.matrices[:cut][::-1]], chain.matrices[cut:]
    triangles = []
    for side in sides:
        product = np.eye(min(chain.widths))
        for matrix in side:
            product = product @ matrix.astype(np.float64)
        triangles.append(np.asarray(np.linalg.qr(product.T, "r")))
    core = triangles[0] @ triangles[1].T
    return np.linalg.svd(core, compute_uv=False) if np.isfinite(core).all() else np.zeros(0)


def facts_of_chain(chain: Chain) -> dict[str, Fact]:
    """Nothing is observed of weights that are not finite."""
    widths, bound = chain.widths, min(chain.widths)
    what = {"layers": "the chain", "update": "the update"}.get(chain.kind, "the head")
    facts = {RANK_BOUND: Fact(bound, "guaranteed", f"{what} narrows to {bound}")}
    if chain.is_guess:
        facts[RANK_BOUND] = Fact(bound, "possible", GUESSED)
    with np.errstate(all="ignore"):
        sigma = _spectrum(chain)
    if sigma.size:
        rank = int((sigma > max(widths) * np.finfo(float).eps * sigma[0]).sum())
        facts["matrix_rank"] = Fact(rank, "observed", "from the SVD of the factors in float64")
        facts["singular_values"] = Fact(sigma.tolist(), "observed", "up to the bound; the others are zero")
    return facts
