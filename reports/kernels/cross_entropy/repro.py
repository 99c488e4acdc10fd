"""liger.py:AFTER.cross_entropy gives wrong values
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, importlib, json, torch

device = "cuda" if torch.cuda.is_available() else "cpu"
os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"
import triton, triton.runtime.interpreter as interpreter
interpreter._implicit_cvt = lambda x, plain=interpreter._implicit_cvt: triton.language.full([], x, triton.language.float32) if type(x) is float else plain(x)
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['before_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
before = importlib.import_module('benchmarks.kernels.liger').BEFORE.cross_entropy
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['after_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
after = importlib.import_module('benchmarks.kernels.liger').AFTER.cross_entropy
def compact(x, like=None):
    """With one element along each axis that it, or the tensor that it is `like`, repeats."""
    steps = (x if like is None else like).stride()
    return x[tuple((slice(None if step else 1) for step in steps))]

def laid(x, strides, offset):
    size = offset + 1 + sum((n - 1) * step for n, step in zip(x.shape, strides))
    view = x.new_full((size,), 3 * x.is_floating_point()).as_strided(x.shape, strides, offset)
    compact(view).copy_(compact(x, view))
    return view


def run(function):
    input = laid(torch.tensor([[-0.6550495, 1.3806391], [-0.6240405, -0.53023237], [-2.2703626, 0.29516026], [2.1113687, -0.5722329]], dtype=torch.float32).to(device), (1, 4), 0).requires_grad_()
    target = torch.tensor([1, 0, 0, 0], dtype=torch.int64).to(device)
    result = (function.to(device) if isinstance(function, torch.nn.Module) else function)(input, target)
    results = [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]
    upstream = [torch.tensor(1.5409961, dtype=torch.float32).to(device)]
    outputs, results = [x for x in results if x.requires_grad], [x.detach().clone() for x in results]
    results += torch.autograd.grad(outputs, [input], upstream, materialize_grads=True)
    return results, [input, target]

expected = run(before[0])

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
actual = run(after[0])
old, new = expected[0][1][3, 0].item(), actual[0][1][3, 0].item()
assert new == old or abs(new - old) <= 0.2, f"before gives {old}, and after {new}"
