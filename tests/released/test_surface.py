"""Every name, argument, flag, trait and JSON key that was released still works. surface.json never changes."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import typer
from helpers import PAIRS

import fusionverify as fv
from fusionverify.cli import app

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text())


@pytest.mark.parametrize(("module", "key"), [(fv, "python"), (fv.strategies, "strategies")])
def test_the_arguments_keep_their_names_and_places(module, key):
    for name, released in SURFACE[key].items():
        now = inspect.signature(getattr(module, name)).parameters
        positional = [each for each, parameter in now.items() if parameter.kind != parameter.KEYWORD_ONLY]
        assert set(released) <= now.keys(), name
        assert positional[: len(released)] == released[: len(positional)], name
        assert all(now[each].default is not now[each].empty for each in now.keys() - set(released)), name


def test_the_flags_are_still_there():
    commands = typer.main.get_command(app).commands
    for name, flags in SURFACE["commands"].items():
        assert set(flags) <= {flag for parameter in commands[name].params for flag in parameter.opts}


def test_the_targets_and_traits_keep_their_names(cli):
    assert set(SURFACE["targets"]) <= {row["name"] for row in cli("targets", "--json").json}
    now = {(row["strategy"], row["trait"]): row for row in cli("targets", "--traits", "--json").json}
    for strategy, traits in SURFACE["traits"].items():
        for name, (category, *variants) in traits.items():
            assert now[strategy, name]["category"] == category
            assert now[strategy, name]["variants"].startswith(
                ", ".join(each for each in variants if each != "True")
            )


def test_the_json_keeps_its_keys(cli):
    run = cli("fuzz", "tvm.fuse_reduction_epilogue", "--trait", "relu", "--examples", 2, "--json").json
    study = cli("analyze", "--dims", "4,2,4", "--json").json
    now = {
        "check": cli("check", PAIRS / "onnx" / "ort_layernorm", "--json").json,
        "fuzz": run,
        "fuzz target": run["targets"][0],
        "fuzz finding": run["targets"][0]["findings"][0],
        "analyze": study,
        "analyze facts": study["facts"],
        "analyze onnx": cli("analyze", HERE / "format-1" / "fused.onnx", "--json").json,
    }
    assert {name: set(keys) - now[name].keys() for name, keys in SURFACE["json"].items()} == {
        name: set() for name in now
    }


def test_a_graph_keeps_its_fields():
    graph = fv.linear_chain([np.eye(2), np.eye(2)], activations="relu")
    first, relu, _ = graph.nodes
    assert (first.op, first.inputs, first.output, first.attrs, first.origin) == (
        "linear",
        ("x", "W1"),
        "h1",
        (),
        None,
    )
    assert (graph.inputs[0].name, graph.outputs, [each.name for each in graph.constants]) == (
        "x",
        ("y",),
        ["W1", "W2"],
    )
    doubled = graph.with_weights({"W1": 2 * graph.weights["W1"]}).with_nodes(graph.nodes)
    assert fv.check(graph, doubled).failed and relu in doubled.nodes
