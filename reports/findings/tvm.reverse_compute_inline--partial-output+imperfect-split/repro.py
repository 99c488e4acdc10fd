"""reverse_compute_inline reads out of bounds: block stage reads temp[0, 4], outside its shape (3, 4)
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm, tvm_ffi

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    staged = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j_0, j_1 in T.grid(3, 2, 3):
        with T.sblock("stage"):
            vi = T.axis.spatial(3, i)
            vj = T.axis.spatial(4, j_0 * 3 + j_1)
            T.where(j_0 * 3 + j_1 < 4)
            staged[vi, vj] = temp[vi, vj] * T.float32(2.0)
    for i, j in T.grid(2, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(staged[vi, vj], T.float32(0.0))
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

@tvm.register_global_func("inside", override=True)
def inside(name, rank, *numbers):
    at, shape = list(numbers[:rank]), numbers[rank:]
    assert all(0 <= i < n for i, n in zip(at, shape)), f"{name}{at} is accessed, outside the shape {shape}"
    return 1

def checked(function):  # Each load and store calls `inside` first.
    ok = lambda b, at: tvm.tirx.call_packed("inside", b.name, len(at), *at, *b.shape) > 0
    load = lambda n: tvm.tirx.if_then_else(ok(n.source, n.indices), n, tvm.tirx.const(0, n.source.dtype))
    store = lambda n: tvm.tirx.IfThenElse(ok(n.buffer, n.indices), n, None)
    rules = [(tvm.ir.TensorLoad, load), (tvm.tirx.BufferStore, store)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))

inputs = [np.ones((3, 4), dtype='float32'), np.ones((4, 4), dtype='float32'),
          np.ones((3, 4), dtype='float32')]  # A, B, D
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.reverse_compute_inline('epilogue')
after = sch.mod['main']
run(checked(after), inputs)
