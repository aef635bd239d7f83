"""3×3 convolutions for inference on a CPU, with 4/9 of the multiplications.

oneDNN's direct convolution already runs at the processor's peak, so only less arithmetic is faster. Winograd's
F(6, 3) is applied down the columns alone: every 6 rows become 8 "spread" rows, each is convolved with a 1×3 kernel
of its own, and the 8 results mix into 6 output rows. Both transforms are then one matrix product over whole rows,
with no gathering, and the error stays near float32's own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .constants import RESIDUAL_GAIN, SLOPE

ROWS = 6
_POINTS = (1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 0.0)  # and infinity
_STRIP_PIXELS = 16384  # for each thread: what keeps a strip's temporaries in its cache
_GEOMETRY = ([0, 1], [1, 1], [1, 1], 1)  # padding, stride, dilation, groups


def _powers(count: int) -> Tensor:
    """(8, count): evaluates a polynomial with `count` coefficients at the points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat((finite, torch.eye(count, dtype=torch.float64)[-1:]))


# Toom-Cook multiplication, transposed.
_SPREAD = _powers(ROWS + 2).inverse().T.float().contiguous()
_KERNEL = _powers(3).float()
_MIX = _powers(ROWS).T.float().contiguous()


class _Map:
    """A feature map as (rows, W, C), with a zero row above it and zero rows below up to a whole group."""

    def __init__(self, height: int, width: int, channels: int) -> None:
        self.groups = -(-height // ROWS)
        self.padded = torch.zeros(self.groups * ROWS + 2, width, channels)
        self.pixels = self.padded[1 : height + 1]
        self.below = self.padded[height + 1 :]

    @classmethod
    def of(cls, x: Tensor) -> "_Map":
        result = cls(x.shape[2], x.shape[3], x.shape[1])
        result.pixels.copy_(x[0].permute(1, 2, 0))
        return result

    def tensor(self) -> Tensor:
        return self.pixels[None].permute(0, 3, 1, 2)

    def strips(self) -> list[slice]:
        step = max(1, _STRIP_PIXELS * torch.get_num_threads() // (ROWS * self.padded.shape[1]))
        step = -(-self.groups // -(-self.groups // step))
        return [slice(start, min(start + step, self.groups)) for start in range(0, self.groups, step)]

    def rows(self, strip: slice) -> Tensor:
        return self.padded[1 + strip.start * ROWS : 1 + strip.stop * ROWS]

    def spread(self, strip: slice, out: Tensor | None = None) -> Tensor:
        """(8, groups, W, C) for a strip of groups: a view of `out`, whose first two axes are the other way round."""
        windows = self.padded.flatten(1).unfold(0, ROWS + 2, ROWS)[strip].transpose(1, 2)
        out = torch.empty(len(windows), ROWS + 2, *self.padded.shape[1:]) if out is None else out
        torch.bmm(_SPREAD.expand(len(windows), -1, -1), windows, out=out.flatten(2))  # threaded only if contiguous
        return out.transpose(0, 1)


class _Conv:
    def __init__(self, conv: nn.Conv2d, gain: float = 1.0) -> None:
        kernels = torch.einsum("pr,oirc->poic", _KERNEL * gain, conv.weight.detach())[:, :, :, None]
        shape = [1, conv.in_channels, 8, 128]
        self.kernels = [
            torch.ops.mkldnn._reorder_convolution_weight(
                kernel.contiguous(memory_format=torch.channels_last), *_GEOMETRY, shape
            )
            for kernel in kernels
        ]
        # What is added at the point 1 reaches all six rows unchanged.
        self.biases = [None if conv.bias is None else conv.bias.detach() * gain, *[None] * (ROWS + 1)]

    def __call__(self, spread: Tensor, out: Tensor, add: bool = False) -> Tensor:
        """Convolve (8, groups, W, C) into `out`, (6·groups, W, C'), or add the result to what `out` holds."""
        products = [
            torch.ops.mkldnn._convolution_pointwise(rows, kernel, bias, *_GEOMETRY, "none", [], "").permute(0, 2, 3, 1)
            for rows, kernel, bias in zip(spread.permute(0, 3, 1, 2).split(1), self.kernels, self.biases, strict=True)
        ]
        groups = spread.shape[1]
        stacked = torch.cat(products).flatten(2).transpose(0, 1)
        out.view(groups, ROWS, -1).baddbmm_(_MIX.expand(groups, -1, -1), stacked, beta=int(add))
        return out


class Chain(nn.Module):
    """Convolutions in a row, each followed by a leaky ReLU with these slopes, one for each channel, if any."""

    def __init__(self, layers: Sequence[tuple[nn.Conv2d, Tensor | None]]) -> None:
        super().__init__()
        self.layers = [(_Conv(conv), conv.out_channels, slopes) for conv, slopes in layers]

    def forward(self, x: Tensor) -> Tensor:
        source, spare = _Map.of(x), None
        for conv, channels, slopes in self.layers:
            if spare is None or spare.padded.shape[2] != channels:
                spare = _Map(x.shape[2], x.shape[3], channels)
            for strip in source.strips():
                rows = conv(source.spread(strip), spare.rows(strip)).flatten(0, 1)
                if slopes is not None:
                    rows.copy_(torch.prelu(rows, slopes))
            spare.below.zero_()
            source, spare = spare, source
        return source.tensor()


class Trunk(nn.Module):
    """RRDBs in a row, given as the five convolutions of each dense block. Each feature is spread only once."""

    def __init__(self, blocks: Sequence[Sequence[nn.Conv2d]]) -> None:
        super().__init__()
        self.growth = blocks[0][0].out_channels
        self.blocks = [([_Conv(conv) for conv in convs[:-1]], _Conv(convs[-1], RESIDUAL_GAIN)) for convs in blocks]

    @staticmethod
    def takes(first: nn.Conv2d) -> bool:
        return True

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        features, grown = _Map.of(x), _Map(height, width, self.growth)
        before = features.pixels.clone()
        spreads = [torch.empty(features.groups, ROWS + 2, width, c) for c in (channels, *[self.growth] * 4)]
        everything, strips = slice(None), features.strips()

        def joined(count: int, strip: slice) -> Tensor:
            return torch.cat([spread[strip].transpose(0, 1) for spread in spreads[:count]], 3)

        for index, (growing, last) in enumerate(self.blocks, 1):
            features.spread(everything, spreads[0])
            for count, conv in enumerate(growing, 1):
                for strip in strips:
                    nn.functional.leaky_relu_(conv(joined(count, strip), grown.rows(strip)), SLOPE)
                grown.below.zero_()
                grown.spread(everything, spreads[count])
            for strip in strips:
                last(joined(len(spreads), strip), features.rows(strip), add=True)
            features.below.zero_()
            if index % 3 == 0:
                features.pixels.copy_(before.add_(features.pixels, alpha=RESIDUAL_GAIN))
        return features.tensor()
