"""Attention between runs of three neighbouring tokens, for a third of the arithmetic of unfolding them.

The product of two runs is the sum of three token products along a diagonal of `query @ keyᵀ`, and overlapping runs
of values add up along the same diagonals of the weights. Queries go through a few image rows at a time and the
backward pass recomputes them, so no whole attention matrix is ever stored.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# Elements in one block of the attention matrix: what stays in a processor's cache, and what keeps a GPU busy.
_CPU_BLOCK = 2**20
_GPU_BLOCK = 2**25


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.mT`, through oneDNN where it applies: on AMD's processors it is twice as fast as PyTorch's BLAS."""
    if len(a) == 1 and a.is_cpu and a.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return F.linear(a[0].to_mkldnn(), b[0]).to_dense()[None]
    return a @ b.mT


def _diagonal_sum(matrix: Tensor) -> Tensor:
    """m[i-1, j-1] + m[i, j] + m[i+1, j+1] for (B, N, M), at the positions that are not gaps.

    The first and last row and column must be gaps. This operator is its own adjoint.
    """
    total = torch.empty_like(matrix)
    torch.add(matrix[:, :-2, :-2], matrix[:, 2:, 2:], out=total[:, 1:-1, 1:-1]).add_(matrix[:, 1:-1, 1:-1])
    total[:, :: matrix.shape[1] - 1] = 0
    total[:, :, :: matrix.shape[2] - 1] = 0
    return total


def _blocks(query: Tensor, keys: int, stride: int) -> Iterator[tuple[slice, slice]]:
    """(samples, tokens) of each block. Neighbouring blocks share a gap."""
    batch, tokens, _ = query.shape
    rows = max(1, (_CPU_BLOCK if query.is_cpu else _GPU_BLOCK) // (keys * stride))
    samples = max(1, rows * stride // tokens)
    for first, start in product(range(0, batch, samples), range(0, tokens - 1, rows * stride)):
        yield slice(first, first + samples), slice(start, start + rows * stride + 1)


def _weights(query: Tensor, key: Tensor, gain: Tensor, bias: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """The products of the runs, and their softmax: both (B, N, M)."""
    products = _diagonal_sum(_dot(query, key))
    weights = torch.addcmul(bias, products, gain).softmax(-1)
    weights[:, ::stride] = 0
    # So sharp a softmax is full of denormal numbers, which are very slow on many processors.
    return products, F.threshold(weights, torch.finfo(weights.dtype).eps ** 2, 0.0, inplace=True)


class DiagonalAttention(torch.autograd.Function):
    """query (B, N, C), key (B, M, C) and value (B, M, D) to (B, N, D).

    Image rows lie end to end, with a zero token, a gap, before and after each. Every `stride`-th query is a gap, and
    its output means nothing. `gain`, (B, 1, M), scales each key's products; `bias`, (M,), is -inf at the keys' gaps.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, gain: Tensor, bias: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(query, key, value, gain, bias)
        ctx.stride = stride
        output = value.new_empty((*query.shape[:2], value.shape[2]))
        value_t = value.mT.contiguous()
        for samples, tokens in _blocks(query, key.shape[1], stride):
            _, weights = _weights(query[samples, tokens], key[samples], gain[samples], bias, stride)
            output[samples, tokens] = _dot(_diagonal_sum(weights), value_t[samples])
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, gain, bias = ctx.saved_tensors
        d_query, d_key, d_value, d_gain = (x.new_zeros(x.shape) for x in (query, key, value, gain))
        key_t = key.mT.contiguous()
        with torch.autocast(query.device.type, enabled=False):
            for samples, tokens in _blocks(query, key.shape[1], ctx.stride):
                block, d_block = query[samples, tokens], d_output[samples, tokens]
                products, weights = _weights(block, key[samples], gain[samples], bias, ctx.stride)
                d_value[samples].baddbmm_(_diagonal_sum(weights).mT, d_block)
                d_logits = _diagonal_sum(_dot(d_block, value[samples])).mul_(weights)
                d_logits.addcmul_(weights, d_logits.sum(-1, keepdim=True), value=-1)
                d_gain[samples] += products.mul_(d_logits).sum(1, keepdim=True)
                d_products = _diagonal_sum(d_logits.mul_(gain[samples]))
                d_query[samples, tokens] = _dot(d_products, key_t[samples])
                d_key[samples].baddbmm_(d_products.mT, block)
        return d_query, d_key, d_value, d_gain, None, None
