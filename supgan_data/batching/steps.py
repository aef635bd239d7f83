"""One batch for each training step, whatever the dataset's size, and the same batch after a resume."""

import multiprocessing
import signal
from collections.abc import Generator, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, default_convert

from supgan_data.errors import UserError
from supgan_data.storage.threads import usable_cores

from .seeding import ORDER, SAMPLES, derive_seed, seed_host

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SMALL_BYTES = 2**17


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([ORDER, seed, epoch]).permutation(length)


class StepBatches(Dataset[Any]):
    """Maps a step, counted from 1, to this rank's batch. The ranks share out one shuffled pass after another."""

    def __init__(self, dataset: Any, batch_size: int, seed: int, rank: int = 0, world_size: int = 1) -> None:
        self.dataset, self.batch_size, self.seed = dataset, batch_size, seed
        self.rank, self.world_size = rank, world_size

    def epoch(self, step: int) -> int:
        return (step - 1) * self.world_size * self.batch_size // len(self.dataset)

    def __getitem__(self, step: int) -> Any:
        seed_host(derive_seed(SAMPLES, self.seed, self.rank, step))
        first = ((step - 1) * self.world_size + self.rank) * self.batch_size
        length = len(self.dataset)
        places = (divmod(position, length) for position in range(first, first + self.batch_size))
        try:
            samples = [self.dataset[int(_order(self.seed, epoch, length)[place])] for epoch, place in places]
        except UserError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback
        return getattr(self.dataset, "collate", default_collate)(samples)


def _start_worker(modules: Sequence[str], _: int) -> None:
    cv2.setNumThreads(0)
    # Terminals and schedulers signal every process of a job. The trainer needs its workers until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for module in modules:
        import_module(module)


def _start_method() -> str:
    """Not Python 3.14's fork server: a signal to the whole job kills it, and the workers leave with their parent."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return "fork" if method == "forkserver" else method


def _small_tensors_as_arrays(batch: Any) -> Any:
    """Arrays travel inside the batch's message. For each tensor, the trainer has to call the busy worker back."""
    if not isinstance(batch, dict):
        return batch
    return {key: v.numpy() if isinstance(v, Tensor) and v.nbytes < _SMALL_BYTES else v for key, v in batch.items()}


def stream(
    batches: StepBatches, steps: range, workers: int, pin_memory: bool, modules: Sequence[str] = ()
) -> Generator[Any, None, None]:
    """The batches of `steps`, read ahead by workers that have imported `modules`. Close the generator to end them."""
    workers = min(workers, usable_cores())
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        collate_fn=_small_tensors_as_arrays,
        num_workers=workers,
        multiprocessing_context=_start_method() if workers else None,
        pin_memory=pin_memory,
        worker_init_fn=partial(_start_worker, modules),
    )
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield default_convert(batch)
