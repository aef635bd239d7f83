"""Stopping, killing and resuming runs."""

import os
import random
import signal
import sys
import time
from contextlib import suppress

import pytest
import torch
from support.networks import SWINIR
from support.runs import same, torchrun, write_photos

from supgan_data.folder_dataset import ImageFolderDataset
from supgan_model.bhftm_model import BHFTMModel

WORKERS = "datasets:train:num_worker_per_gpu=2"
KILLS = int(os.environ.get("SUPGAN_TEST_KILLS", "3"))


def logged(run, name):
    return [{key: value for key, value in line.items() if "time" not in key} for line in run.stats(name)]


@pytest.mark.parametrize(
    "overrides",
    [[], [WORKERS, "degradation=bsrgan"], [f"network_g={SWINIR}", "train:accumulate=2", "train:warmup_iter=6"]],
    ids=["plain", "workers", "random depth"],
)
def test_resume_is_exact(run, overrides):
    assert run("name=whole", *overrides) == 0
    assert run("train:total_iter=4", *overrides) == 0
    assert run(*overrides, resume=True) == 0
    assert run.ended_alike("tiny", "whole", 8) and "not exact" not in run.log
    assert logged(run, "tiny") == logged(run, "whole")


def test_drawn_seed_survives_a_resume_from_either_file(run):
    assert run("manual_seed=~", "train:total_iter=4") == 0
    saved = run.folder() / "options.yml"
    assert run("name=whole", "train:total_iter=12", file=saved) == 0
    assert run("manual_seed=~", resume=True) == 0
    assert run("train:total_iter=12", file=saved, resume=True) == 0
    assert run.ended_alike("tiny", "whole", 12)


def test_changed_options_take_effect_and_are_named(run):
    assert run("train:total_iter=4") == 0
    assert run("train:optim_g:lr=0", resume=True) == 0
    assert "not exact: train:optim_g:lr was 0.001 and is 0.0" in run.log
    assert same(run.network(tag=4)["params"], run.network(tag=8)["params"])


def test_checkpoint_of_another_recipe_is_refused(run, capsys):
    assert run("train:total_iter=4") == 0
    options = (run.folder() / "options.yml").read_text()
    assert run("network_g:num_feat=16", resume=True) == 1 and "does not fit" in capsys.readouterr().err
    assert run("train:gan_opt=~", resume=True) == 1 and "other networks" in capsys.readouterr().err
    assert run("train:total_iter=2", resume=True) == 1 and "already reached step 4" in capsys.readouterr().err
    assert run("gt_size=128") == 1 and "no usable picture" in capsys.readouterr().err
    assert (run.folder() / "options.yml").read_text() == options and run.state(4)


def test_another_runs_state_does_not_mix_into_this_one(run, capsys):
    assert run("train:total_iter=4") == 0 and run("name=other", "train:total_iter=1") == 0
    state = "path:resume_state=experiments/tiny/training_states/4.state"
    assert run("name=other", state) == 1 and "holds another run" in capsys.readouterr().err
    assert run("name=branch", state) == 0 and run.state(8, "branch")["optimizers"][0][0]["step"] == 8


def test_resume_with_larger_crops_and_another_validation_set(run):
    assert run("train:total_iter=4") == 0
    write_photos(run.root / "other", 3, (40, 32))
    assert run("gt_size=48", "datasets:val:name=other", "datasets:val:dataroot_gt=other", resume=True) == 0
    assert run.state(8)["ranks"][0]["pool"]["gt"].shape == (6, 3, 48, 48)
    assert [list(run.network(tag=tag)["best"]) for tag in ("best-step4", "best")] == [
        ["psnr on val"],
        ["psnr on other"],
    ]


def test_signal_does_not_wait_for_a_validation(run, monkeypatch):
    rare_saves = "logger:save_checkpoint_freq=1000"
    assert run("name=whole", rare_saves) == 0
    with monkeypatch.context() as patch:
        read = ImageFolderDataset.__getitem__
        patch.setattr(
            ImageFolderDataset, "__getitem__", lambda *args: os.kill(os.getpid(), signal.SIGTERM) or read(*args)
        )
        assert run(rare_saves) == 143 and "psnr" not in run.log and run.state(4)
    assert run(rare_saves, resume=True) == 0
    assert run.ended_alike("tiny", "whole", 8) and logged(run, "tiny") == logged(run, "whole")


def test_damaged_checkpoint_is_passed_over(run, capsys):
    assert run("name=whole") == 0 and run() == 0
    (run.folder() / "models/net_d_8.pth").write_bytes(b"PK")
    (run.folder() / "training_states/notes.state").touch()
    assert run(resume=True) == 0
    assert "net_d_8.pth" in run.log and run.ended_alike("tiny", "whole", 8)
    for step in (4, 8):
        (run.folder() / f"training_states/{step}.state").write_bytes(b"")
    assert run(resume=True) == 1 and "none of its checkpoints" in capsys.readouterr().err


