"""Runs of several processes, on loopback."""

import os
import re
import subprocess
import sys
import time

import pytest
import torch
from support.runs import CHECKOUT, free_port, same, torchrun

from supgan.run.peers import Peers, choose_backend, take_slurms_variables
from supgan_data.errors import UserError

# Keeps each rank's weights, which a run itself saves only from rank 0.
SPY = """
import os, sys, torch
from supgan.basicsr_cli import main
from supgan_model.bhftm_model import BHFTMModel
save = BHFTMModel.save
def spy(self, epoch, current_iter):
    torch.save([network.state_dict() for network in self.networks.values()], f"rank{os.environ['RANK']}.pth")
    save(self, epoch, current_iter)
BHFTMModel.save = spy
sys.exit(main(sys.argv[1:]))
"""
# As under NCCL: the sound rank sits in a collective, and destroying the group would wait for it.
FAILS = """
import os, sys, time, torch
from supgan.basicsr_cli import main
from supgan_model.bhftm_model import BHFTMModel
def step(self, current_iter):
    if os.environ["RANK"] == "0":
        time.sleep(1000)
    open("failed", "w").close()
    raise RuntimeError("the card fell off the bus")
BHFTMModel.optimize_parameters = step
torch.distributed.destroy_process_group = lambda: time.sleep(1000)
sys.exit(main(sys.argv[1:]))
"""


def two_nodes(port, **program):
    flags = ["--nnodes=2", "--nproc_per_node=1", f"--master_port={port}"]
    return [torchrun(*flags, f"--node_rank={node}", **program) for node in range(2)]


@pytest.mark.parametrize("nodes", [1, 2])
def test_two_ranks_see_different_data_and_end_with_equal_weights(run, nodes):
    flags = [f"--nnodes={nodes}", f"--nproc_per_node={2 // nodes}", f"--master_port={free_port()}"]
    launchers = [torchrun(*flags, f"--node_rank={node}", program=[sys.executable, "-c", SPY]) for node in range(nodes)]
    for process in [run.start(launcher=launcher) for launcher in launchers]:
        assert run.wait(process) == 0, run.log
    assert same(torch.load("rank0.pth"), torch.load("rank1.pth"))
    first, second = (state["pool"]["gt"] for state in run.state(8)["ranks"])
    assert not any(torch.equal(one, other) for one in first for other in second)
    assert [path.name for path in run.folder().parent.glob("tiny*")] == ["tiny"]


def test_slurm_launcher(run):
    job = {"SLURM_NTASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    launcher = [sys.executable, "-m", "supgan.basicsr_cli", "--launcher", "slurm"]
    for process in [run.start(launcher=launcher, env=job | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "01"]:
        assert run.wait(process) == 0, run.log
    assert len(run.state(8)["ranks"]) == 2


def test_failure_on_one_node_ends_both_with_its_cause(run):
    launchers = two_nodes(free_port(), program=[sys.executable, "-c", FAILS])
    for process in [run.start(launcher=launcher) for launcher in launchers]:
        assert run.wait(process) != 0 and "RuntimeError: the card fell off the bus" in run.log, run.log
    assert time.time() - (run.root / "failed").stat().st_mtime < 30


def test_nodes_with_other_options_or_pictures_do_not_start(run):
    (run.root / "few").mkdir()
    os.link("photos/dogs.png", "few/dogs.png")
    other = ["datasets:train:dataroot_gt=few", "train:optim_g:lr=0.5", "logger:save_checkpoint_freq=3"]
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    for process in [run.start(env=job | {"RANK": "0"}), run.start(*other, env=job | {"RANK": "1"})]:
        assert run.wait(process) == 1 and "Traceback" not in run.log and "dataroot_gt" not in run.log, run.log
        assert "train:optim_g:lr is 0.5 in process 1, and 0.001 in process 0." in run.log
        assert "logger:save_checkpoint_freq is 3" in run.log and "pictures in datasets:train is 1" in run.log
    assert not run.folder().exists()


def test_gloo_stands_in_for_a_missing_nccl(monkeypatch):
    for available, expected in ((True, "nccl"), (False, "gloo")):
        monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda available=available: available)
        assert choose_backend(True, None) == choose_backend(True, "nccl") == expected
        assert choose_backend(False, "nccl") == choose_backend(True, "gloo") == "gloo"


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    peers = Peers()
    peers.store = torch.distributed.HashStore()
    with pytest.raises(UserError, match="4 processes need 4 GPUs"):
        peers.start_group(2, None)


def test_two_slurm_jobs_get_different_ports(monkeypatch):
    ports = []
    for job in ("81234", "81235"):
        slurm = {
            "SLURM_JOB_ID": job,
            "SLURM_PROCID": "1",
            "SLURM_NTASKS": "2",
            "SLURM_LOCALID": "1",
            "MASTER_ADDR": "a",
        }
        monkeypatch.setattr(os, "environ", slurm)
        take_slurms_variables(lambda: None)
        ports.append(slurm["MASTER_PORT"])
    assert ports == ["21234", "21235"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize(("status", "requeued"), [(143, True), (0, False), (1, False)])
def test_documented_slurm_script_requeues_only_a_run_that_was_stopped(status, requeued):
    script = re.search(r"#!/bin/bash\n.*?(?=```)", (CHECKOUT / "docs/training.md").read_text("utf-8"), re.DOTALL)[0]
    slurm = f'srun() {{ echo srun "$@"; return {status}; }}; scontrol() {{ echo scontrol "$@"; }}\n'
    job = os.environ | {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
    done = subprocess.run(["bash", "-c", slurm + script], env=job, capture_output=True, text=True)
    assert ("scontrol requeue 7" in done.stdout) == requeued and (requeued or done.returncode == status)
    assert all(flag in done.stdout for flag in ("--cpus-per-task=8", "--wait=", "--auto_resume"))
