"""liger.py:AFTER.group_norm overflows or cancels
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, importlib, json, torch

device = "cuda" if torch.cuda.is_available() else "cpu"
os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"
import triton, triton.runtime.interpreter as interpreter
interpreter._implicit_cvt = lambda x, plain=interpreter._implicit_cvt: triton.language.full([], x, triton.language.float32) if type(x) is float else plain(x)
assert device == "cuda", "Triton's interpreter cannot run this"
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['before_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
before = importlib.import_module('benchmarks.kernels.liger').BEFORE.group_norm
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['after_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
after = importlib.import_module('benchmarks.kernels.liger').AFTER.group_norm

def run(function):
    x = torch.tensor([[[4095.4314, 4094.9702, 4094.957, 4096.2686, 4096.359], [4097.3223, 4095.986, 4097.042, 4097.4023, 4097.1504], [4093.6348, 4097.2285, 4096.34, 4096.424, 4096.371], [4096.383, 4096.3193, 4095.641, 4094.0984, 4095.891]], [[4095.1963, 4097.08, 4095.7112, 4096.0835, 4095.1504], [4095.4893, 4095.9885, 4094.5146, 4096.301, 4095.894], [4094.8142, 4093.6018, 4096.513, 4095.7024, 4095.47], [4095.764, 4097.8164, 4095.9502, 4096.0864, 4094.513]], [[4097.6475, 4096.9175, 4097.067, 4096.048, 4096.9165], [4096.371, 4096.6133, 4095.848, 4094.5261, 4097.029], [4094.065, 4095.76, 4095.7954, 4094.957, 4096.6133], [4095.7996, 4095.5632, 4096.52, 4095.5234, 4097.389]]], dtype=torch.float32).to(device).requires_grad_()
    w = torch.tensor([-1.3222408, 0.7736059, -1.7251852, -0.1460547], dtype=torch.float32).to(device).requires_grad_()
    b = torch.tensor([0.40561554, -1.4159156, 0.8947691, 1.4356279], dtype=torch.float32).to(device).requires_grad_()
    result = (function.to(device) if isinstance(function, torch.nn.Module) else function)(x, w, b)
    results = [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]
    upstream = [torch.tensor([[[0.27682742, 0.88640386, -0.31188464, 0.98871577, -0.80385625], [-1.402045, 0.121072955, -2.0658767, 0.9201765, -0.42329636], [-1.4801916, -0.7969469, 0.6704076, 0.38079372, 1.2836308], [-1.7994437, 0.56037784, -0.59017813, 1.5130321, 0.64170927]], [[-0.8430934, -0.67702997, 0.47085482, 0.07626533, 1.4205648], [-0.77635866, 0.13012943, -0.13884984, 0.75016916, 1.6195898], [0.48268706, 0.9587797, -0.41793495, 0.5500046, -0.29697934], [-0.9737196, 0.11110638, 0.0972077, -1.2553113, 0.5298007]], [[1.1207774, -0.10136343, 0.61339176, 1.0013039, 1.6809592], [0.9251256, -0.98825175, 0.2078029, -1.2195296, 0.089328885], [-1.0524274, -0.69173884, -1.9824312, 2.26763, -0.13079318], [-0.48087373, -1.2326392, 0.7591095, -0.47697988, -0.6204181]]], dtype=torch.float32).to(device)]
    outputs, results = [x for x in results if x.requires_grad], [x.detach().clone() for x in results]
    results += torch.autograd.grad(outputs, [x, w, b], upstream, materialize_grads=True)
    return results, [x, w, b]

expected = run(before[0])

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
actual = run(after[0])
old, new = expected[0][1][1, 3, 1].item(), actual[0][1][1, 3, 1].item()
assert new == old or abs(new - old) <= 50000000.0, f"before gives {old}, and after {new}"
