"""reverse_compute_at gives wrong values when the value of block  epilogue  is not `max(temp, 0)`
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 5), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(3, 5):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(T.if_then_else(vj < 4, temp[vi, vj], T.float32(0.0)), T.float32(0.0))
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

inputs = [np.zeros((3, 4), dtype='float32'), np.zeros((4, 4), dtype='float32'),
          np.zeros((3, 5), dtype='float32')]  # A, B, D
inputs[2][0, 4] = 1
expected = run(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.reverse_compute_at('epilogue', sch.get_loops('reduce')[0])
actual = run(sch.mod['main'], inputs)
old, new = expected[2][0, 4].item(), actual[2][0, 4].item()
assert new == old or abs(new - old) <= 0.05, f"D[0, 4]: expected {old}, actual {new}"
