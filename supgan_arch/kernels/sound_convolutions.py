"""Keeps training on a CPU away from a fault of oneDNN's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Call(NamedTuple):
    """The arguments of `F.conv2d`."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1


def is_all(setting: Any, value: int) -> bool:
    return setting in (value, (value, value), [value, value])


class SoundConvolutions(TorchFunctionMode):
    """A context in which dilated, grouped convolutions stay in float32.

    In bfloat16 and channels-last, the gradient of their weights is wrong by a fifth, or NaN.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        return self.convolve(Call(*args, **kwargs)) if func is torch.conv2d else func(*args, **kwargs)

    def convolve(self, call: Call) -> Tensor:
        if call.groups == 1 or is_all(call.dilation, 1) or not torch.is_autocast_enabled("cpu"):
            return torch.conv2d(*call)
        with torch.autocast("cpu", enabled=False):
            bias = None if call.bias is None else call.bias.float()
            return torch.conv2d(call.input.float(), call.weight.float(), bias, *call[3:])
