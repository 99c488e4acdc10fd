"""TVM's schedule primitives as targets."""

from fusionverify.adapters.target import Target

# Moving a block changes how lowering sizes its buffers, which only a native run can see.
_PRIMITIVES = {
    "compute_inline": ("inlines a block into its consumers", 100),
    "reverse_compute_inline": ("inlines a block into its producer", 100),
    "compute_at": ("moves a producer under a loop of its consumer", 20),
    "reverse_compute_at": ("moves a consumer under a loop of its producer", 20),
    "decompose_reduction": ("makes a reduction's init a block of its own", 100),
    "rfactor": ("factors a reduction into partial results", 100),
    "cache_write": ("writes through a local buffer", 50),
}
_DOCUMENTED = {"rfactor": {"recurrence": "the manual of rfactor requires an associative reducer"}}

TARGETS: list[Target] = [
    Target(
        f"tvm.{name}",
        "tir",
        "fusionverify.adapters.tvm.rewrites:apply_step",
        strategy=f"fusionverify.strategies.schedules:for_primitive.{name}",
        summary=summary,
        documented=_DOCUMENTED.get(name, {}),
        native_every=native_every,
        native_traits=1,
    )
    for name, (summary, native_every) in _PRIMITIVES.items()
]
