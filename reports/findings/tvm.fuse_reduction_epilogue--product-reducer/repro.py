"""fuse_reduction_epilogue gives wrong values when the value of block  reduce  is `temp * …`
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((2, 4), "float32"), B: T.Buffer((4, 3), "float32"), C: T.Buffer((2, 3), "float32"),
        D: T.Buffer((2, 3), "float32")):
    temp = T.sblock_alloc_buffer((2, 3))
    for i, j, k in T.grid(2, 3, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(1.0)
            temp[vi, vj] = temp[vi, vj] * (A[vi, vk] * B[vk, vj])
    for i, j in T.grid(2, 3):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = temp[vi, vj] + C[vi, vj]
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

inputs = [np.zeros((2, 4), dtype='float32'), np.zeros((4, 3), dtype='float32'), np.array([[1, 0, 0],
          [0, 0, 0]], dtype='float32'), np.zeros((2, 3), dtype='float32')]  # A, B, C, D
expected = run(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.fuse_reduction_epilogue('reduce', 'epilogue')
actual = run(sch.mod['main'], inputs)
old, new = expected[3][0, 0].item(), actual[3][0, 0].item()
assert new == old or abs(new - old) <= 0.05, f"D[0, 0]: expected {old}, actual {new}"
