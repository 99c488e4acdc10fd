"""ONNX's text files, wherever a model is taken."""

from pathlib import Path

import onnx
import pytest
from onnx_helpers import model, normal, saved

from fusionverify.adapters.onnx import ADAPTER
from fusionverify.adapters.sources import read

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")


def chain():
    nodes = "h = MatMul(x, A)  y = MatMul(h, B)"
    return model("(float[2, 4] x) => (float[2, 4] y)", nodes, A=normal(4, 8), B=normal(8, 4))


@pytest.mark.parametrize("suffix", ADAPTER.other_suffixes)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_people_save_it(tmp_path, suffix, encoding):
    onnx.save(chain(), clean := tmp_path / f"clean{suffix}")
    (path := tmp_path / f"saved{suffix.upper()}").write_text(clean.read_text(), encoding, newline="\r\n")
    assert read(path) == ("onnx", onnx.load(clean))


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".onnxjson"])
def test_fuse_reads_and_writes_text(cli, suffix):
    onnx.save(chain(), f"m{suffix}")
    assert cli("fuse", f"m{suffix}", "-o", "fused.onnx").code == 0
    assert cli("fuse", saved(chain(), "m.onnx"), "-o", f"fused{suffix}").code == 0
    assert [len(onnx.load(name).graph.node) for name in ("fused.onnx", f"fused{suffix}")] == [1, 1]


def test_a_folder_holds_a_pair_as_text(cli):
    Path("pair").mkdir()
    for name in ("before.onnx", "before.onnxtxt", "after.pbtxt"):
        onnx.save(chain(), f"pair/{name}")
    assert cli("check", "pair", "--json").json["verdict"] == "proved"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.onnxtxt", "<ir_version: 8>\ng (float[2] x) => (float[2] y) {\n y = Relu(x }", "line: 3"),
        ("m.onnxtxt", "g (" + "seq(" * 100_000, "nesting depth"),
        ("m.pbtxt", 'name: "resnet"\nplatform: "onnxruntime_onnx"', 'no field named "name"'),
        ("m.onnxjson", "[1", "in the format json"),
        ("m.txtpb", "", "it has no outputs"),
    ],
    ids=range(5),
)
def test_bad_text_is_named_with_its_fault(cli, name, text, message):
    Path(name).write_text(text)
    done = cli("analyze", name)
    assert done.code == 2 and name in done.err and message in done.err
