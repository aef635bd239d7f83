"""SPAN and RealPLKSR, with their activations and gates as part of the convolutions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.kernels import endings
from supgan_arch.kernels.allocation import empty, empty_map
from supgan_arch.kernels.subpixel import SubpixelConv, cells
from supgan_arch.kernels.winograd import Conv, as_image, as_map


def _fused(conv: Any, ending: endings.Ending) -> Conv:
    fused = Conv(conv.weight, conv.bias, ending=ending)
    fused.keep_transformed()
    return fused


class FusedSPAN:
    """It mixes four maps by a 1×1 convolution. That and the convolutions which make two of them run as one."""

    def __init__(self, net: Any) -> None:
        self.net = net
        self.blocks = [
            (
                _fused(block.c1_r.eval_conv, endings.silu),
                _fused(block.c2_r.eval_conv, endings.silu),
                _fused(block.c3_r.eval_conv, endings.span_attention),
            )
            for name, block in net.named_children()
            if name.startswith("block_")
        ]
        of_stem, of_last, of_early, of_inner = net.conv_cat.weight.flatten(1).chunk(4, 1)
        stem, last = net.conv_1.eval_conv, net.conv_2.eval_conv
        centred = (F.pad(mix[..., None, None], (1, 1, 1, 1)) for mix in (of_early, of_inner))
        weights = [*centred, torch.tensordot(of_last, last.weight, 1), torch.tensordot(of_stem, stem.weight, 1)]
        self.mix = Conv(torch.cat(weights, 1), net.conv_cat.bias + of_last @ last.bias + of_stem @ stem.bias)
        self.widths = [weight.shape[1] for weight in weights]
        self.upsampler = SubpixelConv(net.upsampler[0], net.upsampler[1].upscale_factor)

    def forward(self, image: Tensor) -> Tensor:
        net = self.net
        image = (image - net.mean) * net.img_range if net.is_norm else image
        joined = empty_map(image.shape[2:], self.mix.inputs)
        early, inner, last, pixels = joined.split(self.widths, 2)
        pixels.copy_(image[0].permute(1, 2, 0))
        x = as_map(net.conv_1(image))
        for index, (first, second, third) in enumerate(self.blocks, 1):
            is_last = index == len(self.blocks)
            changed = second(first(x, inner if is_last else None))
            x = third(changed, last if is_last else early if index == 1 else None, x)
        correction = self.upsampler(self.mix(joined))
        result = empty(*(side * self.upsampler.factor for side in image.shape[2:]), correction.shape[-1])
        cells(result, self.upsampler.factor).copy_(correction)
        return as_image(result)


class _Ended(nn.Module):
    def __init__(self, conv: nn.Module, ending: endings.Ending) -> None:
        super().__init__()
        self.conv = _fused(conv, ending)

    def forward(self, x: Tensor) -> Tensor:
        source = as_map(x)
        return as_image(self.conv(source, addend=source if self.conv.ending is endings.gate else None))


def fuse_realplksr(net: Any) -> None:
    for block in (layer for layer in net.feats if hasattr(layer, "channel_mixer")):
        widen, _, narrow = block.channel_mixer
        block.channel_mixer = nn.Sequential(_Ended(widen, endings.mish), narrow)
        if not isinstance(block.attn, nn.Identity):
            block.attn = _Ended(block.attn.f[0], endings.gate)
