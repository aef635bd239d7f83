"""SPAN and RealPLKSR, with their activations and gates as part of the convolutions."""

from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels import endings
from supgan_arch.kernels.winograd import Conv, as_image, as_map


def _fused(conv: Any, ending: endings.Ending) -> Conv:
    return Conv(conv.weight, conv.bias, ending=ending)


class FusedSPAN:
    """It mixes four maps by a 1×1 convolution. Two come straight from convolutions, which take that on."""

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
        of_stem, of_last, self.of_early, self.of_inner = net.conv_cat.weight.flatten(1).chunk(4, 1)
        self.mixed_stem, self.mixed_last = (
            Conv(torch.tensordot(mix, conv.weight, 1), mix @ conv.bias + net.conv_cat.bias / 2)
            for mix, conv in ((of_stem, net.conv_1.eval_conv), (of_last, net.conv_2.eval_conv))
        )

    def forward(self, image: Tensor) -> Tensor:
        net = self.net
        image = (image - net.mean) * net.img_range if net.is_norm else image
        x, mixed = as_map(net.conv_1(image)), self.mixed_stem(as_map(image)).contiguous()
        for index, (first, second, third) in enumerate(self.blocks):
            inner = first(x)
            x = third(second(inner), addend=x)
            if index == 0:
                mixed.flatten(0, 1).addmm_(x.flatten(0, 1), self.of_early.T)
        mixed.flatten(0, 1).addmm_(inner.flatten(0, 1), self.of_inner.T)
        return net.upsampler(as_image(self.mixed_last(x, addend=mixed)))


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
