"""Choosing a device, and its settings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from supgan_data.errors import UserError
from supgan_model.hardware import usable_gpus, why_no_gpu


def best_device(name: str | torch.device | None = None) -> torch.device:
    """The device of that name, or else CUDA, Apple's MPS or the CPU."""
    if name in (None, "auto"):
        name = "cuda" if usable_gpus() else "mps" if torch.backends.mps.is_available() else "cpu"
        if name == "cpu" and (reason := why_no_gpu()):
            _announce(f"{reason} Running on the CPU.")
    elif str(name).startswith("cuda") and (reason := why_no_gpu()):
        raise UserError(f"device {name}: {reason}")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"device {name}: this machine has no such device. Try cpu.") from error


@cache
def _announce(message: str) -> None:
    print(message, file=sys.stderr)


def is_out_of_memory(error: Exception) -> bool:
    signs: tuple[str, ...] = ("out of memory", "allocate memory", "not enough memory", "bad_alloc", "alloc_failed")
    signs += ("unable to find an engine", "int_max")  # cuDNN with no room to work in; a kernel's size limit
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(s in str(error).lower() for s in signs)


@contextmanager
def arithmetic(*, tf32: bool = True) -> Iterator[None]:
    """No cuDNN tuning, which would start again at each new size of picture. TF32 never applies to matrices."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32
    cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = False, tf32, False
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = before
