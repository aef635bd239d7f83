"""3×3 convolutions for inference on a GPU: cuDNN's, each followed by one Triton kernel for all that comes after it.

In half precision the convolutions take less time than PyTorch's separate passes over memory for the bias, the
activation, the concatenation and the residual sums.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.dense_block import RESIDUAL_GAIN, SLOPE

_MAX_PARTS = 5
_BLOCK = 2048


@triton.jit(do_not_specialize=["pixels", "parts", "skips"])
def _finish_kernel(  # type: ignore[no-untyped-def]
    out, bias, slopes, p0, p1, p2, p3, p4, s0, s1, s2, s3, s4, inner, outer, pixels, channels, parts, skips,
    GAIN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    inside = (row < pixels) & (column < channels)
    # The counts are masks, not constants, so that one compiled kernel serves every layer.
    y = tl.load(p0 + row * s0 + column, inside, 0.0).to(tl.float32)
    y += tl.load(p1 + row * s1 + column, inside & (parts > 1), 0.0).to(tl.float32)
    y += tl.load(p2 + row * s2 + column, inside & (parts > 2), 0.0).to(tl.float32)
    y += tl.load(p3 + row * s3 + column, inside & (parts > 3), 0.0).to(tl.float32)
    y += tl.load(p4 + row * s4 + column, inside & (parts > 4), 0.0).to(tl.float32)
    y += tl.load(bias + column, column < channels, 0.0)
    y = tl.where(y > 0, y, y * tl.load(slopes + column, column < channels, 0.0))
    place = row * channels + column
    y = y * tl.where(skips > 0, GAIN, 1.0) + tl.load(inner + place, inside & (skips > 0), 0.0).to(tl.float32)
    y = y * tl.where(skips > 1, GAIN, 1.0) + tl.load(outer + place, inside & (skips > 1), 0.0).to(tl.float32)
    tl.store(out + place, y.to(out.dtype.element_ty), inside)


class _Finish:
    """Sums parts of a convolution, adds its bias, applies a leaky ReLU, and then x ↦ skip + 0.2·x for each skip."""

    def __init__(self, conv: nn.Conv2d, slopes: Tensor | float | None) -> None:
        self.channels = conv.out_channels
        ones = torch.ones(self.channels, device=conv.weight.device)
        self.bias = ones * (0 if conv.bias is None else conv.bias.detach())
        self.slopes = ones if slopes is None else ones * slopes
        self.columns = triton.next_power_of_2(self.channels)

    def __call__(self, parts: Sequence[Tensor], skips: Sequence[Tensor] = ()) -> Tensor:
        """`parts` are channel slices of channels-last (1, C, H, W) tensors; `skips` are whole ones."""
        _, _, height, width = parts[0].shape
        out = parts[0].new_empty((1, height, width, self.channels))
        padded = [*parts, *[parts[0]] * (_MAX_PARTS - len(parts))]
        strides = [part.stride(3 if width > 1 else 2) for part in padded]
        rows = _BLOCK // self.columns
        _finish_kernel[(triton.cdiv(height * width, rows),)](
            out, self.bias, self.slopes, *padded, *strides, *[*skips, out, out][:2],
            height * width, self.channels, len(parts), len(skips), RESIDUAL_GAIN, rows, self.columns,
        )  # fmt: skip
        return out.permute(0, 3, 1, 2)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    return _channels_last(F.conv2d(x, weight, padding=1))


class Chain(nn.Module):
    """Convolutions in a row, each followed by a leaky ReLU with these slopes, one for each channel, if any."""

    def __init__(self, layers: Sequence[tuple[nn.Conv2d, Tensor | None]]) -> None:
        super().__init__()
        self.layers = [(_channels_last(conv.weight.detach()), _Finish(conv, slopes)) for conv, slopes in layers]

    def forward(self, x: Tensor) -> Tensor:
        for weight, finish in self.layers:
            x = finish([_convolve(x, weight)])
        return x


class _DenseBlock:
    """Needs no concatenation: each feature is convolved once, into its share of every later layer."""

    def __init__(self, convs: Sequence[nn.Conv2d]) -> None:
        starts = [0, *(conv.in_channels for conv in convs)]
        self.weights = [
            _channels_last(torch.cat([conv.weight.detach()[:, starts[k] : starts[k + 1]] for conv in convs[k:]]))
            for k in range(len(convs))
        ]
        self.widths = [conv.out_channels for conv in convs]
        self.finishes = [_Finish(conv, None if conv is convs[-1] else SLOPE) for conv in convs]

    def __call__(self, x: Tensor, outer: Sequence[Tensor]) -> Tensor:
        shares: list[Sequence[Tensor]] = []
        feature = x
        for k, (weight, finish) in enumerate(zip(self.weights, self.finishes, strict=True)):
            shares.append(_convolve(feature, weight).split_with_sizes(self.widths[k:], 1))
            skips = (x, *outer) if finish is self.finishes[-1] else ()
            feature = finish([share[k - source] for source, share in enumerate(shares)], skips)
        return feature


class Trunk(nn.Module):
    """RRDBs in a row, given as the five convolutions of each dense block."""

    def __init__(self, blocks: Sequence[Sequence[nn.Conv2d]]) -> None:
        super().__init__()
        self.blocks = [_DenseBlock(convs) for convs in blocks]

    def forward(self, x: Tensor) -> Tensor:
        x = _channels_last(x)
        for first, second, third in zip(*(self.blocks[start::3] for start in range(3)), strict=True):
            x = third(second(first(x, ()), ()), (x,))
        return x
