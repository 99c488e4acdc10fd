"""reverse_compute_at gives wrong values
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3,), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(3, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SR", [i, j])
            with T.init():
                D[vi] = T.float32(0.0)
            D[vi] = D[vi] + temp[vi, vj]
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

inputs = [np.zeros((3, 4), dtype='float32'), np.zeros((4, 4), dtype='float32'),
          np.zeros((3,), dtype='float32')]  # A, B, D
inputs[0][0, 2] = 1
inputs[1][2, 3] = 1
expected = run(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.reverse_compute_at('epilogue', sch.get_loops('reduce')[2])
actual = run(sch.mod['main'], inputs)
old, new = expected[2][0].item(), actual[2][0].item()
assert new == old or abs(new - old) <= 0.05, f"D[0]: expected {old}, actual {new}"
