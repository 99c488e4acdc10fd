"""Reading and fusing `.pt2` files. A payload here does no more than create a file in the test's folder."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.torch import modules

TOOL, PROGRAM, X = compiler("torch"), "models/model.json", torch.randn(3, 4)
pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor", "ignore::FutureWarning")
BOUND = "structural_matrix_rank_upper_bound"


class Model(nn.Module):
    """`function` gets the model, and so its layers."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.drop = function, nn.Dropout(0.1)
        self.a, self.b, self.base = nn.Linear(4, 2), nn.Linear(2, 4), nn.Linear(4, 4)
        self.u, self.v = nn.Parameter(torch.randn(4, 2)), nn.Parameter(torch.randn(2, 4))
        self.register_buffer("count", torch.ones(4))
        self.register_buffer("table", torch.randn(4, 4).T, persistent=False)
        self.constant, self.again = torch.arange(4.0), self.base

    def forward(self, x):
        return self.function(self, x)


def chain(m, x):
    return m.b(m.a(x))


def saved(path, function=chain, x=X, decomposed=False, dynamic=False):
    shapes = ({0: Dim.AUTO},) if dynamic else None
    program = torch.export.export(Model(function).eval(), (x.clone(),), dynamic_shapes=shapes)
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return Path(path)


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name.partition("/")[2]: file.read(name) for name in file.namelist()}


def with_members(path, changes):
    content = members(path) | changes
    with zipfile.ZipFile(path, "w") as file:
        for name, data in content.items():
            file.writestr(f"archive/{name}", data)


def edited(path, member, edit):
    data = json.loads(members(path)[member])
    edit(data)
    with_members(path, {member: json.dumps(data)})


class Marks:
    def __reduce__(self):
        return open, ("marker", "w")


def pickled():
    torch.save(Marks(), buffer := io.BytesIO())
    return buffer.getvalue()


CODE = "open('marker', 'w')"


def graph_of(program):
    return program["graph_module"]["graph"]


def in_a_size(program):
    graph_of(program)["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = CODE


def in_a_tree(program):
    context = {"default_factory_module": "marking", "default_factory_name": "x", "dict_context": []}
    tree = {"type": "collections.defaultdict", "context": context, "children_spec": []}
    Path("marking.py").write_text(CODE)
    program["graph_module"]["module_call_graph"][0]["signature"]["out_spec"] = json.dumps([1, tree])


def in_a_name(program):
    program |= json.loads(json.dumps(program).replace('"x"', json.dumps(f"x={CODE}")))


@pytest.mark.parametrize(
    "plant",
    [
        lambda path: with_members(path, {"data/sample_inputs/model.pt": pickled()}),
        lambda path: edited(path, PROGRAM, lambda program: program.update(guards_code=[CODE])),
        *(lambda path, edit=edit: edited(path, PROGRAM, edit) for edit in (in_a_size, in_a_tree, in_a_name)),
    ],
    ids=["sample inputs", "guards", "size", "tree", "name"],
)
def test_what_is_not_needed_is_not_run(cli, monkeypatch, tmp_path, plant):
    monkeypatch.syspath_prepend(tmp_path)
    plant(path := saved("m.pt2", dynamic=True))
    torch.testing.assert_close(TOOL.read(path)(X)[0], Model(chain)(X))
    assert cli("analyze", path).code == 0 and not Path("marker").exists()


def pickled_weight(path):
    table = "data/weights/model_weights_config.json"
    edited(path, table, lambda data: data["config"]["a.weight"].update(use_pickle=True, path_name="weight_9"))
    with_members(path, {"data/weights/weight_9": pickled()})


def pickled_constant(path):
    entry = {"use_pickle": True, "path_name": "opaque_obj_0", "tensor_meta": None}
    edited(path, "data/constants/model_constants_config.json", lambda d: d["config"]["table"].update(entry))
    with_members(path, {"data/constants/opaque_obj_0": pickle.dumps(Marks())})


def calling(target):
    text = [{"name": "", "arg": {"as_string": "marker"}, "kind": 1}]
    call = {"target": target, "inputs": text * 2, "outputs": [], "metadata": {}}
    return lambda path: edited(path, PROGRAM, lambda program: graph_of(program)["nodes"].append(call))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (pickled_weight, "'a.weight' as a pickle"),
        (pickled_constant, "'table' as a pickle"),
        (lambda path: with_members(path, {"data/weights/model.pt": pickled()}), "model.pt, a pickle"),
        (lambda path: with_members(path, {"data/aotinductor/model/a.so": b""}), "a.so, of a model compiled"),
        (lambda path: with_members(path, {"models/MODEL.json": b"{}"}), "the same name"),
        (lambda path: with_members(path, {"data/weights/weight_2": b""}), "holds no values for 'a.weight'"),
        (lambda path: with_members(path, {"data/weights/weight_2": b"1234"}), "truncated"),
        (calling("torch.save"), "'torch.save', which is not on the list"),
        (calling("torch.os.system"), "'torch.os.system', which is not on the list"),
        (calling("torch.ops.aten.from_file.default"), "from_file.default', which is not on the list"),
    ],
)
def test_what_cannot_be_read_as_data_is_refused_by_name(cli, damage, message):
    damage(path := saved("m.pt2", lambda m, x: chain(m, x) @ m.table))
    done = cli("analyze", path)
    assert done.code == 2 and "m.pt2" in done.err and message in done.err and not Path("marker").exists()


