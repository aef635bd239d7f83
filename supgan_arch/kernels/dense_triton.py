"""Dense blocks on CUDA without concatenation, in Triton.

A block keeps its input and its four grown maps side by side in one channels-last buffer. Each convolution reads the
front of that buffer and writes the next columns. The gradients form a dense block too, read from the back, so one
kernel serves both passes. The block's five weights lie in one square matrix, whose gradient is a single cuDNN call.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from .constants import RESIDUAL_GAIN, SLOPE

_LAUNCH = {"PIXELS": 128, "num_warps": 4, "num_stages": 3}  # the fastest of eight settings on an H100


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _convolve(  # type: ignore[no-untyped-def]
    source, weight, bias, other, target, pixels, height, width, depth,
    WIDE: tl.constexpr, TARGET_WIDE: tl.constexpr, BACKWARD: tl.constexpr, LAST: tl.constexpr,
    SLOPE: tl.constexpr, PIXELS: tl.constexpr,
):  # fmt: skip
    """A 3×3 convolution of `depth` columns of `source`, for 32 columns of `target` and PIXELS - 2 pixels.

    Each row of pixels is loaded once for all three horizontal taps, whose sums are shifted into place at the end.
    `other` is the residual if LAST, and otherwise, going BACKWARD, the activation whose slope applies.
    """
    lane = tl.arange(0, PIXELS)
    pixel = tl.program_id(0) * (PIXELS - 2) - 1 + lane
    inside = (pixel >= 0) & (pixel < pixels)
    row, column = pixel // width % height, pixel % width
    start = pixel.to(tl.int64)[:, None]
    k = tl.arange(0, 32)
    n = tl.program_id(1) * 32 + k
    if BACKWARD:  # the transposed weights, turned by half a circle
        taps = weight + 8 * WIDE + k[:, None] * (9 * WIDE) + n[None, :]
        tap_stride, k_stride = -WIDE, 9 * WIDE
    else:
        taps = weight + k[:, None] + n[None, :] * (9 * WIDE)
        tap_stride, k_stride = WIDE, 1

    left = tl.zeros((PIXELS, 32), tl.float32)
    total = tl.zeros((PIXELS, 32), tl.float32)
    right = tl.zeros((PIXELS, 32), tl.float32)
    origin = source + start * WIDE + k[None, :]
    for step in range(depth // 32 * 3):
        dy, first = step % 3 - 1, step // 3 * 32
        present = inside & (row + dy >= 0) & (row + dy < height)
        values = tl.load(origin + (dy * width * WIDE + first), present[:, None], 0.0)
        tap = taps + ((dy + 1) * 3 * tap_stride + first * k_stride)
        left = tl.dot(values, tl.load(tap), left)
        total = tl.dot(values, tl.load(tap + tap_stride), total)
        right = tl.dot(values, tl.load(tap + 2 * tap_stride), right)
    lanes = tl.broadcast_to(lane[:, None], (PIXELS, 32))
    total += tl.where((column > 0)[:, None], tl.gather(left, tl.maximum(lanes - 1, 0), 0), 0.0)
    total += tl.where((column < width - 1)[:, None], tl.gather(right, tl.minimum(lanes + 1, PIXELS - 1), 0), 0.0)

    kept = (inside & (lane > 0) & (lane < PIXELS - 1))[:, None]
    if not BACKWARD:
        total += tl.load(bias + n)[None, :]
    if LAST:
        total += tl.load(other + start * WIDE + n[None, :], kept)
    elif BACKWARD:
        total = tl.where(tl.load(other + start * WIDE + n[None, :], kept) > 0, total, total * SLOPE)
    else:
        total = tl.where(total > 0, total, total * SLOPE)
    tl.store(target + start * TARGET_WIDE + n[None, :], total, kept)


def _launch(source: Tensor, weight: Tensor, bias: Tensor, other: Tensor, target: Tensor, **flags: bool) -> None:
    """`source`, `other` and `target` are (B, H, W, C) slices of columns."""
    batch, height, width, depth = source.shape
    pixels = batch * height * width
    grid = (triton.cdiv(pixels, _LAUNCH["PIXELS"] - 2), target.shape[3] // 32)
    _convolve[grid](
        source, weight, bias, other, target, pixels, height, width, depth,
        WIDE=source.stride(2), TARGET_WIDE=target.stride(2), SLOPE=SLOPE, **flags, **_LAUNCH,
    )  # fmt: skip


def _copy(source: Tensor, columns: Tensor) -> None:
    """PyTorch copies into a slice one element at a time, so the elements are made 16 bytes wide."""
    columns.view(torch.complex128).copy_(source.contiguous().view(-1).view(source.shape).view(torch.complex128))


class _FusedBlock(torch.autograd.Function):
    """(B, H, W, C) to the same. `weight`, (wide, 3, 3, wide), maps [x, x1..x4] to [x1..x4, out]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        feat, wide = x.shape[3], len(weight)
        grow = (wide - feat) // 4
        maps, out = x.new_empty((*x.shape[:3], wide)), x.new_empty(x.shape)
        _copy(x, maps[..., :feat])
        for done in range(0, 5 * grow, grow):
            last = done == 4 * grow
            target = out if last else maps[..., feat + done : feat + done + grow]
            _launch(maps[..., : feat + done], weight[done:], bias[done:], maps, target, BACKWARD=False, LAST=last)
        ctx.save_for_backward(maps, weight, bias)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        maps, weight, bias = ctx.saved_tensors
        feat = grad_out.shape[3]
        grow = (len(weight) - feat) // 4
        grads, grad_x = torch.empty_like(maps), maps.new_empty(grad_out.shape)
        _copy(grad_out, grads[..., 4 * grow :])
        for done in range(3 * grow, -1, -grow):
            own, later = slice(feat + done, None), slice(done + grow, None)
            target = grads[..., done : done + grow]
            _launch(grads[..., later], weight[later, ..., own], bias, maps[..., own], target, BACKWARD=True, LAST=False)
        _launch(grads, weight, bias, grads[..., 4 * grow :], grad_x, BACKWARD=True, LAST=True)
        _, grad_weight, _ = torch.ops.aten.convolution_backward(
            *(tensor.permute(0, 3, 1, 2) for tensor in (grads, maps, weight)),
            None, (1, 1), (1, 1), (1, 1), False, (0, 0), 1, (False, True, False),
        )  # fmt: skip
        # In two stages, since one sum into so few columns leaves most of the GPU idle.
        grad_bias = grads.sum(1, dtype=bias.dtype).sum((0, 1))
        return grad_x, grad_weight.permute(0, 2, 3, 1), grad_bias


def fused_trunk(x: Tensor, blocks: Sequence[Sequence[Any]]) -> Tensor:
    """What `Trunk` computes, for (B, C, H, W). `blocks` has the five convolutions of each dense block."""
    wide = blocks[0][4].in_channels
    weights, biases = [], []
    for convs, gain in zip(zip(*blocks, strict=True), (1, 1, 1, 1, RESIDUAL_GAIN), strict=True):
        weight = torch.stack([conv.weight.permute(0, 2, 3, 1) for conv in convs])
        weights.append(F.pad((weight * gain).to(x.dtype), (0, wide - weight.shape[-1])))
        biases.append(torch.stack([conv.bias for conv in convs]).float() * gain)
    packed = list(zip(torch.cat(weights, 1).unbind(), torch.cat(biases, 1).unbind(), strict=True))

    x = x.permute(0, 2, 3, 1).contiguous()
    for first in range(0, len(packed), 3):
        inner = x
        for weight, bias in packed[first : first + 3]:
            inner = _FusedBlock.apply(inner, weight, bias)
        x = torch.add(x, inner, alpha=RESIDUAL_GAIN)
    return x.permute(0, 3, 1, 2)
