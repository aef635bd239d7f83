from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """A block in which operations on the device of `x` keep their inputs' precision."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def in_float32(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Keep the layer that makes pixels out of autocast: bfloat16 has too few digits for 256 levels."""
    with without_autocast(x):
        return conv(x.to(conv.weight.dtype))
