"""SwinIR, spandrel's or BasicSR's, arranged for inference on a CPU."""

from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels.swin_blocks import change_in_place
from supgan_model.inference.tiling import spans

from .rewriting import Upsampler, esrgan_upsampler

_ROWS, _REACH = 128, 2  # of a group's convolutions
_BYTES_PER_FEATURE = 13.0  # three maps of floats (the stem's, a group's input and its blocks'), and a band


def _group(group: Any, x: Tensor, size: tuple[int, int]) -> Tensor:
    """It adds to `x` itself, a band of rows at a time."""
    changed = x.clone(memory_format=torch.contiguous_format)
    for block in group.residual_group.blocks:
        change_in_place(block, changed, size)
    features, result = (tokens.unflatten(1, size).permute(0, 3, 1, 2) for tokens in (changed, x))
    for rows in spans(size[0], _ROWS, _REACH):
        result[:, :, rows.in_result(1)] += group.conv(features[:, :, rows.seen])[:, :, rows.in_tile(1)]
    return x


def rewrite_swinir(net: Any, kernels: ModuleType) -> float:
    """Change `net` in place. Returns the bytes that it then needs for each pixel."""
    for group in net.layers:
        group.forward = partial(_group, group)
    if net.patch_embed.norm is None:  # the groups would add to the stem's map, which is needed again
        net.patch_embed.norm = torch.clone
    if net.upsampler == "nearest+conv":
        doubling = [conv for name, conv in net.named_children() if name.startswith("conv_up")]
        layers = [layer for conv in doubling for layer in (nn.Upsample(scale_factor=2), conv, net.lrelu)]
        layers += [net.conv_hr, net.lrelu, net.conv_last]
        net.upsample, net.conv_last = esrgan_upsampler(layers, net.upscale, kernels, on_cpu=True), nn.Identity()
        net.upsampler = "pixelshuffle"  # the branch that calls `upsample`
    elif net.upsampler == "pixelshuffle":
        net.upsample = Upsampler(nn.Sequential(net.upsample, net.conv_last), net.upscale, tiled=True)
        net.conv_last = nn.Identity()
    return _BYTES_PER_FEATURE * net.embed_dim
