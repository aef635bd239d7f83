"""Winograd's convolutions with their gradients, for training any network in float32 on a CPU."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from .winograd import Conv, as_maps, count_patches, weight_gradient
from .winograd_llvm import POINTS

_FEWEST_CHANNELS = 16
_FEWEST_MULTIPLICATIONS = 2e7  # below this, the Python around a call takes longer than it saves
_PATCHES_PER_CALL = {False: 40, True: 6}  # what transforming the weights costs, or fetching frozen ones
_SLOWER = 1.3  # than oneDNN, for each multiplication


class _Layer:
    """A convolution's weights. Those of a `frozen` one are prepared once, for each direction."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, frozen: bool = False) -> None:
        self.weight, self.bias, self.frozen = weight, bias, frozen
        self.conv = Conv(weight, bias)
        if frozen:
            self.conv.keep_transformed()
        self._transposed: _Layer | None = None

    def transposed(self) -> "_Layer":
        """The convolution that takes this one's output gradient to its input's."""
        layer = self._transposed or _Layer(self.weight.flip(2, 3).transpose(0, 1), None, self.frozen)
        if self.frozen:
            self._transposed = layer
        return layer

    def __call__(self, images: Tensor) -> Tensor:
        return _Convolve.apply(images, _Weights.apply(images.detach(), self.weight, self.bias), self)


class _Convolve(torch.autograd.Function):
    """The weights' gradient is left to `_Weights`, whose result is `branch`. Autograd runs that only where it is
    wanted, and so not when a generator's loss passes through the discriminator."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, branch: Tensor, layer: _Layer) -> Tensor:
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


def _is_all(setting: Any, value: int) -> bool:
    return setting in (value, (value, value), [value, value])


class _Call(NamedTuple):
    """The arguments of `F.conv2d`."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1


def _gains(call: _Call, frozen: bool) -> bool:
    """Whether a `_Layer` gives the same, in the same layout, and sooner."""
    images, weight = call.input, call.weight
    if images.dim() != 4 or weight.shape[1:] not in ((images.shape[1], 3, 3), (images.shape[1], 5, 5)):
        return False
    outputs, inputs, size, _ = weight.shape
    samples, _, height, width = images.shape
    direct = samples * height * width * size**2
    return (
        (call.padding == "same" or _is_all(call.padding, size // 2))
        and all(_is_all(setting, 1) for setting in (call.stride, call.dilation, call.groups))
        and images.is_cpu
        and images.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and any(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in (images, weight))
        and min(inputs, outputs) >= _FEWEST_CHANNELS
        and direct * inputs * outputs >= _FEWEST_MULTIPLICATIONS
        and direct > _SLOWER * POINTS * (count_patches(samples, height, width, size) + _PATCHES_PER_CALL[frozen])
    )


@cache
def _works(size: int) -> bool:
    """Whether the kernels compile on this CPU, and agree with PyTorch in a result and its gradients."""
    draws = torch.Generator().manual_seed(0)
    shapes = ((2, 24, 13, 9), (40, 24, size, size), (40,))
    tensors = [torch.randn(shape, generator=draws).requires_grad_() for shape in shapes]

    def outcome(result: Tensor) -> Tensor:
        return torch.cat([part.flatten() for part in (result, *torch.autograd.grad(result.square().sum(), tensors))])

    try:
        with torch.enable_grad():
            ours, plain = outcome(_Layer(*tensors[1:])(tensors[0])), outcome(torch.conv2d(*tensors, padding="same"))
    except Exception:  # LLVM can raise anything
        return False
    return bool((ours - plain).norm() < 1e-4 * plain.norm())


class WinogradMode(TorchFunctionMode):
    """Within it, every convolution that gains by Winograd's method takes it. The `frozen` weights never change."""

    def __init__(self, frozen: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self._frozen: dict[Tensor, _Layer | None] = dict.fromkeys(frozen)
        self.used = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d:
            call = _Call(*args, **kwargs)
            if _gains(call, call.weight in self._frozen) and _works(call.weight.shape[2]):
                self.used = True
                return self._layer(call.weight, call.bias)(call.input)
        return func(*args, **kwargs)

    def _layer(self, weight: Tensor, bias: Tensor | None) -> _Layer:
        if weight not in self._frozen:
            return _Layer(weight, bias)
        layer = self._frozen[weight]
        if layer is None or layer.bias is not bias:
            layer = self._frozen[weight] = _Layer(weight, bias, frozen=True)
        return layer