def test_a_description_counts_only_if_it_is_what_the_file_computes(cli):
    for name, seed in (("a.pt2", 0), ("b.pt2", 1)):
        torch.manual_seed(seed)
        fv.save((nn.Sequential(nn.Linear(4, 2), nn.ReLU()), X), name)
    assert TOOL.read(Path("b.pt2")).graph.find_nodes(op="call_module", target="_0")
    with_members("b.pt2", {(name := "extra/fusionverify.json"): members("a.pt2")[name]})
    assert cli("check", "a.pt2", "b.pt2", "--json").json["verdict"] == "refuted"


def without_gradients(m, x):
    with torch.no_grad():
        y = x.cos() * m.constant
    with torch.autocast("cpu", enabled=False):
        return y + x


KINDS = {
    "several results": lambda m, x: (x.max(1).indices, *x.split([1, 3], 1), x.chunk(1)[0], None, 3),
    "stored tensors": lambda m, x: m.again(m.base(x)) @ m.table + m.constant,
    "arguments": lambda m, x: x[:, torch.tensor([1])].clamp(max=torch.inf).double().div(2, rounding_mode="floor"),
    "writes": lambda m, x: (x.mul_(2), x + m.count.add_(1)),
    "sizes": lambda m, x: x.reshape(x.shape[0] * 2, 2) / x.shape[0] ** 0.5,
    "data": lambda m, x: x[x > 0].sum() * x.sum().item(),
    "modes": without_gradients,
    "branch": lambda m, x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_computes_what_pytorch_loads(tmp_path, kind):
    path = saved(tmp_path / "m.pt2", KINDS[kind], decomposed=kind == "writes", dynamic=kind == "sizes")
    ours, theirs = TOOL.thaw(TOOL.freeze(TOOL.read(path))), TOOL.adopt(torch.export.load(path))
    a, b = [X.clone()], [X.clone()]
    torch.testing.assert_close((modules.execute(ours, a), a), (modules.execute(theirs, b), b), rtol=0, atol=0)
    assert modules.arguments(ours) == modules.arguments(theirs)


def between(m, x):
    h = m.a(x)
    x.mul_(2)
    return m.b(h) + x


def changing_weight(m, x):
    m.table.mul_(2)
    return m.base(x @ m.table)


@pytest.mark.parametrize(
    ("function", "options", "matrices"),
    [
        (lambda m, x: {"y": m.base(m.b(m.drop(m.a(x))).relu_())}, {"dynamic": True}, 2),
        (chain, {"x": torch.randn(2, 3, 4), "decomposed": True}, 1),
        (lambda m, x: m.base(x) + 0.5 * (x @ m.u @ m.v), {}, 1),
        (lambda m, x: (x @ m.u + m.a.bias) @ m.v + m.a(x).sum(), {}, 2),
        (between, {}, 2),
        (changing_weight, {}, 2),
    ],
)
def test_a_fused_file_loads_and_is_called_like_the_original(cli, function, options, matrices):
    done = cli("fuse", saved("m.pt2", function, **options), "-o", "fused.pt2")
    assert done.code == 0, done
    old, new = (torch.export.load(name) for name in ("m.pt2", "fused.pt2"))
    x = torch.randn(7, 4) if options.get("dynamic") else options.get("x", X)
    torch.testing.assert_close(new.module()(x.clone()), old.module()(x.clone()))
    products = [
        node for node in new.graph.nodes if any(n in str(node.target) for n in ("linear", "mm", "matmul"))
    ]
    assert len(products) == matrices


def test_the_rank_bound_survives_in_a_file(cli):
    assert cli("fuse", saved("m.pt2"), "-o", "fused.pt2").code == 0
    assert not {"a.weight", "a.bias"} & torch.export.load("fused.pt2").state_dict.keys()
    assert cli("fuse", "--dims", "4,2,4", "-o", "drawn.pt2").code == 0
    assert cli("fuse", "m.pt2", "-o", "fused.safetensors").code == 0
    for name in ("fused.pt2", "drawn.pt2", "fused.safetensors"):
        assert fv.analyze(name).guaranteed(BOUND) == 2
