"""rfactor is wrong when the value of block  reduce  is `temp + min(…, temp)` rather than `temp + …`
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm, tvm_ffi

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + T.min(A[vi, vk] * B[vk, vj], temp[vi, vj])
    for i, j in T.grid(3, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

def poisoned(function, poison):  # Its own buffers become parameters, which start full of `poison`.
    own = []
    def bare(b):
        own.extend(b.alloc_buffers)
        return tvm.s_tir.SBlock(b.iter_vars, b.reads, b.writes, b.name_hint, b.body, b.init, [], b.match_buffers)
    body = tvm_ffi.structural_map(function.body, [(tvm.s_tir.SBlock, bare)])
    arrays = [np.full([int(n) for n in b.shape], poison).astype(str(b.dtype)) for b in own]
    exposed = tvm.tirx.PrimFunc([*function.params, *own], body, attrs=function.attrs)
    return run(exposed, inputs + arrays)[: len(inputs)]

inputs = [np.ones((3, 4), dtype='float32'), np.ones((4, 4), dtype='float32'),
          np.ones((3, 4), dtype='float32')]  # A, B, D
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.rfactor(sch.get_loops('reduce')[2], 0)
after = sch.mod['main']
for poison in (101, -103):
    for expected, actual in zip(poisoned(after, 0), poisoned(after, poison)):
        np.testing.assert_array_equal(actual, expected, "it depends on memory that was never written")