def test_a_hole_inside_a_checkpoint_is_noticed_on_a_resume(run):
    assert run("train:total_iter=5") == 0
    whole, path = run.network(), run.folder() / "models/net_g_5.pth"
    content = bytearray(path.read_bytes())
    content[len(content) // 4 : len(content) // 4 + 4096] = bytes(4096)
    path.write_bytes(content)
    assert run("train:total_iter=5", resume=True) == 0
    assert same(run.network(), whole) and "net_g_5.pth: is damaged" in run.log


def test_going_back_keeps_the_later_checkpoints_apart(run):
    assert run() == 0
    later = run.network(tag=8)
    assert run("path:resume_state=experiments/tiny/training_states/4.state", "train:total_iter=6") == 0
    assert sorted(path.name for path in (run.folder() / "training_states").iterdir()) == ["4.state", "6.state"]
    assert same(torch.load(next(run.folder().glob("superseded_*/models/net_g_8.pth"))), later)
    assert torch.load(next(run.folder().glob("superseded_*/models/net_g_latest.pth")))["iter"] == 8
    assert run.network(tag="best")["iter"] <= 6


def test_new_run_keeps_the_old_folder_and_its_own_starting_weights(run, capsys):
    assert run("train:total_iter=1") == 0
    assert run("path:pretrain_network_g=experiments/tiny/models/net_g_1.pth") == 1
    assert "another name" in capsys.readouterr().err
    assert run("train:total_iter=2") == 0
    assert len(list(run.folder().parent.glob("tiny_archived_*/models/net_g_1.pth"))) == 1


def test_pruning_is_opt_in_and_keeps_the_best(run):
    assert run("name=all", "logger:save_checkpoint_freq=2") == 0
    assert len(list(run.folder("all").glob("training_states/*.state"))) == 4
    assert run("logger:save_checkpoint_freq=2", "logger:keep_checkpoints=2") == 0
    assert {path.stem for path in run.folder().glob("models/net_g*")} == {
        f"net_g_{tag}" for tag in (6, 8, "best", "latest")
    }


@pytest.mark.parametrize("what", ["loss", "weight"])
def test_nothing_is_saved_once_a_value_is_not_finite(run, what, monkeypatch, capsys):
    step = BHFTMModel.optimize_parameters

    def spoiled(model, current_iter):
        step(model, current_iter)
        if current_iter == (5 if what == "loss" else 8):
            model.net_g.stem.weight.data[0] = torch.nan

    monkeypatch.setattr(BHFTMModel, "optimize_parameters", spoiled)
    assert run("logger:keep_checkpoints=1") == 1
    assert f"A {what} is not finite" in capsys.readouterr().err
    assert {path.stem for path in run.folder().glob("models/net_g*")} == {"net_g_4", "net_g_best"}
    assert run.network(tag="best")["params"]["stem.weight"].isfinite().all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_full_disk_is_an_error_and_the_last_checkpoint_stays(run, capsys):
    import resource

    assert run("name=whole") == 0 and run("train:total_iter=4") == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        assert run("logger:keep_checkpoints=1", resume=True) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "net_g_8.pth: cannot write" in capsys.readouterr().err and not list(run.folder().rglob(".partial*"))
    assert run(resume=True) == 0 and run.ended_alike("tiny", "whole", 8)


def test_second_run_in_one_folder_is_refused(run, monkeypatch, capsys):
    monkeypatch.setattr("supgan.run.folder._LOCK_PATIENCE", 0)
    process = run.start("train:total_iter=100000")
    run.wait_for_step(process, 2)
    assert run() == 1 and "another process" in capsys.readouterr().err
    process.terminate()
    assert run.wait(process) == 143


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_to_the_whole_job_saves(run, number):
    long = [WORKERS, "logger:save_checkpoint_freq=100000"]
    process = run.start(*long, "train:total_iter=100000")
    run.wait_for_step(process, 2)
    os.killpg(process.pid, number)
    assert run.wait(process) == 128 + number and "Traceback" not in run.log, run.log
    (state,) = run.folder().glob("training_states/*.state")
    total = int(state.stem) + 5
    for process in [
        run.start(*long, f"train:total_iter={total}", f"name={name}", resume=True) for name in ("tiny", "whole")
    ]:
        assert run.wait(process) == 0, run.log
    assert run.ended_alike("tiny", "whole", total)


def test_torchrun_stops_and_resumes_exactly_and_on_other_counts(run):
    long = ["datasets:train:num_worker_per_gpu=1", "logger:save_checkpoint_freq=100000"]
    process = run.start(*long, "train:total_iter=100000", launcher=torchrun())
    run.wait_for_step(process, 2)
    process.terminate()
    run.wait(process)
    (state,) = run.folder().glob("training_states/*.state")
    total = int(state.stem) + 5
    for name in ("tiny", "whole"):
        process = run.start(*long, f"train:total_iter={total}", f"name={name}", launcher=torchrun(), resume=True)
        assert run.wait(process) == 0, run.log
    assert run.ended_alike("tiny", "whole", total)
    assert run(f"train:total_iter={total + 1}", resume=True) == 0
    assert "not exact: the number of processes was 2 and is 1" in run.log


def test_kills_at_random_moments_lose_nothing(run):
    """Every step saves and validates, so most kills land in one or the other. SUPGAN_TEST_KILLS sets how many."""
    total, chance = 12 * KILLS, random.Random(0)
    busy = [
        f"train:total_iter={total}",
        "val:val_freq=1",
        "logger={print_freq: 1, save_checkpoint_freq: 1, keep_checkpoints: 1, use_tb_logger: false}",
    ]
    busy += ["datasets:train:num_worker_per_gpu=1"]
    saved = 0
    for _ in range(KILLS):
        process = run.start(*busy, resume=True)
        run.wait_for_step(process, saved + 2)
        time.sleep(chance.uniform(0, 0.25))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        assert run.wait(process) == -signal.SIGKILL and "Passed over" not in run.log
        newest = max(int(path.stem) for path in run.folder().glob("training_states/[0-9]*.state"))
        assert newest > saved
        saved = newest
    for process in [run.start(*busy, f"name={name}", resume=True) for name in ("tiny", "whole")]:
        assert run.wait(process) == 0, run.log
    assert run.ended_alike("tiny", "whole", total) and logged(run, "tiny") == logged(run, "whole")
    assert not list(run.folder().rglob(".partial*"))
