from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """A block in which operations on the device of `x` keep their inputs' precision."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)
