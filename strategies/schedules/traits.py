"""The ways in which a schedule departs from one primitive on a plain program."""

from fusionverify.strategies.space import Trait, in_category

TRAITS = [
    *in_category(
        "reduction",
        Trait("extremum-reducer", ("max", "min")),
        Trait("masked-steps"),
        Trait("recurrence", ("own-element",)),
        Trait("no-init"),
    ),
    *in_category(
        "access",
        Trait("transposed-read", ("oblong", "square")),
        Trait("moved-read", ("reversed", "offset", "strided")),
        Trait("padded-read"),
        Trait("partial-output", ("part-of-buffer", "smaller")),
        Trait("broadcast-result"),
        Trait("predicated"),
    ),
    *in_category(
        "neighbours", Trait("second-consumer"), Trait("reducing-consumer"), Trait("intermediate-output")
    ),
    *in_category("sizes", Trait("unit-extent", ("k", "i", "j"))),
    *in_category(
        "steps",
        Trait("fuse"),
        Trait("fused-tiles"),
        Trait("split", ("columns", "last")),
        Trait("imperfect-split", ("columns", "last", "rows")),
        Trait("reorder", ("reversed", "rotated")),
        Trait("after-compute-at"),
        Trait("after-reverse-compute-at"),
        Trait("after-cache-write"),
        Trait("inner-loop", ("spatial", "innermost", "second")),
        Trait("unit-loops"),
        Trait("no-producer"),
        Trait("factor-axis", (-1, 1)),
        Trait("bound-loop", ("reduction", "innermost")),
        Trait("virtual-threads"),
        Trait("shared-stage"),
        Trait(
            "after-bind",
            ("decompose_reduction", "reverse_compute_at", "compute_at", "rfactor", "cache_write"),
        ),
    ),
]

_COMMON = {"unit-extent", "fuse", "split", "imperfect-split", "reorder"}
_ACCESS = {"transposed-read", "padded-read", "partial-output", "predicated"}
_REDUCTION = {"extremum-reducer", "masked-steps", "recurrence", "intermediate-output"}
_READS = {"moved-read", "broadcast-result", "reducing-consumer"}
_MOVES = {*_ACCESS, *_READS, "fused-tiles", "inner-loop", "unit-loops", "after-cache-write"}

TRAITS_OF = {
    "compute_inline": {
        *_COMMON,
        *_ACCESS,
        *_READS,
        "second-consumer",
        "after-reverse-compute-at",
    },
    "reverse_compute_inline": {*_COMMON, *_ACCESS, "second-consumer", "after-cache-write"},
    "compute_at": {*_COMMON, *_MOVES, "masked-steps"},
    "reverse_compute_at": {*(_COMMON - {"fuse"}), *_MOVES, "second-consumer", "no-producer"},
    "decompose_reduction": {*_COMMON, *_REDUCTION, "broadcast-result", "after-compute-at", "inner-loop"},
    "rfactor": {*_COMMON, *_REDUCTION, "after-cache-write", "factor-axis"},
    "cache_write": {*_COMMON, *_REDUCTION, "no-init", "second-consumer", "after-reverse-compute-at"},
    "bind": {
        *(_COMMON - {"reorder"}),
        *_ACCESS,
        *_READS,
        *("extremum-reducer", "masked-steps", "bound-loop", "virtual-threads", "shared-stage", "after-bind"),
    },
}
"""The traits that bear on each primitive and keep the preconditions that its manual states."""

PRIMITIVE = Trait("primitive", tuple(TRAITS_OF)[1:], "steps")
