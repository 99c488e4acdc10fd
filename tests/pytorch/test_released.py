"""What the released versions stored of a PyTorch pass still opens."""

import shutil

from helpers import ROOT


def test_a_released_run_replays_and_is_reported(cli, tmp_path):
    shutil.copytree(ROOT / "tests/released/format-1", tmp_path, dirs_exist_ok=True)
    assert (
        cli("replay", "run-torch", "--target", "passes.py:drop_alpha", "--json").json["verdict"] == "refuted"
    )
    assert cli("report", "run-torch", "--out", "merged").code == 0
    assert "0 accepted" in cli("accept", "merged", "--baseline", "baseline-bugs.toml").out
    assert cli("check", *(tmp_path / "run-torch/findings").iterdir()).code == 1
