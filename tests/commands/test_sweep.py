"""`supgan sweep`."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from basicsr.utils import get_root_logger
from support.networks import nearest_network, random_network, saved
from support.runs import OPTIONS, same, write_photos

from supgan import basicsr_cli
from supgan.cli import main
from supgan.sweep.plan import make_plan
from supgan_model.networks.build import build_network

TEST = """\
name: test
model_type: BHFTMModel
scale: 4
num_gpu: 0
datasets:
  test: {name: Val, type: ImageFolderDataset, dataroot_gt: val}
val:
  metrics:
    psnr: {type: calculate_psnr}
"""
SHORT = ["--force_yml", "train:total_iter=2", "datasets:val=~"]


@pytest.fixture
def started(run, monkeypatch):
    """Each `basicsr` command runs in this process, and is noted as (command, run's name, GPU)."""
    Path("a.yml").write_text("base: tiny.yml\nname: a\n")
    Path("b.yml").write_text("base: tiny.yml\nname: b\nfour_patch: true\n")
    Path("test.yml").write_text(TEST)
    commands = []

    def in_process(command, stdout, env, **_):
        name = next(word for word in command if word.startswith("name="))[6:-1]
        commands.append((command[3], name, env.get("CUDA_VISIBLE_DEVICES")))
        try:
            status = basicsr_cli.main(command[3:])
        finally:
            get_root_logger().handlers = []
        return SimpleNamespace(poll=lambda: status)

    monkeypatch.setattr("supgan.sweep.processes.Popen", in_process)
    monkeypatch.setattr("supgan.sweep.processes._POLL_SECONDS", 0)
    return commands


def sweep(*flags, files=("a.yml", "b.yml"), seeds=2):
    return main(["sweep", *files, "--seeds", str(seeds), "--test", "test.yml", "-o", "out", *SHORT, *flags])


def rows():
    with open("out/report.csv", newline="") as file:
        return {row["run"]: row for row in csv.DictReader(file) if row["metric"] == "psnr"}


def test_each_arm_gets_each_seed_and_a_column(run, started, monkeypatch):
    monkeypatch.setattr("supgan.sweep.processes.torch", SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 2)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert sweep("--baseline", "./b.yml") == 0
    places = [("a_seed0", "5"), ("b_seed0", "7"), ("a_seed1", "5"), ("b_seed1", "7")]
    for command in ("train", "test"):
        assert [tuple(rest) for one, *rest in started if one == command] == places
    assert [(row["seeds"], row["baseline"]) for row in rows().values()] == [("2", "b"), ("2", "")]
    assert run(*SHORT[1:], "manual_seed=1", "name=by_hand", file="b.yml") == 0
    assert same(run.network("b_seed1")["params"], run.network("by_hand")["params"])
    assert not same(run.network("b_seed0")["params"], run.network("by_hand")["params"])


def test_it_does_again_only_what_has_changed(started, capsys):
    def commands(*flags, seeds=1):
        started.clear()
        assert sweep(*flags, files=["a.yml"], seeds=seeds) == 0
        return [command[:2] for command in started]

    assert commands() == [("train", "a_seed0"), ("test", "a_seed0")]
    assert commands() == []
    assert commands("--force_test_yml", "val:metrics:psnr:crop_border=2") == [("test", "a_seed0")]
    assert commands("train:total_iter=3") == [("train", "a_seed0"), ("test", "a_seed0")]
    write_photos(Path("val"), 3, (40, 32))
    assert commands("train:total_iter=3") == [("test", "a_seed0")]
    assert rows()["a"]["pictures"] == "3"
    capsys.readouterr()
    assert sweep("train:optim_g:lr=0.5") == 1
    refusal = capsys.readouterr().err
    assert "train:optim_g:lr was 0.001 and is 0.5" in refusal and "has reached step 3" in refusal


def test_a_file_that_trains_nothing_is_tested_once_on_the_sweeps_sets(started, tmp_path, capsys):
    weights = saved(nearest_network(), tmp_path)
    Path("c.yml").write_text(f"base: {OPTIONS}/test_supgan_x4.yml\nname: c\npath: {{pretrain_network_g: net.pth}}\n")
    files = [str(OPTIONS / "test_bicubic_x4.yml"), "c.yml"]
    assert sweep(files=files) == sweep(files=files) == 0
    assert [command[:2] for command in started] == [("test", "test_bicubic_x4"), ("test", "c")]
    assert (rows()["c"]["set"], rows()["c"]["baseline"]) == ("Val", "test_bicubic_x4")
    assert float(rows()["c"]["difference"]) < 0
    saved(random_network("compact"), tmp_path)
    assert sweep(files=files) == 0
    assert [command[:2] for command in started[2:]] == [("test", "c")]
    weights.unlink()
    assert sweep(files=files) == 1
    assert "c.yml: path:pretrain_network_g: no such file" in capsys.readouterr().err


def test_other_weights_or_pictures_under_the_same_names_are_noticed(started, capsys):
    def start():
        network = build_network({"type": "MFEBGenerator", "num_feat": 8, "num_block": 1, "num_grow_ch": 4})
        torch.save({"params": network.state_dict()}, "start.pth")

    start()
    flags = ["path:pretrain_network_g=start.pth"]
    assert sweep(*flags, files=["a.yml"], seeds=1) == 0
    averaged = rows()["a"]["value"]
    assert sweep(*flags, "--force_test_yml", "path:param_key_g=params", files=["a.yml"], seeds=1) == 0
    assert rows()["a"]["value"] != averaged
    start()
    write_photos(Path("photos"), size=(80, 64))
    assert sweep(*flags, files=["a.yml"], seeds=1) == 1
    assert "pretrain_network_g holds other weights; the training pictures have changed" in capsys.readouterr().err


def test_a_failed_run_is_named_and_the_rest_go_on(started, capsys):
    Path("experiments/a_seed0/training_states").mkdir(parents=True)
    Path("experiments/a_seed0/training_states/1.state").write_text("damaged")
    assert sweep(seeds=1) == 1
    assert "Failed, and left out: a_seed0." in capsys.readouterr().err
    assert list(rows()) == ["b"]


@pytest.mark.parametrize(
    ("line", "flags", "messages"),
    [
        ("name: b\nfour_pacth: true", ["--force_test_yml", "val:metrics:psnr:type=snr"], ["four_pacth", "metric snr"]),
        ("name: A", [], ["also named A"]),
        ("name: b\nscale: 2", [], ["scale is 2, but 4 in test.yml"]),
        ("name: b\nmodel_type: SRModel", [], ["needs model_type: BHFTMModel"]),
        ("name: b", ["manual_seed=4"], ["its own manual_seed"]),
        ("name: b", ["--force_test_yml", "path:pretrain_network_g=x.pth"], ["its own path:pretrain_network_g"]),
        ("name: b", ["--baseline", "c"], ["--baseline c"]),
        ("name: b", ["--force_test_yml", "val=~"], ["no val:metrics"]),
        ("name: b", ["-o", "a.yml"], ["is a file"]),
    ],
)
def test_every_file_is_checked_before_the_first_run(started, capsys, line, flags, messages):
    Path("b.yml").write_text(f"base: tiny.yml\n{line}\n")
    assert sweep(*flags) == 1
    refusal = capsys.readouterr().err
    assert all(message in refusal for message in messages), refusal
    assert started == []


def test_the_small_ablation_passes_its_checks(run, random_vgg):
    write_photos(Path("datasets/photos"), 2, (260, 260))
    write_photos(Path("datasets/BSDS100"), 1)
    metrics = [f"val:metrics:{name}:weights={random_vgg}" for name in ("lpips", "dists")]

    def plan(arms, *overrides):
        files = [str(OPTIONS / f"ablation/small/{arm}.yml") for arm in arms.split()]
        return make_plan(files, 3, str(OPTIONS / "test_ablation_x4.yml"), overrides, metrics, [])

    first = plan("l1 l1_plain_stem l1_four_patch")
    sizes = []
    for trial in first.trials[:2]:
        state = build_network(trial.arm.options.network_g).state_dict()
        sizes.append(sum(weight.numel() for weight in state.values()))
        (trial.experiment / "models").mkdir(parents=True)
        torch.save({"params": state}, trial.experiment / "models/net_g_latest.pth")
    assert sizes[0] == pytest.approx(sizes[1], rel=0.01)
    second = plan("origin bhftm four_patch sup mean_weight plain_stem", f"train:perceptual_opt:weights={random_vgg}")
    switches = [(bool(arm.options.train.bhftm_opt), arm.options.four_patch) for arm in second.arms]
    assert switches == [(0, 0), (1, 0), (0, 1), (1, 1), (0, 0), (0, 0)]


@pytest.mark.skipif(os.name != "posix", reason="Windows ends a process without a signal that it can catch")
def test_a_signal_makes_the_run_save_and_a_plugin_reaches_it(run, started):
    Path("mine.py").write_text(
        "import torch\nfrom basicsr.utils.registry import LOSS_REGISTRY\n\n"
        "@LOSS_REGISTRY.register()\nclass Mine(torch.nn.Module):\n"
        "    def forward(self, output, target):\n        return (output - target).abs().mean()\n"
    )
    flags = ["--plugin", "mine.py", "--force_yml", "train:total_iter=99999", "train:mine_opt:type=Mine"]
    flags += ["logger:save_checkpoint_freq=99999"]
    process = subprocess.Popen([sys.executable, "-m", "supgan", "sweep", "a.yml", "--test", "test.yml", *flags])
    try:
        deadline, stats = time.monotonic() + 200, run.folder("a_seed0") / "stats.jsonl"
        while not (stats.exists() and "l_g_mine" in stats.read_text()):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(100) == 128 + signal.SIGTERM
    assert len(list(run.folder("a_seed0").glob("training_states/*.state"))) == 1
    assert not run.folder("a_seed1").exists()


def test_settings_without_effect_are_named_before_the_first_run(run, started, capsys):
    assert sweep("train:gam_opt=~", files=["a.yml"], seeds=1) == 0
    before = capsys.readouterr().err.partition("runs are done already")[0]
    assert "a: Not used, since there is no such block to keep or turn off: train:gam_opt." in before
