"""Blur, sharpening, resizing and noise for batches: float32 (B, 3, H, W) in [0, 1], on any device.

Nothing here waits for the device, and nothing is a convolution: sizes change at every step, and cuDNN would tune
itself anew for each.
"""

from functools import cache
from itertools import product

import cv2
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional as F

MODES = ("area", "bilinear", "bicubic")
# Every way to give modes to (top left, top right, bottom left, bottom right) with neighbours unlike.
PATCH_LAYOUTS = [(a, b, c, d) for a, b, c, d in product(range(3), repeat=4) if a not in (b, c) and d not in (b, c)]


def _mirror(image: Tensor, margin: int) -> Tensor:
    while margin:
        step = min(margin, min(image.shape[-2:]) - 1)
        image = F.pad(image, (step or margin,) * 4, "reflect" if step else "replicate")
        margin -= step or margin
    return image


def blur(image: Tensor, kernels: Tensor) -> Tensor:
    """Filter each sample with its own kernel, (B, k, k), or all with one, (1, k, k). Edges are mirrored."""
    height, width = image.shape[-2:]
    padded = _mirror(image, kernels.shape[-1] // 2)
    size = [16 * next_fast_len(-(-side // 16), real=True) for side in padded.shape[-2:]]  # few sizes, few FFT plans
    spectrum = torch.fft.rfft2(padded, size)
    spectrum *= torch.fft.rfft2(kernels[:, None], size).conj()
    return torch.fft.irfft2(spectrum, size)[..., :height, :width]


@cache
def _sharpening_kernel(device: torch.device) -> Tensor:
    line = cv2.getGaussianKernel(51, 0)
    return torch.tensor(line @ line.T, dtype=torch.float32, device=device)[None]


def _smooth(image: Tensor) -> Tensor:
    if image.device.type != "cpu":
        return blur(image, _sharpening_kernel(image.device))
    planes = image.contiguous().flatten(0, 1)
    smooth = torch.empty_like(planes)
    for plane, result in zip(planes.numpy(), smooth.numpy(), strict=True):
        cv2.GaussianBlur(plane, (51, 51), 0, dst=result)
    return smooth.view(image.shape)


def unsharp_mask(image: Tensor) -> Tensor:
    """Real-ESRGAN's sharpening: add half of the detail, where it exceeds 10 levels."""
    detail = image - _smooth(image)
    mask = _smooth((detail.abs() > 10 / 255).float())
    return torch.lerp(image, torch.add(image, detail, alpha=0.5).clamp_(0, 1), mask)


def four_patch_resize(image: Tensor, size: tuple[int, int], modes: Tensor) -> Tensor:
    """§3.2: resize with a mode for each quadrant of each sample. `modes`, (B, 4), indexes `MODES` row by row.

    Every quadrant samples the grid of the whole picture, so nothing moves against the ground truth.
    """
    result, *others = (F.interpolate(image, size, mode=mode) for mode in MODES)
    row, column = size[0] // 2, size[1] // 2
    halves = product((slice(row), slice(row, None)), (slice(column), slice(column, None)))
    chosen = torch.empty((len(image), 1, *size), dtype=torch.uint8, device=image.device)
    for quadrant, (rows, columns) in enumerate(halves):
        chosen[..., rows, columns] = modes[:, quadrant, None, None, None]
    for index, other in enumerate(others, 1):
        result = torch.where(chosen == index, other, result)
    return result


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def mix_channels(matrices: Tensor, image: Tensor) -> Tensor:
    """Multiply every pixel by a (3, 3) matrix, or by its sample's of (B, 3, 3)."""
    return torch.bmm(matrices.expand(len(image), 3, 3), image.flatten(2)).view(image.shape)


def gaussian_noise(image: Tensor, mixing: Tensor, generator: torch.Generator | None) -> Tensor:
    """Add noise whose covariance between channels is `mixing @ mixing.T`, (B, 3, 3)."""
    white = torch.randn(image.shape, generator=generator, device=image.device)
    return mix_channels(mixing, white).add_(image).clamp_(0, 1)


def photon_counts(levels: Tensor) -> Tensor:
    """The photons of a white pixel, (B,): each sample's number of distinct levels, up to a power of two."""
    flat = levels.flatten(1).long()
    distinct = torch.zeros((len(flat), 256), device=flat.device).scatter_(1, flat, 1.0).sum(1)
    return torch.exp2(torch.log2(distinct - 0.5).ceil().clamp(min=0))


def poisson_noise(image: Tensor, strength: Tensor, grey: Tensor, generator: torch.Generator | None) -> Tensor:
    """Add shot noise times `strength`, (B,). Samples marked in `grey`, (B,), get the noise of their luminance."""
    luminance = 0.2989 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]
    levels = to_levels(torch.where(_each(grey), luminance, image))
    photons = _each(photon_counts(levels))
    expected = levels * (photons / 255)
    noise = torch.poisson(expected, generator).sub_(expected)
    return torch.addcmul(image, torch.where(_each(grey), noise[:, :1], noise), _each(strength) / photons).clamp_(0, 1)


def to_levels(image: Tensor) -> Tensor:
    return (image * 255).round_().clamp_(0, 255).to(torch.uint8)
