"""What release 0.1.0 stored still opens.

`released/` was written by that release: an LMDB from `supgan prepare`, a run stopped at step 4, the scores of its test
(with the working folder renamed to /project), and the generator that the same release reached at step 8.
"""

import shutil
from pathlib import Path

import pytest
import torch
from support.runs import same
from support.steps import distance

from supgan import cli
from supgan_data.pictures.rgb import read_rgb


@pytest.fixture(autouse=True)
def released(run):
    shutil.rmtree("val")
    shutil.copytree(Path(__file__).with_name("released"), run.root, dirs_exist_ok=True)


def flat(weights):
    return torch.cat([value.flatten() for value in weights.values()])


def test_it_resumes_as_that_release_would_have(run):
    start, stats = run.network("released", 4), run.stats("released")
    assert run("train:total_iter=8", file=run.folder("released") / "options.yml", resume=True) == 0
    assert "not exact" not in run.log and "Passed over" not in run.log and run.stats("released")[:4] == stats[:4]
    expected, ours = torch.load("expected_net_g_8.pth"), run.network("released", 8)
    for key in ("params", "params_ema"):  # another processor rounds differently, so not bit for bit
        assert distance(flat(ours[key]) - flat(start[key]), flat(expected[key]) - flat(start[key])) < 0.005
    assert same(run.network("released", "best")["params"], ours["params"])


def test_it_upscales_and_reports(run):
    model = "experiments/released/models/net_g_best.pth"
    assert cli.main(["upscale", "val/dogs.png", "-o", "large.png", "--model", model]) == 0
    assert read_rgb("large.png").shape == (128, 160, 3)
    scores = Path("results/released/scores/val.json")
    scores.write_text(scores.read_text().replace("/project", run.root.as_posix()))
    assert cli.main(["report", "released", "-o", "report"]) == 0
    assert "15.52" in Path("report/report.html").read_text("utf-8")
