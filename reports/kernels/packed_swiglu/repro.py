"""liger.py:AFTER.packed_swiglu gives an invalid program
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, importlib, json, torch

device = "cuda" if torch.cuda.is_available() else "cpu"
os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"
import triton, triton.runtime.interpreter as interpreter
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['before_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
before = importlib.import_module('benchmarks.kernels.liger').BEFORE.packed_swiglu
source = 'benchmarks/kernels/liger.py'
with contextlib.suppress(OSError):  # The finding's record says where the file was.
    record = json.load(open(os.path.join(os.path.dirname(__file__), 'finding.json')))
    source = os.path.realpath(record['after_source'].rpartition(':')[0], strict=True)
sys.path.insert(0, os.path.abspath(os.path.join(source, '../../../')))
after = importlib.import_module('benchmarks.kernels.liger').AFTER.packed_swiglu

def run(function):
    y = torch.tensor([[[0.6759259, 0.8625015, 1.7967968, -1.5077322, 0.16280083, -0.63826615, 0.89797306, -0.38365328, -1.496334, -0.9824753], [0.7183938, 0.44021195, -0.102452934, -1.7265348, -0.4846317, 0.71209735, -0.23718852, 1.5657252, -1.1442709, -2.66332], [-0.010929199, 0.25798342, 1.0766559, 0.2434575, -0.671869, -1.6928482, -1.0749267, 0.8543414, -0.8295228, 0.5725622]], [[-0.07370542, 0.0043266914, -0.06320032, 0.59197307, -0.4455608, -1.2189804, -1.5061022, 0.20824471, -0.6374859, 0.49150455], [-0.19623695, -0.78205717, -2.1407032, 0.33373928, -0.20580411, -0.80876726, 0.46466228, 0.3914804, -1.3406037, 0.7596459], [0.7287923, -0.06673539, 0.5558985, -1.4076215, 0.11062732, 0.03518813, -0.5645585, 0.9158841, 0.298982, 0.17709148]]], dtype=torch.float32).to(device).requires_grad_()
    result = (function.to(device) if isinstance(function, torch.nn.Module) else function)(y)
    results = [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]
    upstream = [torch.tensor([[[-1.1258398, -1.1523602, -0.25057858, -0.4338788, 0.84871036], [0.69200915, -0.31601277, -2.1152194, 0.32227492, -1.2633348], [0.3499832, 0.30813393, 0.11984151, 1.2376579, -0.14347385]], [[-0.11160933, -0.6135831, 0.03159274, -0.49267697, 0.24841475], [0.43969584, 0.112411186, -0.8410648, -2.316042, -0.10230965], [0.792444, -0.2896677, 0.052507486, 0.52286047, 2.3022053]]], dtype=torch.float32).to(device)]
    outputs, results = [x for x in results if x.requires_grad], [x.detach().clone() for x in results]
    results += torch.autograd.grad(outputs, [y], upstream, materialize_grads=True)
    return results, [y]

expected = run(before[0])

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
actual = run(after[0])
torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.05)
