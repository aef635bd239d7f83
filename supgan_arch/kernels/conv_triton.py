"""3×3 convolutions for inference on a GPU, with fewer passes over memory.

In half precision a convolution takes less time than PyTorch's separate kernels for its bias and its activation.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.nn import functional as F

from .dense_triton import fused_trunk

_BLOCK = 2048


@triton.jit(do_not_specialize=["pixels"])
def _add_bias_and_activate(  # type: ignore[no-untyped-def]
    x, bias, slopes, pixels, channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    place, inside = x + row * channels + column, (row < pixels) & (column < channels)
    y = tl.load(place, inside, 0.0).to(tl.float32) + tl.load(bias + column, column < channels, 0.0)
    y = tl.where(y > 0, y, y * tl.load(slopes + column, column < channels, 0.0))
    tl.store(place, y.to(x.dtype.element_ty), inside)


class Chain(nn.Module):
    """Convolutions in a row, each followed by a leaky ReLU with these slopes, one for each channel, if any.

    With `double`, each pixel of the input is first repeated 2×2.
    """

    def __init__(self, layers: Sequence[tuple[nn.Conv2d, Tensor | None]], double: bool = False) -> None:
        super().__init__()
        self.double_first = double
        self.layers = []
        for conv, slopes in layers:
            ones = torch.ones(conv.out_channels, device=conv.weight.device)
            bias = ones * (0 if conv.bias is None else conv.bias.detach())
            self.layers.append((conv.weight.detach(), bias, ones if slopes is None else slopes.float()))

    def forward(self, x: Tensor) -> Tensor:
        if self.double_first:
            x = F.interpolate(x, scale_factor=2.0)
        for weight, bias, slopes in self.layers:
            x = F.conv2d(x, weight, padding=1).contiguous(memory_format=torch.channels_last)
            pixels, columns = x.numel() // len(bias), triton.next_power_of_2(len(bias))
            rows = max(_BLOCK // columns, 1)
            _add_bias_and_activate[(triton.cdiv(pixels, rows),)](x, bias, slopes, pixels, len(bias), rows, columns)
        return x


class Trunk(nn.Module):
    """RRDBs in a row, given as the five convolutions of each dense block, on the kernels that training uses."""

    def __init__(self, blocks: Sequence[Sequence[nn.Conv2d]]) -> None:
        super().__init__()
        self.blocks = blocks

    @staticmethod
    def takes(first: nn.Conv2d) -> bool:
        return first.weight.element_size() == 2 and first.in_channels % 32 == 0 and first.out_channels % 32 == 0

    def forward(self, x: Tensor) -> Tensor:
        return fused_trunk(x, self.blocks)
