"""reverse_compute_inline gives an invalid program when a second block reads `staged`
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32"),
        E: T.Buffer((3, 4), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    staged = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(3, 4):
        with T.sblock("stage"):
            vi, vj = T.axis.remap("SS", [i, j])
            staged[vi, vj] = temp[vi, vj] * T.float32(2.0)
    for i, j in T.grid(3, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(staged[vi, vj], T.float32(0.0))
    for i, j in T.grid(3, 4):
        with T.sblock("other"):
            vi, vj = T.axis.remap("SS", [i, j])
            E[vi, vj] = staged[vi, vj] * T.float32(2.0)
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

inputs = [np.ones((3, 4), dtype='float32'), np.ones((4, 4), dtype='float32'),
          np.ones((3, 4), dtype='float32'), np.ones((3, 4), dtype='float32')]  # A, B, D, E
expected = run(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.reverse_compute_inline('epilogue')
after = sch.mod['main']
tvm.s_tir.analysis.verify_well_formed(after)
actual = run(after, inputs)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
