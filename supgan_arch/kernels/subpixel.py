"""Pixel shuffles of maps, which on a CPU are several times faster than PyTorch's."""

from typing import Any

from torch import Tensor

from .winograd import Conv


def cells(pixels: Tensor, factor: int) -> Tensor:
    """A map as (H / factor, W / factor, factor, factor, C)."""
    return pixels.unflatten(1, (-1, factor)).unflatten(0, (-1, factor)).transpose(1, 2)


def phases_first(outputs: Tensor, factor: int) -> Tensor:
    """Reorder the outputs before a pixel shuffle, so that those of one final pixel are adjacent."""
    return outputs.unflatten(0, (-1, factor**2)).transpose(0, 1).flatten(0, 1)


class SubpixelConv:
    """A convolution that a pixel shuffle follows. Its result is in the form of `cells`."""

    def __init__(self, conv: Any, factor: int) -> None:
        self.factor, self.conv = factor, Conv(phases_first(conv.weight, factor), phases_first(conv.bias, factor))

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.conv(pixels).unflatten(2, (self.factor, self.factor, -1))
