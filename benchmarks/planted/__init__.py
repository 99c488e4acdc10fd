"""Wrong variants of the two reference fusions. Each gives a wrong program for some input."""

from benchmarks.planted import epilogue, linear
from fusionverify.adapters.target import Target

BUGS: dict[str, Target] = {
    f"{family}.{name}": Target(f"{family}.{name}", form, rewrite)
    for family, form, rewrites in (("epilogue", "loops", epilogue.BUGS), ("linear", "graph", linear.BUGS))
    for name, rewrite in rewrites.items()
}
