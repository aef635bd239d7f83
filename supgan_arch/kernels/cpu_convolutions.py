"""Gives each convolution of any network on a CPU to the method that is quickest for its shape."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import large_kernels
from .sound_convolutions import Call, SoundConvolutions, is_all
from .winograd import count_patches
from .winograd_autograd import Layer, works
from .winograd_llvm import POINTS

_FEWEST_CHANNELS = 16
_FEWEST_MULTIPLICATIONS = 2e7  # below this, the Python around a call takes longer than it saves
_PATCHES_PER_CALL = {False: 40, True: 6}  # what transforming the weights costs, or fetching frozen ones
_SLOWER = 1.3  # than oneDNN, for each multiplication

Forward = Callable[..., Tensor]


def _is_ordinary(call: Call) -> bool:
    """Square and dense, with weights in float32 and a result that is channels-last."""
    images, weight = call.input, call.weight
    return (
        images.dim() == weight.dim() == 4
        and weight.shape[1:3] == (images.shape[1], weight.shape[3])
        and is_all(call.dilation, 1)
        and call.groups == 1
        and images.is_cpu
        and weight.dtype == torch.float32
        and any(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in (images, weight))
    )


def _winograd_gains(call: Call, size: int, frozen: bool, stride: int = 1) -> bool:
    """With `size`×`size` taps, after the input is folded by `stride`."""
    samples, _, height, width = call.input.shape
    height, width = height // stride, width // stride
    outputs, inputs, *taps = call.weight.shape
    direct = samples * height * width * taps[0] ** 2
    patches = count_patches(samples, height, width, size) + _PATCHES_PER_CALL[frozen]
    return (
        not torch.is_autocast_enabled("cpu")
        and min(inputs, outputs) >= _FEWEST_CHANNELS
        and direct * inputs * outputs >= _FEWEST_MULTIPLICATIONS
        and direct > _SLOWER * POINTS * patches * stride**2
        and works(size)
    )


def _halving(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """4×4 taps at stride 2 are 3×3 taps on the picture's cells of 2×2 pixels."""

    def cells(x: Tensor) -> Tensor:
        maps = x.permute(0, 2, 3, 1)  # first, so that the gradient is channels-last too
        return maps.unflatten(1, (-1, 2)).unflatten(3, (-1, 2)).transpose(2, 3).flatten(3).permute(0, 3, 1, 2)

    return Layer(cells(F.pad(weight, (1, 1, 1, 1))), bias)(cells(images))


class FastConvolutions(SoundConvolutions):
    """A context, which can be entered again and again. The `frozen` weights never change.

    Within it, each module of `forwards` runs as that function.
    """

    def __init__(self, frozen: Iterable[Tensor] = (), forwards: Mapping[nn.Module, Forward] | None = None) -> None:
        super().__init__()
        self._forwards = forwards or {}
        self._frozen: dict[Tensor, Layer | None] = dict.fromkeys(frozen)
        self.used = bool(forwards)

    def __enter__(self) -> "FastConvolutions":
        for module, forward in self._forwards.items():
            module.forward = partial(forward, module)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for module in self._forwards:
            del module.forward

    def convolve(self, call: Call) -> Tensor:
        if _is_ordinary(call) and (method := self._method(call)):
            self.used = True
            return method(call.input, call.weight, call.bias)
        return super().convolve(call)

    def _method(self, call: Call) -> Callable[[Tensor, Tensor, Tensor | None], Tensor] | None:
        size = call.weight.shape[2]
        if size % 2 and is_all(call.stride, 1) and (call.padding == "same" or is_all(call.padding, size // 2)):
            if large_kernels.gains(call.weight):
                return lambda images, weight, bias: large_kernels.Spectra(weight, bias)(images)
            if size in (3, 5) and _winograd_gains(call, size, call.weight in self._frozen):
                return self._winograd
        halves = size == 4 and is_all(call.stride, 2) and is_all(call.padding, 1)
        if halves and not any(side % 2 for side in call.input.shape[2:]) and _winograd_gains(call, 3, False, stride=2):
            return _halving
        return None

    def _winograd(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight not in self._frozen:
            return Layer(weight, bias)(images)
        layer = self._frozen[weight]
        if layer is None or layer.bias is not bias:
            layer = self._frozen[weight] = Layer(weight, bias, frozen=True)
        return layer(images)
