"""`MFEBGenerator.forward` with few passes over memory. In a small model they cost as much as several layers."""

from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.kernels.allocation import empty, empty_map
from supgan_arch.kernels.constants import SLOPE
from supgan_arch.kernels.subpixel import SubpixelConv, cells, phases_first
from supgan_arch.kernels.winograd import Conv, as_image, as_map
from supgan_arch.mfeb_arch import LightHead, MFEBGenerator


def _pad(image: Tensor, multiple: int) -> Tensor:
    height, width = image.shape[-2:]
    return F.pad(image, (0, -width % multiple, 0, -height % multiple), "replicate")


class _Pathway:
    def __init__(self, layers: Any) -> None:
        weights = [(conv.weight, conv.bias) for conv in layers]
        weights[-1] = (phases_first(layers[-1].weight, 2), phases_first(layers[-1].bias, 2))
        self.first, self.bias = weights[0][0].flatten(1).T, weights[0][1]
        self.convs = [Conv(*pair) for pair in weights[1:]]

    def __call__(self, sub_images: Tensor) -> Tensor:
        pixels = empty(*sub_images.shape[:2], len(self.bias))
        torch.addmm(self.bias, sub_images.flatten(0, 1), self.first, out=pixels.flatten(0, 1))
        for conv in self.convs:
            pixels = conv(pixels)
        return F.silu(pixels, inplace=True).unflatten(2, (2, 2, -1))


class FusedMFEBGenerator(nn.Module):
    """For one picture. The stem is part of the MFEB's mixing, and sums and activations part of their convolutions."""

    def __init__(self, net: MFEBGenerator) -> None:
        super().__init__()
        mfeb: Any = net.mfeb
        self.scale, self.fold, self.trunk = net.scale, net.fold, net.trunk
        self.pathways = [_Pathway(layers) for layers in mfeb.pathways]
        self.mix = Conv(torch.cat((mfeb.mix.weight, net.stem.weight), 1), mfeb.mix.bias + net.stem.bias)
        slopes = None
        if isinstance(net.head, LightHead):
            slopes = torch.full((net.trunk_out.out_channels,), SLOPE)
            self.head: nn.Module = _LightHead(net.head)
        else:
            self.head = net.head
        self.trunk_out = Conv(net.trunk_out.weight, net.trunk_out.bias, slopes)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        image = _pad(image, self.fold)
        features = self._mixed(F.pixel_unshuffle(image, self.fold))
        features = self.trunk_out(as_map(self.trunk(as_image(features))), addend=features)
        return self.head(as_image(features), image)[..., : height * self.scale, : width * self.scale]

    def _mixed(self, folded: Tensor) -> Tensor:
        height, width = folded.shape[-2:]
        even = _pad(folded, 2)
        sub_images = as_map(F.pixel_unshuffle(even, 2)).contiguous()
        joined, done = empty_map(even.shape[-2:], self.mix.inputs), 0
        for pathway in self.pathways:
            part = pathway(sub_images)
            cells(joined, 2)[..., done : done + part.shape[-1]] = part
            done += part.shape[-1]
        joined[:height, :width, done:] = as_map(folded)
        joined[height:, :, done:] = joined[:, width:, done:] = 0  # the stem sees nothing of the padding
        return self.mix(joined)[:height, :width]


class _LightHead(nn.Module):
    """For features that are already activated."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.scale = head.scale
        self.subpixel = SubpixelConv(head.subpixel, 4)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        correction = self.subpixel(as_map(features))
        size = [self.scale * side for side in image.shape[2:]]
        result = empty(*size, image.shape[1])
        cv2.resize(as_map(image).contiguous().numpy(), size[::-1], result.numpy(), interpolation=cv2.INTER_LINEAR)
        cells(result, 4).add_(correction)
        return as_image(result)
