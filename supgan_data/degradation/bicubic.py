"""The bicubic reduction that super-resolution benchmarks are made with: MATLAB's `imresize`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .draws import Draws
from .options import DegradationOptions


def reduce_bicubic(image: Tensor, scale: int) -> Tensor:
    """Floats (..., H, W), with both sides multiples of `scale`, to (..., H / scale, W / scale). Not rounded."""
    for dim in (-2, -1):  # MATLAB mirrors the edges, where PyTorch would shorten the kernel
        size = image.shape[dim]
        steps = torch.arange(2 * scale, device=image.device) % (2 * size)
        inward = torch.minimum(steps, 2 * size - 1 - steps)
        before, after = image.index_select(dim, inward.flip(0)), image.index_select(dim, size - 1 - inward)
        image = torch.cat([before, image, after], dim)
    *batch, height, width = image.shape
    size_out = (height // scale, width // scale)
    reduced = F.interpolate(image.reshape(1, -1, height, width), size_out, mode="bicubic", antialias=True)
    return reduced.reshape(*batch, *size_out)[..., 2:-2, 2:-2]


def degrade(image: Tensor, options: DegradationOptions, draws: Draws) -> Tensor:
    if options.four_patch:
        return draws.resize(image, *(side // options.scale for side in image.shape[-2:]))
    return reduce_bicubic(image, options.scale)
