"""decompose_reduction has a race
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, re, shutil, subprocess, tempfile, tvm
from pathlib import Path

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i in T.thread_binding(3, thread="blockIdx.x"):
        for j in range(4):
            for k in T.thread_binding(4, thread="threadIdx.x"):
                with T.sblock("reduce"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        temp[vi, vj] = T.float32(0.0)
                    temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i in T.thread_binding(3, thread="blockIdx.x"):
        for j in range(4):
            with T.sblock("epilogue"):
                vi, vj = T.axis.remap("SS", [i, j])
                D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
""")
assert shutil.which('oclgrind-kernel'), "this needs Oclgrind"


def simulated(function, inputs):
    hosts = []

    @tvm.instrument.pass_instrument
    class KeepHost:

        def run_after_pass(self, module, info):
            hosts.extend([module['main']] if info.name.endswith('SplitHostDevice') else [])
    function = function.with_attr('global_symbol', 'main')
    for k, x in enumerate(inputs):
        param = function.params[k]
        if not all((hasattr(n, 'value') for n in param.shape)):
            shape = [tvm.tirx.const(size, n.ty.dtype) for n, size in zip(param.shape, x.shape, strict=True)]
            function = function.specialize({param: tvm.tirx.decl_buffer(shape, param.dtype)})
    with tvm.transform.PassContext(instruments=[KeepHost()]):
        target = tvm.target.Target({'kind': 'opencl', 'max_num_threads': 1024, 'max_threads_per_block': 1024})
        source = tvm.compile(function, target).mod.imports[0].inspect_source()
    arrays, homes = (list(inputs), {param: k for k, param in enumerate(hosts[0].params)})
    for step in getattr(hosts[0].body, 'seq', [hosts[0].body]):
        if isinstance(step, tvm.tirx.AllocBuffer):
            homes[step.buffer] = len(arrays)
            arrays.append(np.full([int(n) for n in step.buffer.shape], 77, str(step.buffer.dtype)))
        elif isinstance(step, tvm.tirx.DeclBuffer):
            homes[step.buffer] = homes[step.data.args[0]]
        elif isinstance(step, tvm.tirx.Evaluate):
            (name, *args), axes = (step.value.args, [str(x) for x in step.value.attrs.launch_params])
            used = [homes[each.args[0]] for each in args[:-len(axes)]]
            extents = dict(zip(axes, map(int, args[-len(axes):]), strict=True))
            for k, result in zip(used, launch(source, name.value, extents, [arrays[k] for k in used]), strict=True):
                arrays[k] = result
        else:
            raise NotImplementedError('a loop or a branch on the host')
    return arrays[:len(inputs)]


def launch(source, name, extents, arrays):
    threads, blocks = ([extents.get(f'{kind}Idx.{d}', 1) for d in 'xyz'] for kind in ('thread', 'block'))
    lines = ['kernel.cl', name, ' '.join(map(str, [*np.multiply(threads, blocks), *threads]))]
    lines += [f"<size={x.nbytes} uchar dump> {' '.join(map(str, x.tobytes()))}" for x in arrays]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, 'kernel.cl').write_text(source)
        Path(folder, 'launch.sim').write_text('\n'.join([*lines, '']))
        command = ['oclgrind-kernel', '--data-races', '--build-options', '-cl-opt-disable', 'launch.sim']
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=20)
    fault = re.search('^(\\S+ data race|Invalid (read|write)|Work-group divergence).*', done.stderr, re.M)
    assert not fault, f'Oclgrind reports: {fault[0]}'
    if done.returncode or 'FATAL' in done.stderr:
        raise NotImplementedError(f'Oclgrind cannot run it: {done.stderr.strip()[:200]}')
    data = bytes(map(int, re.findall('\\] = (\\d+)', done.stdout)))
    ends = np.cumsum([x.nbytes for x in arrays])
    return [np.frombuffer(data[end - x.nbytes:end], x.dtype).reshape(x.shape) for x, end in zip(arrays, ends, strict=True)]

inputs = [np.ones((3, 4), dtype='float32'), np.ones((4, 4), dtype='float32'),
          np.ones((3, 4), dtype='float32')]  # A, B, D
expected = simulated(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.decompose_reduction('reduce', sch.get_loops('reduce')[2])
after = sch.mod['main']
actual = simulated(after, inputs)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
