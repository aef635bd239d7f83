"""Winograd's convolutions with their gradients, in float32 on a CPU."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .winograd import Conv, as_maps, weight_gradient


class Layer:
    """A convolution's weights. Those of a `frozen` one are prepared once, for each direction."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, frozen: bool = False) -> None:
        self.weight, self.bias, self.frozen = weight, bias, frozen
        self.conv = Conv(weight, bias)
        if frozen:
            self.conv.keep_transformed()
        self._transposed: Layer | None = None

    def transposed(self) -> "Layer":
        """The convolution that takes this one's output gradient to its input's."""
        layer = self._transposed or Layer(self.weight.flip(2, 3).transpose(0, 1), None, self.frozen)
        if self.frozen:
            self._transposed = layer
        return layer

    def __call__(self, images: Tensor) -> Tensor:
        return _Convolve.apply(images, _Weights.apply(images.detach(), self.weight, self.bias), self)


class _Convolve(torch.autograd.Function):
    """The weights' gradient is left to `_Weights`, whose result is `branch`. Autograd runs that only where it is
    wanted, and so not when a generator's loss passes through the discriminator."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, branch: Tensor, layer: Layer) -> Tensor:
        ctx.layer = layer
        result = torch.empty(branch.shape, memory_format=torch.channels_last)
        layer.conv(as_maps(images), as_maps(result))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return ctx.layer.transposed()(gradient) if ctx.needs_input_grad[0] else None, gradient, None


class _Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(images)
        ctx.size = weight.shape[2]
        return torch.zeros(()).expand(len(images), len(weight), *images.shape[2:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps = as_maps(gradient)
        of_bias = maps.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None
        return None, weight_gradient(as_maps(ctx.saved_tensors[0]), maps, ctx.size), of_bias


@cache
def works(size: int) -> bool:
    """Whether the kernels compile on this CPU, and agree with PyTorch in a result and its gradients."""
    draws = torch.Generator().manual_seed(0)
    shapes = ((2, 24, 13, 9), (40, 24, size, size), (40,))
    images, weight, bias = leaves = [torch.randn(shape, generator=draws).requires_grad_() for shape in shapes]

    def outcome(result: Tensor) -> Tensor:
        return torch.cat([part.flatten() for part in (result, *torch.autograd.grad(result.square().sum(), leaves))])

    try:
        with torch.enable_grad():
            ours = outcome(Layer(weight, bias)(images))
            plain = outcome(torch.conv2d(images, weight, bias, padding="same"))
    except Exception:  # LLVM can raise anything
        return False
    return bool((ours - plain).norm() < 1e-4 * plain.norm())
