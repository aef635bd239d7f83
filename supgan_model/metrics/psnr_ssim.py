"""PSNR and SSIM, with BasicSR's options and values."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from supgan_data.options import Count

from .common import InputOrder, MetricInput, as_pair, bands, blur, gaussian, luma

_WINDOW = gaussian(11, 1.5)


def supgan_psnr(
    img: MetricInput,
    img2: MetricInput | None = None,
    *,
    crop_border: Count = 0,
    input_order: InputOrder = "HWC",
    test_y_channel: bool = False,
) -> float:
    """Peak signal-to-noise ratio in dB: infinite for equal pictures. Higher is better."""
    planes = _planes(*as_pair(img, img2, input_order, crop_border, least=1), test_y_channel, overlap=0)
    error = _mean((x - y).square_() for x, y in planes)
    return 10 * math.log10(255**2 / error) if error else math.inf


def supgan_ssim(
    img: MetricInput,
    img2: MetricInput | None = None,
    *,
    crop_border: Count = 0,
    input_order: InputOrder = "HWC",
    test_y_channel: bool = False,
) -> float:
    """Structural similarity (Wang et al. 2004), the mean over the channels. Higher is better."""
    planes = _planes(*as_pair(img, img2, input_order, crop_border, least=11), test_y_channel, overlap=10)
    return _mean(ssim_map(x, y) for x, y in planes)


def ssim_map(x: Tensor, y: Tensor) -> Tensor:
    """PAM-SRGAN's Eq. 16 in each Gaussian window: two planes (H, W), from 0 to 255, to (H - 10, W - 10)."""
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    mean_x, mean_y = blur(x, _WINDOW), blur(y, _WINDOW)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = blur(x * y, _WINDOW) - product, blur(x * x + y * y, _WINDOW) - squares
    return (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))


def _planes(image: Tensor, reference: Tensor, y_channel: bool, overlap: int) -> Iterator[tuple[Tensor, Tensor]]:
    for one, other in zip(bands(image, overlap), bands(reference, overlap), strict=True):
        if y_channel:
            one, other = luma(one), luma(other)
        yield from ((x.double(), y.double()) for x, y in zip(one, other, strict=True))


def _mean(parts: Iterator[Tensor]) -> float:
    sums, counts = zip(*((part.sum(), part.numel()) for part in parts), strict=True)
    return torch.stack(sums).sum().item() / sum(counts)
