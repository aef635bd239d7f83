"""JPEG's losses for a batch, on any device: BasicSR's `DiffJPEG` in a few matrix products."""

from functools import cache

import numpy as np
import torch
from basicsr.utils.diffjpeg import c_table, y_table
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional as F

from .filters import mix_channels

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


@cache
def _constants(device: torch.device) -> list[Tensor]:
    basis = dct(np.eye(8), norm="ortho", axis=0)
    tables = np.stack([table.detach().numpy().ravel() for table in (y_table, c_table)])
    arrays = (255 * _TO_YCBCR, np.linalg.inv(255 * _TO_YCBCR), np.kron(basis, basis), tables)
    return [torch.tensor(array, dtype=torch.float32, device=device) for array in arrays]


def _quantise(planes: Tensor, steps: Tensor, basis: Tensor) -> Tensor:
    """Round the cosine coefficients of each 8×8 block of (B, C, H, W) to multiples of `steps`, (B, 64)."""
    batch, channels, height, width = planes.shape
    blocks = planes.reshape(batch, channels * height // 8, 8, width // 8, 8).transpose(2, 3)
    coefficients = blocks.reshape(batch, -1, 64) @ basis.T
    coefficients.div_(steps[:, None]).round_().mul_(steps[:, None])
    return (coefficients @ basis).view(blocks.shape).transpose(2, 3).reshape(planes.shape)


def jpeg(image: Tensor, quality: Tensor) -> Tensor:
    """Compress and decode (B, 3, H, W) with 4:2:0 chroma, at a `quality`, (B,), from 1 to 100."""
    height, width = image.shape[-2:]
    to_ycbcr, to_rgb, basis, tables = _constants(image.device)
    factor = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
    steps = (factor[:, None, None] * tables).clamp_(min=1)  # as in real files; a step of 0 would give NaN

    # As real encoders do. BasicSR fills the last blocks with black, which leaves coloured bands along two edges.
    ycbcr = mix_channels(to_ycbcr, F.pad(image.clamp(0, 1), (0, -width % 16, 0, -height % 16), "replicate"))
    luma = _quantise(ycbcr[:, :1] - 128, steps[:, 0], basis).add_(128)
    chroma = _quantise(F.avg_pool2d(ycbcr[:, 1:], 2), steps[:, 1], basis)
    ycbcr = torch.cat((luma, F.interpolate(chroma, scale_factor=2.0)), 1)
    return mix_channels(to_rgb, ycbcr)[..., :height, :width].clamp(0, 1)
