import gc
import importlib
import json
from typing import NamedTuple

import pytest

from fusionverify.cli import main

pytest_plugins = ["pytester"]


def pytest_collection_finish():
    """The compilers are loaded by now, and no later collection of garbage need walk their objects."""
    for name in ("networkx", "numpy.ma", "z3"):  # Otherwise each forked check imports them again.
        importlib.import_module(name)
    gc.collect()
    gc.freeze()


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        capsys.readouterr()
        code = main([str(arg) for arg in args])
        return Result(code, *capsys.readouterr())

    return run
