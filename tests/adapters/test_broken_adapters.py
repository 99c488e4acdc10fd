"""An adapter that cannot load costs only its own features."""

import os

from helpers import run_script

PACKAGE = {
    "broken-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: broken\nVersion: 1\n",
    "broken-1.dist-info/entry_points.txt": "[fusionverify.adapters]\nexits = exits:A\nlate = late:A\n",
    "exits.py": "raise SystemExit('no licence')",
    "late.py": "from fusionverify.adapters import Adapter\nA = Adapter('library:Late', {'late': ''}, '.late')",
    "library.py": "raise OSError('liblate.so: cannot open shared object file')",
    "a.late": "",
}
SCRIPT = """
import numpy as np, pytest
import fusionverify as fv
from fusionverify.adapters.targets import registered

assert fv.analyze(fv.fuse_linear(fv.linear_chain([np.eye(2)] * 2))).guaranteed("affine")
assert "no licence" in registered()["exits.*"] and registered()["reference.fuse_linear"].form == "graph"
for source, cause in (("a.late", "late is unavailable.*liblate.so"), ("exits.py.txt", "no licence")):
    open(source, "a").close()
    with pytest.raises(fv.UsageError, match=cause):
        fv.load(source)
with pytest.raises(fv.UsageError, match="liblate.so"):
    fv.fuse_linear(object())
"""


def test_the_others_work_and_its_own_features_give_the_cause(tmp_path):
    for name, text in (PACKAGE | {"script.py": SCRIPT}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    done = run_script("script.py", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0, done.stderr
