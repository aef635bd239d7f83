"""The pyramid attention module of §5.3, in the form of Mei et al., "Pyramid Attention Networks"."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.kernels.diagonal_attention import DiagonalAttention

Kernel = Literal["auto", "sdpa", "diagonal"]
SCALES = (1.0, 0.9, 0.8, 0.7, 0.6)
SHARPNESS = 10.0
NORM_FLOOR = 1e-4
OUTPUT_GAIN = 0.25


def _shrink(x: Tensor, scale: float) -> Tensor:
    """Bicubic `F.interpolate` as two matrix products, since its CUDA kernel visits samples and channels in turn."""
    if scale == 1:
        return x
    dtype = torch.promote_types(x.dtype, torch.float32)
    eyes = (torch.eye(size, dtype=dtype, device=x.device)[None, None] for size in x.shape[-2:])
    rows, columns = (F.interpolate(eye, scale_factor=(scale, 1.0), mode="bicubic")[0, 0].to(x.dtype) for eye in eyes)
    return torch.einsum("yh,bchw,xw->bcyx", rows, x, columns).contiguous(memory_format=torch.channels_last)


def _patches(x: Tensor) -> Tensor:
    """(B, C, H, W) to its 3×3 patches, (B, 1, H·W, 9C). `F.unfold` would launch a kernel for each sample."""
    windows = F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
    return windows.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)[:, None]


def attend_sdpa(query: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """Eq. 13 for query (B, C, H, W), and each scale's key (B, C, h, w) and value (B, 2C, h, w): (B, 2C, H, W)."""
    key = F.normalize(torch.cat([_patches(level) for level in keys], 2), dim=-1, eps=NORM_FLOOR)
    value = torch.cat([_patches(level) for level in values], 2)
    patches = _patches(query)
    parts = [value] if query.is_cuda else value.chunk(2, -1)  # the CPU's fused kernel wants values as wide as keys
    output = torch.cat([F.scaled_dot_product_attention(patches, key, part, scale=SHARPNESS) for part in parts], -1)
    return F.fold(output[:, 0].mT, query.shape[-2:], 3, padding=1)


def _columns(levels: Sequence[Tensor]) -> Tensor:
    """Maps (B, C, h, w) to their 3×1 patches, (B, tokens, 3C), row after row, with a zero token around each row."""
    padded = (F.pad(level.permute(0, 2, 3, 1), (0, 0, 0, 1, 1, 1)) for level in levels)
    tokens = [torch.cat((x[:, :-2], x[:, 1:-1], x[:, 2:]), -1).flatten(1, 2) for x in padded]
    return torch.cat([torch.zeros_like(tokens[0][:, :1]), *tokens], 1)


def attend_diagonal(query: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """The same as `attend_sdpa`, with patches unfolded along the height alone."""
    batch, _, height, width = query.shape
    dtype = torch.promote_types(query.dtype, torch.float32)
    with torch.autocast(query.device.type, enabled=False):
        tokens, key, value = (_columns(levels).to(dtype) for levels in ([query], keys, values))
        squares = F.pad(key.square().sum(-1)[:, None], (1, 1))
        gain = SHARPNESS * (squares[..., :-2] + squares[..., 1:-1] + squares[..., 2:]).clamp_min(NORM_FLOOR**2).rsqrt()
        bias = _columns([torch.ones_like(level[:1, :1]) for level in keys])[0, :, 1].to(dtype).log()
        output = DiagonalAttention.apply(tokens, key, value, gain, bias, width + 1)
    above, centre, below = output[:, 1:].view(batch, height, width + 1, 3, -1)[:, :, :-1].unbind(3)
    total = centre + F.pad(above[:, 1:], (0, 0, 0, 0, 0, 1)) + F.pad(below[:, :-1], (0, 0, 0, 0, 1, 0))
    return total.permute(0, 3, 1, 2).to(query.dtype)


class PyramidAttention(nn.Module):
    """(B, C, H, W) to the same: each 3×3 patch gathers the patches that resemble it, from every scale.

    An input larger than `window` is covered by windows of that size, each with its own pyramid, which overlap by a
    quarter and fade into each other. Time then grows with the area, and not with its square.
    """

    def __init__(
        self, channels: int = 64, scales: Sequence[float] = SCALES, window: int = 64, kernel: Kernel = "auto"
    ) -> None:
        super().__init__()
        if channels % 2:
            raise ValueError(f"the attention needs an even number of channels, not {channels}")
        if 1 not in scales or not all(0 < scale <= 1 for scale in scales):
            raise ValueError(f"the attention's scales must lie in (0, 1] and include 1, not {list(scales)}")
        if window < 8:
            raise ValueError(f"the attention's window must be at least 8, not {window}")
        self.scales = tuple(float(scale) for scale in scales)
        self.window = window
        self.stride = window - window // 4
        self.kernel = kernel
        self.query, self.key, self.value = (
            nn.Sequential(nn.Conv2d(channels, width, 1), nn.PReLU())
            for width in (channels // 2, channels // 2, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        fits = max(x.shape[-2:]) <= self.window
        return torch.add(x, self._gather(x) if fits else self._gather_in_windows(x), alpha=OUTPUT_GAIN)

    def _gather(self, x: Tensor) -> Tensor:
        pyramid = [_shrink(x, scale) for scale in self.scales if min(x.shape[-2:]) * scale >= 1]
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        fused = traced or self.kernel == "sdpa" or (self.kernel == "auto" and x.is_cuda)
        attend = attend_sdpa if fused else attend_diagonal
        return attend(self.query(x), [self.key(level) for level in pyramid], [self.value(level) for level in pyramid])

    def _gather_in_windows(self, x: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for (rows, down), (columns, across) in product(self._spans(x, 2), self._spans(x, 3)):
            total[..., rows, columns] += self._gather(x[..., rows, columns]) * (down[:, None] * across)
        return total

    def _spans(self, x: Tensor, axis: int) -> list[tuple[slice, Tensor]]:
        """The windows along one axis, each with its weights. At every position the weights sum to 1."""
        size = x.shape[axis]
        overlap = self.window - self.stride
        fade = (torch.arange(overlap, device=x.device) + 0.5).to(x.dtype) / overlap
        spans = []
        for start in range(0, max(size - overlap, 1), self.stride):
            stop = min(start + self.window, size)
            weights = x.new_ones(stop - start)
            if start > 0:
                weights[:overlap] = fade
            if stop < size:
                weights[-overlap:] = 1 - fade
            spans.append((slice(start, stop), weights))
        return spans
