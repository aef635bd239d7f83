"""Joining the other processes of a run, and agreeing with them. With one process, all of it is trivial."""

import os
import subprocess
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from supgan_data.errors import UserError

T = TypeVar("T")


def join(launcher: str, use_gpu: bool, backend: str | None, port: int) -> None:
    """Start the process group under torchrun, whatever `--launcher` says, or under Slurm if it says so."""
    environment = os.environ
    if launcher == "slurm":
        if "SLURM_PROCID" not in environment:
            raise UserError("--launcher slurm: start the command with srun.")
        for ours, slurms in (("RANK", "PROCID"), ("WORLD_SIZE", "NTASKS"), ("LOCAL_RANK", "LOCALID")):
            environment[ours] = environment[f"SLURM_{slurms}"]
        if "MASTER_ADDR" not in environment:
            hosts = subprocess.check_output(["scontrol", "show", "hostname", environment["SLURM_NODELIST"]], text=True)
            environment["MASTER_ADDR"] = hosts.split()[0]
        environment.setdefault("MASTER_PORT", str(port))
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(environment):
        if launcher == "pytorch":
            raise UserError("--launcher pytorch: start the command with torchrun.")
        return
    backend, device = (backend or "nccl") if use_gpu else "gloo", None
    if use_gpu:
        gpus, processes = torch.cuda.device_count(), int(environment.get("LOCAL_WORLD_SIZE", 1))
        if backend == "nccl" and processes > gpus:
            raise UserError(f"{processes} processes need {processes} GPUs, and this machine has {gpus}.")
        device = torch.device("cuda", int(environment.get("LOCAL_RANK", 0)) % gpus)
        torch.cuda.set_device(device)
    # The others wait while one rank lists a slow disk, saves or validates.
    distributed.init_process_group(backend, timeout=timedelta(hours=1), device_id=device if backend == "nccl" else None)


def leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def on_first(job: Callable[[], T]) -> T:
    """Run `job` on rank 0 alone. Every rank gets its result, or fails with it, so that none is left waiting."""
    if not distributed.is_initialized():
        return job()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome[0] = job()
        except (UserError, OSError) as error:
            outcome[0] = UserError(str(error))
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def gather(value: T) -> list[T]:
    """Every rank's value on rank 0, and an empty list on the others."""
    if not distributed.is_initialized():
        return [value]
    values: list[Any] | None = [None] * world_size() if rank() == 0 else None
    distributed.gather_object(value, values)
    return values or []


def mean(values: Tensor) -> Tensor:
    if not distributed.is_initialized():
        return values
    values = values / world_size()
    distributed.all_reduce(values)
    return values


def copy_from_first(network: torch.nn.Module) -> None:
    if distributed.is_initialized():
        for tensor in network.state_dict().values():
            shared = tensor.contiguous()
            distributed.broadcast(shared, 0)
            tensor.copy_(shared)
