"""Blur, sharpening and colour mixing for batches: float32 (B, 3, H, W) in [0, 1], on any device.

Nothing here waits for the device, and nothing is a convolution: sizes change at every step, and cuDNN would tune
itself anew for each.
"""

from functools import cache, lru_cache

import cv2
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional as F

_TAPS, _BAND = 51, 64  # of the sharpening's blur, and the rows of its matrix at a time


def mirror(image: Tensor, margin: int) -> Tensor:
    while margin:
        step = min(margin, min(image.shape[-2:]) - 1)
        image = F.pad(image, (step or margin,) * 4, "reflect" if step else "replicate")
        margin -= step or margin
    return image


def blur(image: Tensor, kernels: Tensor) -> Tensor:
    """Filter each sample with its own kernel, (B, k, k), or all with one, (1, k, k). Edges are mirrored."""
    height, width = image.shape[-2:]
    padded = mirror(image, kernels.shape[-1] // 2)
    size = [16 * next_fast_len(-(-side // 16), real=True) for side in padded.shape[-2:]]  # few sizes, few FFT plans
    spectrum = torch.fft.rfft2(padded, size)
    spectrum *= torch.fft.rfft2(kernels[:, None], size).conj()
    return torch.fft.irfft2(spectrum, size)[..., :height, :width]


@cache
def _sharpening_kernel(device: torch.device) -> Tensor:
    line = cv2.getGaussianKernel(_TAPS, 0)
    return torch.tensor(line @ line.T, dtype=torch.float32, device=device)[None]


@lru_cache(16)
def _smoothing_matrix(length: int) -> Tensor:
    """The sharpening's blur along one axis, with its edges mirrored."""
    return torch.from_numpy(cv2.GaussianBlur(torch.eye(length).numpy(), (1, _TAPS), 0))


def _smooth(image: Tensor) -> Tensor:
    if image.device.type != "cpu":
        return blur(image, _sharpening_kernel(image.device))
    planes = image.flatten(0, 1)
    with torch.autocast("cpu", enabled=False):
        for _ in range(2):  # down the rows, and then down the columns
            matrix, parts = _smoothing_matrix(planes.shape[2]), []
            for start in range(0, len(matrix), _BAND):
                near = slice(max(start - _TAPS // 2, 0), start + _BAND + _TAPS // 2)
                parts.append(matrix[start : start + _BAND, near] @ planes[..., near].mT)
            planes = torch.cat(parts, 1)
    return planes.view(image.shape)


def unsharp_mask(image: Tensor) -> Tensor:
    """Real-ESRGAN's sharpening: add half of the detail, where it exceeds 10 levels."""
    detail = image - _smooth(image)
    mask = _smooth(detail.abs().gt_(10 / 255))
    return torch.lerp(image, torch.add(image, detail, alpha=0.5).clamp_(0, 1), mask)


def mix_channels(matrices: Tensor, image: Tensor) -> Tensor:
    """Multiply every pixel by a (3, 3) matrix, or by its sample's of (B, 3, 3)."""
    return torch.bmm(matrices.expand(len(image), 3, 3), image.flatten(2)).view(image.shape)


def from_levels(levels: Tensor) -> Tensor:
    """Bytes to floats in [0, 1]. On a CPU, dividing the bytes themselves takes ten times as long."""
    return levels.to(torch.float32, copy=True).div_(255)


def to_uint8(image: Tensor) -> Tensor:
    """Floats from 0 to 1 as a saved file would hold them."""
    if image.dtype == torch.uint8:
        return image
    return (image.float() * 255).round_().clamp_(0, 255).to(torch.uint8)
