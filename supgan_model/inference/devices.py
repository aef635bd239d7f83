"""Choosing a device, and its settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from supgan_data.errors import UserError


def best_device(name: str | torch.device | None = None) -> torch.device:
    """The device of that name, or else CUDA, Apple's MPS or the CPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"device {name}: this machine has no such device. Try cpu.") from error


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


def computes_in_bfloat16(device: torch.device) -> bool:
    """Whether its hardware does. Elsewhere bfloat16 is emulated, and far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
