"""Memory for the CPU kernels' maps. For a light network, faulting in new pages can take half as long as convolving."""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 16  # floats
_SLACK = 1.75  # how much larger than asked for a used block may be
_recycler: ContextVar["Recycler | None"] = ContextVar("recycler", default=None)


def empty(*shape: int) -> Tensor:
    """From NumPy, which asks Linux for huge pages."""
    count, recycler = math.prod(shape) + CACHE_LINE, _recycler.get()
    memory = torch.from_numpy(np.empty(count, np.float32) if recycler is None else recycler.lend(count))
    start = -(memory.data_ptr() // memory.itemsize) % CACHE_LINE
    return memory[start : start + math.prod(shape)].view(shape)


def empty_map(size: Sequence[int], channels: int) -> Tensor:
    """Each pixel starts on a cache line, so that parts of it are quick to write."""
    return empty(*size, channels + -channels % CACHE_LINE)[..., :channels]


def keep_small_blocks() -> None:
    """Once glibc has freed one block of 31 MB, it keeps up to twice that for PyTorch's next tensors."""
    np.empty(31 << 20, np.uint8)


class Recycler:
    """Keeps the blocks that one tile has finished with for the next, until a tile of quite another size comes."""

    def __init__(self) -> None:
        self._spare: dict[int, np.ndarray] = {}
        self._pixels, self._largest = 0, math.inf

    @contextmanager
    def for_tile(self, pixels: int, largest: float = math.inf) -> Iterator[None]:
        """Blocks of more than `largest` bytes are not kept."""
        if not pixels <= self._pixels <= _SLACK * pixels:
            self._spare.clear()
            self._spare, self._pixels = {}, pixels
        self._largest, token = largest, _recycler.set(self)
        try:
            yield
        finally:
            _recycler.reset(token)

    def lend(self, count: int) -> np.ndarray:
        spare = self._spare
        fitting = [(len(block), key) for key, block in spare.copy().items() if count <= len(block) <= _SLACK * count]
        block = spare.pop(min(fitting)[1], None) if fitting else None
        if block is None:
            block = np.empty(count, np.float32)
        loan = block[:]
        if block.nbytes <= self._largest:
            weakref.finalize(loan, spare.__setitem__, id(block), block)
        return loan
