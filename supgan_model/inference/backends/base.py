"""What a back end is, and what it is told."""

from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from supgan_model.hardware import computes_in_bfloat16
from supgan_model.networks.generator import LoadedGenerator

Precision = Literal["auto", "float32", "float16"]
LEAST_PSNR_IN_BFLOAT16 = 55.0  # the worst part of a photo can lose 5 dB more than the trial picture


@dataclass(frozen=True)
class Work:
    """An engine's settings, and how much it has to do as far as it knows."""

    generator: LoadedGenerator
    """In float32 on the CPU. A back end changes only a copy."""
    device: torch.device
    dtype: torch.dtype
    precision: Precision
    """As the user gave it. Only "auto" lets a back end round more coarsely than `dtype`."""
    pixels: float = 0
    """Of the tiles so far, or of the picture in hand if that has more."""
    seconds: float = 0
    """For those, at the pace so far."""

    @property
    def may_use_bfloat16(self) -> bool:
        return self.precision == "auto" and computes_in_bfloat16(self.device)


class Backend(Protocol):
    least_psnr: float
    """How closely, in decibels, it must agree with the back end that it would replace."""
    race_seconds: float
    """About how long a tile should take to show which of the two is faster. 0 if this one always is."""
    warm_ups: int
    """How many tiles of one size it runs before it is at full speed."""
    bytes_per_pixel: float | None
    """The memory that a tile needs, or None for as much as the plain network."""

    def __init__(self, work: Work) -> None: ...

    @classmethod
    def is_due(cls, work: Work, current: "Backend") -> bool:
        """Whether it suits this network and device, and there is enough work to repay making and trying it."""

    def __call__(self, tile: Tensor) -> Tensor:
        """(1, C, H, W) float32 from any device, which is left as it is, to a new float32 tensor on its own device."""
