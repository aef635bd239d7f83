"""Sharing one `supgan upscale` out among the processes that torchrun starts."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from torch import distributed

from supgan_model.hardware import usable_gpus

from .plan import Job

_PATIENCE = timedelta(days=365)  # one process may have a whole film to do after the others have finished


@dataclass(frozen=True)
class Share:
    """This process's part of the run; by default all of it."""

    rank: int = 0
    processes: int = 1
    local_rank: int = 0

    def device(self, chosen: str | None) -> str | None:
        """Its own GPU, unless the user named one device for all."""
        if self.processes > 1 and chosen in (None, "auto", "cuda") and (gpus := usable_gpus()):
            return f"cuda:{self.local_rank % gpus}"
        return chosen

    def jobs(self, jobs: Sequence[Job]) -> list[Job]:
        """The files are dealt out from the largest down, each to the process that has the fewest bytes so far."""
        if self.processes == 1:
            return list(jobs)
        loads, own = [0] * self.processes, set()
        for size, index in sorted(((_size(job), index) for index, job in enumerate(jobs)), reverse=True):
            lightest = loads.index(min(loads))
            loads[lightest] += size
            if lightest == self.rank:
                own.add(index)
        return [jobs[index] for index in sorted(own)]

    def wait_for_all(self) -> None:
        if self.processes > 1:
            distributed.barrier()

    def total(self, tally: Counter[str]) -> Counter[str]:
        """The sum over all processes. It waits for them, since torchrun stops the rest when one ends with an error."""
        tallies = [tally] * self.processes
        if self.processes > 1:
            distributed.all_gather_object(tallies, tally)
        return sum(tallies, Counter())


def _size(job: Job) -> int:
    with suppress(OSError):
        return max(1, job.source.stat().st_size)
    return 1


@contextmanager
def own_share() -> Iterator[Share]:
    """A process that has a group already is a training script's, which wants the whole job done."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched() or distributed.is_initialized():
        yield Share()
        return
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield Share(distributed.get_rank(), distributed.get_world_size(), int(os.environ["LOCAL_RANK"]))
    finally:
        distributed.destroy_process_group()
