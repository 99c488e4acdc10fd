"""liger.py:AFTER.rope has a race
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, importlib, json, torch

device = "cpu"
os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"
import triton, triton.runtime.interpreter as interpreter

def watch_memory():
    from triton.runtime import interpreter
    tensors: list[Any] = []
    touched: dict[int, set[tuple[Any, bool]]] = {}
    builder, convert, launch = (interpreter.InterpreterBuilder, interpreter._implicit_cvt, interpreter.GridExecutor.__call__)

    def span(x, is_write):
        memory, last = (x.untyped_storage(), sum(((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))))
        start, size = (x.data_ptr(), (last + 1) * x.itemsize) if is_write else (memory.data_ptr(), memory.nbytes())
        return range(start, start + size)

    def checked(access, is_write):

        def call(own, pointers, *args):
            spans, program = ([span(x, is_write) for x in tensors if hasattr(x, 'stride')], own.grid_idx)
            for address in pointers.data[args[is_write].data.astype(bool)].tolist():
                assert any((address in each for each in spans)), f'program {program} leaves its tensors'
                rivals = [p for p, wrote in touched.setdefault(address, set()) if p != program and (wrote or is_write)]
                assert not rivals, f'the programs {rivals[0]} and {program} race'
                touched[address].add((program, is_write))
            return access(own, pointers, *args)
        return call

    def launched(*args, **keywords):
        tensors.clear()
        touched.clear()
        return launch(*args, **keywords)

    def converted(value):
        tensors.append(value)
        return convert(value)
    builder.create_masked_load = checked(builder.create_masked_load, False)
    builder.create_masked_store = checked(builder.create_masked_store, True)
    interpreter._implicit_cvt, interpreter.GridExecutor.__call__ = (converted, launched)

watch_memory()
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['before_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
before = importlib.import_module('benchmarks.kernels.liger').BEFORE.rope
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['after_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
after = importlib.import_module('benchmarks.kernels.liger').AFTER.rope

def run(function):
    q = torch.tensor([[[[-1.0661993, 0.81043154]]], [[[-1.0469602, -1.2983792]]]], dtype=torch.float32).to(device).requires_grad_()
    k = torch.tensor([[[[-0.95235634, 0.4388698]], [[0.54846305, 0.38105044]]], [[[1.8748772, -1.0340339]], [[0.39448127, 0.8581661]]]], dtype=torch.float32).to(device).requires_grad_()
    cos = torch.tensor([[[1.515994]], [[-0.015761323]]], dtype=torch.float32).to(device)
    sin = torch.tensor([[[-0.70180327]], [[-0.7698543]]], dtype=torch.float32).to(device)
    result = (function.to(device) if isinstance(function, torch.nn.Module) else function)(q, k, cos, sin)
    results = [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]
    return results, [q, k, cos, sin]

expected = run(before[0])

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
actual = run(after[0])
