"""The other processes of a run: finding them, comparing notes before the start, and ending together.

All of it goes through PyTorch's key-value store and not the process group, where a rank that has failed would leave
the others waiting for the time-out.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from types import TracebackType
from typing import NoReturn

import torch
from basicsr.utils import get_root_logger
from torch import distributed

from supgan.process import explain
from supgan_data.errors import UserError
from supgan_model.options.files import Values
from supgan_model.training.exactness import differences

_PATIENCE = timedelta(hours=1)  # the others wait while one rank lists a slow disk, saves or validates
_POLL_SECONDS = 1
_SECONDS_TO_BE_HEARD = 5


def take_slurms_variables(port: Callable[[], int | None]) -> None:
    """Set those that torchrun would. Two jobs can share a machine, so the default port follows from the job."""
    environment = os.environ
    if "SLURM_PROCID" not in environment:
        raise UserError("--launcher slurm: start the command with srun.")
    for ours, slurms in (("RANK", "PROCID"), ("WORLD_SIZE", "NTASKS"), ("LOCAL_RANK", "LOCALID")):
        environment[ours] = environment[f"SLURM_{slurms}"]
    if "MASTER_ADDR" not in environment:
        nodes = environment.get("SLURM_STEP_NODELIST") or environment["SLURM_NODELIST"]
        environment["MASTER_ADDR"] = subprocess.check_output(
            ["scontrol", "show", "hostname", nodes], text=True
        ).split()[0]
    if "MASTER_PORT" not in environment:
        environment["MASTER_PORT"] = str(port() or 20000 + int(environment.get("SLURM_JOB_ID", 0)) % 10000)


def among_peers() -> bool:
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ)


def choose_backend(on_gpu: bool, wanted: str | None) -> str:
    """PyTorch has no NCCL on Windows."""
    return "nccl" if on_gpu and wanted != "gloo" and distributed.is_nccl_available() else "gloo"


class Peers:
    """Inside this block, an error in one process ends all of them with its cause. Alone, it does nothing."""

    def __init__(self) -> None:
        self.store: distributed.Store | None = None
        self.rank, self.count = 0, 1
        self._leaving = threading.Event()

    def __enter__(self) -> "Peers":
        if not among_peers():
            return self
        store, self.rank, self.count = next(distributed.rendezvous("env://", timeout=_PATIENCE))
        # torchrun's store can outlive a launch, so each has keys of its own.
        launch, place = divmod(store.add("supgan/arrivals", 1) - 1, self.count)
        self.store = distributed.PrefixStore(f"supgan/{launch}", store)
        if place == self.count - 1:
            self.store.set("all here", "yes")
        self.store.wait(["all here"], _PATIENCE)
        threading.Thread(target=self._listen, args=[self.store.clone()], daemon=True).start()
        return self

    def require_same(self, facts: Values, ignored: Iterable[str]) -> None:
        """Refuse to run with other `facts` than rank 0's, but for the keys that match an `ignored` pattern."""
        if self.store is None:
            return
        text = json.dumps(facts, default=str)
        if self.rank == 0:
            self.store.set("facts", text)
        first = json.loads(self.store.get("facts"))
        if found := list(differences(first, json.loads(text), ignored)):
            lines = [
                f"{key} is {ours} in process {self.rank}, and {theirs} in process 0." for key, theirs, ours in found
            ]
            raise UserError("\n  ".join(["Every process needs the same options and pictures.", *lines]))

    def start_group(self, gpus: int, wanted: str | None) -> None:
        if self.store is None:
            return
        backend, device = choose_backend(gpus > 0, wanted), None
        if gpus:
            if backend == "nccl" and (processes := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > gpus:
                raise UserError(f"{processes} processes need {processes} GPUs, and this machine has {gpus}.")
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % gpus)
            torch.cuda.set_device(device)
        distributed.init_process_group(
            backend,
            store=self.store,
            rank=self.rank,
            world_size=self.count,
            timeout=_PATIENCE,
            device_id=device if backend == "nccl" else None,
        )

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self.store is None:
            return
        if error is not None:
            self._fail(self.store, error)
        distributed.barrier()
        self._leaving.set()
        distributed.destroy_process_group()

    def _fail(self, store: distributed.Store, error: BaseException) -> NoReturn:
        """The group is left as it is: under NCCL, destroying it waits for ranks that are waiting for this one."""
        self._leaving.set()
        cause = explain(error)
        print(cause, file=sys.stderr, flush=True)
        with suppress(distributed.DistError):
            message = f"Process {self.rank} failed, so all stop. {cause}"
            store.compare_set("failure", "", message.encode(errors="backslashreplace").decode())
            heard, deadline = store.add("heard", 1), time.monotonic() + _SECONDS_TO_BE_HEARD
            while heard < self.count and time.monotonic() < deadline:  # the store may end with this process
                time.sleep(0.05)
                heard = store.add("heard", 0)
        _exit_now(130 if isinstance(error, KeyboardInterrupt) else 1)

    def _listen(self, store: distributed.Store) -> None:
        """In a thread, since the main one may be blocked in a collective."""
        try:
            while not store.check(["failure"]):
                if self._leaving.wait(_POLL_SECONDS):
                    return
            if self._leaving.is_set():
                return
            get_root_logger().error(store.get("failure").decode())
            store.add("heard", 1)
        except distributed.DistError:
            if self._leaving.wait(_SECONDS_TO_BE_HEARD):  # rank 0 has only finished first
                return
            get_root_logger().error("The machine of process 0 no longer answers, so this one stops.")
        _exit_now(1)


def _exit_now(status: int) -> NoReturn:
    sys.stdout.flush()
    os._exit(status)
