"""pyiqa's metrics by name. Its licence keeps it out of the dependencies, so a stand-in has its interface."""

import json
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from supgan.cli import main
from supgan_model import metrics
from supgan_model.scoring.records import SetScores

CONFIGS = {
    "musiq": {"metric_mode": "NR"},
    "topiq_fr": {"metric_mode": "FR", "lower_better": True},
    "niqe": {"metric_mode": "NR", "lower_better": True},
    "sfid": {"metric_mode": "NR", "lower_better": True},
}


def create_metric(metric_name, as_loss=False, device=None, gain=1):
    """The mean of red, or of its difference from the reference's, as a (1, 1) tensor."""
    print("Loading pretrained model")
    torch.rand(1)

    def metric(target, ref=None):
        assert target.shape[:2] == (1, 3) and 0 <= target.min() <= target.max() <= 1
        assert (ref is not None) == (CONFIGS[metric_name]["metric_mode"] == "FR")
        return gain * (target if ref is None else target - ref)[:, 0].mean().view(1, 1)

    return metric


@pytest.fixture(autouse=True)
def pyiqa(monkeypatch):
    package = SimpleNamespace(create_metric=create_metric, __spec__=ModuleSpec("pyiqa", None))
    monkeypatch.setitem(sys.modules, "pyiqa", package)
    monkeypatch.setitem(sys.modules, "pyiqa.default_model_configs", SimpleNamespace(DEFAULT_CONFIGS=CONFIGS))


def test_score_takes_its_names_and_prints_only_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder, red in (("out", 153), ("gt", 51)):
        (tmp_path / folder).mkdir()
        cv2.imwrite(f"{folder}/a.png", np.pad(np.full((8, 8, 3), (0, 0, red), np.uint8), ((1, 1), (1, 1), (0, 0))))
    before = torch.get_rng_state()
    flags = ["--metrics", "MUSIQ,topiq_fr", "--crop-border", "1", "--json", "--save", "run", "--device", "cpu"]
    assert main(["score", "out", "--reference", "gt", *flags]) == 0
    assert json.loads(capsys.readouterr().out) == pytest.approx({"musiq": 0.6, "topiq_fr": 0.4})
    assert [one.lower_is_better for one in SetScores.read(tmp_path / "run/scores/out.json").metrics.values()] == [0, 1]
    assert torch.equal(torch.get_rng_state(), before)
    for name, message in (("topiq_fr", "--reference DIR"), ("sfid", "scores folders")):
        assert main(["score", "out", "--metrics", name]) == 1
        assert message in capsys.readouterr().err


def test_validation_passes_its_options_and_checks_them_first(run, capsys):
    blocks = "val:metrics={a: {type: musiq}, b: {type: calculate_musiq, gain: 3}}"
    assert run(blocks, "train:total_iter=4") == 0
    scores = next(line for line in run.stats() if "dataset" in line)
    assert scores["b"] == pytest.approx(3 * scores["a"], rel=1e-3)
    assert run(blocks.replace("gain", "gian"), "name=other") == 1
    assert "val:metrics:b: pyiqa cannot load musiq" in capsys.readouterr().err


def test_our_metric_keeps_a_shared_name():
    assert [metrics.find(name)[0] for name in ("niqe", "pyiqa_niqe")] == ["niqe", "pyiqa_niqe"]


def test_without_it_the_message_says_so(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "pyiqa", None)
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((8, 8), np.uint8))
    assert main(["score", str(tmp_path), "--metrics", "musiq"]) == 1
    assert "Where pyiqa is installed" in capsys.readouterr().err
