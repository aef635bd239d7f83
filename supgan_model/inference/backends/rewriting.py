"""Faster parts for the networks that most checkpoints are: ESRGANs, SupGAN's generator and SRVGGNetCompact.

`kernels` is the module `winograd` or `conv_triton`. A rewritten network serves only for inference.
"""

from collections.abc import Iterable
from itertools import groupby
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels.constants import SLOPE
from supgan_arch.mfeb_arch import ESRGANHead, MFEBGenerator, PlainTrunk
from supgan_model.inference.tiling import Tiler
from supgan_model.networks.generator import LoadedGenerator

_HEAD_SIDE = 100  # an ESRGAN's upsampler holds 4 kB for each input pixel in every layer
_HEAD_REACH = 2


def _kind(net: nn.Module) -> str | None:
    from spandrel.architectures.ESRGAN import ESRGAN

    if isinstance(net, MFEBGenerator):
        return "mfeb"
    if isinstance(net, ESRGAN) and not net.hyperparameters["plus"]:
        return "esrgan"
    return "compact" if type(net).__name__ == "SRVGGNetCompact" else None  # spandrel's, or BasicSR's


def is_known(net: nn.Module) -> bool:
    return _kind(net) is not None


def rewrite(generator: LoadedGenerator, kernels: ModuleType, *, on_cpu: bool) -> nn.Module:
    """What to call in place of a known `generator`, which is changed."""
    net: Any = generator.net
    kind = _kind(net)
    if kind == "compact":
        return _Compact(_chained(net.body, kernels), net.upscale)
    if kind == "mfeb":
        net.trunk = _chained(net.trunk, kernels) if isinstance(net.trunk, PlainTrunk) else _trunk(net.trunk, kernels)
        if isinstance(head := net.head, ESRGANHead):
            double, activation = nn.Upsample(scale_factor=2), nn.LeakyReLU(SLOPE, inplace=True)
            layers = [double, head.up1, activation, double, head.up2, activation, head.refine, activation, head.out]
            net.head = esrgan_upsampler(layers, 4, kernels, on_cpu)
    else:
        stem, shortcut, *layers = net.model
        shortcut.sub = nn.Sequential(_trunk(shortcut.sub[:-1], kernels), shortcut.sub[-1])
        net.model = nn.Sequential(stem, shortcut, esrgan_upsampler(layers, net.scale, kernels, on_cpu))
    return generator


def _trunk(rrdbs: nn.Module, kernels: ModuleType) -> nn.Module:
    convs = [module for module in rrdbs.modules() if isinstance(module, nn.Conv2d)]
    if not convs or not kernels.Trunk.takes(convs[0]):
        return rrdbs
    return kernels.Trunk([convs[start : start + 5] for start in range(0, len(convs), 5)])


def _chained(layers: Iterable[nn.Module], kernels: ModuleType) -> nn.Sequential:
    """`layers`, with each run of alternating convolutions and activations as one `kernels.Chain`."""
    result, double = nn.Sequential(), False
    for resizes, group in groupby(layers, lambda layer: isinstance(layer, nn.Upsample)):
        run: list[Any] = list(group)
        if not resizes:
            pairs = zip(run[::2], [*run[1::2], None], strict=False)
            result.append(kernels.Chain([(conv, _slopes(act, conv)) for conv, act in pairs], double))
        elif not (double := [layer.scale_factor for layer in run] == [2]):
            result.extend(run)
    return result


def _slopes(activation: nn.Module | None, conv: nn.Conv2d) -> Tensor | None:
    if activation is None:
        return None
    return -activation(-conv.weight.new_ones(1, conv.out_channels))[0].detach()


class _Compact(nn.Module):
    """SRVGGNetCompact with its pixel shuffle, nearest enlargement and sum as one pass."""

    def __init__(self, body: nn.Module, scale: int) -> None:
        super().__init__()
        self.body, self.scale = body, scale

    def forward(self, image: Tensor) -> Tensor:
        batch, channels, height, width = image.shape
        correction = self.body(image).unflatten(1, (channels, self.scale, self.scale)).permute(0, 4, 2, 5, 3, 1)
        result = image.new_empty(correction.shape)
        torch.add(correction, image.permute(0, 2, 3, 1)[:, :, None, :, None], out=result)
        return result.view(batch, height * self.scale, width * self.scale, channels).permute(0, 3, 1, 2)


def esrgan_upsampler(layers: list[nn.Module], scale: int, kernels: ModuleType, on_cpu: bool) -> nn.Module:
    fused = _chained(layers, kernels) if on_cpu else _chained(layers[:-1], kernels).append(layers[-1])
    return Upsampler(fused, scale, tiled=on_cpu)


class Upsampler(nn.Module):
    """A network's last layers, whose features are the largest by far. On a CPU they run in small tiles."""

    def __init__(self, layers: nn.Module, scale: int, tiled: bool) -> None:
        super().__init__()
        self.layers = layers
        self.tiler = Tiler(layers, scale, _HEAD_SIDE, _HEAD_REACH) if tiled else None

    def forward(self, features: Tensor, image: Tensor | None = None) -> Tensor:
        return self.tiler.whole(features) if self.tiler else self.layers(features)
