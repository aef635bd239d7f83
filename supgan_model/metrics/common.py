"""What the metrics share: pictures as tensors, luma, and filters.

A metric takes a picture in either of two forms. A NumPy array is BasicSR's: BGR, 0 to 255. A tensor is RGB,
(3, H, W), bytes or floats from 0 to 1, and is scored on its own device.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from supgan_data.degradation.filters import to_uint8

MetricInput = np.ndarray | Tensor
InputOrder = Literal["HWC", "CHW", "HW"]


class Unscorable(ValueError):
    """The metric has no value for this picture. The message says why."""


def unit_range(image: Tensor) -> Tensor:
    return image / 255 if image.dtype == torch.uint8 else image.float()


def as_levels(picture: MetricInput, input_order: InputOrder = "HWC", crop_border: int = 0) -> Tensor:
    """RGB or grey, (3 or 1, H, W), from 0 to 255."""
    if isinstance(picture, Tensor):
        image = to_uint8(picture).to("cpu" if picture.is_mps else picture.device)  # Metal has no float64
    elif picture.ndim == 2:
        image = torch.from_numpy(picture[None].copy())
    else:
        planes = picture if input_order == "CHW" else picture.transpose(2, 0, 1)
        image = torch.from_numpy(planes[2::-1].copy())
    return image[:, crop_border:-crop_border, crop_border:-crop_border] if crop_border else image


def as_pair(
    picture: MetricInput, reference: MetricInput | None, input_order: InputOrder, crop_border: int, least: int
) -> tuple[Tensor, Tensor]:
    """`as_levels` of both, which have one size, of at least `least` pixels a side."""
    if reference is None:
        raise Unscorable("has no reference")
    if picture.shape != reference.shape:
        sizes = ["{2}×{1}".format(*as_levels(one, input_order).shape) for one in (picture, reference)]
        raise Unscorable(f"is {sizes[0]}, but its reference is {sizes[1]}")
    image = as_levels(picture, input_order, crop_border)
    if min(image.shape[1:]) < least:
        raise Unscorable(f"is under {least + 2 * crop_border} px a side")
    return image, as_levels(reference, input_order, crop_border).to(image.device)


def luma(image: Tensor) -> Tensor:
    """Y of MATLAB's YCbCr, (1, H, W), from 16 to 235. It rounds where BasicSR does, so that ties fall alike."""
    if len(image) == 1:
        return image.float()
    red, green, blue = (plane.float().div(255).double() for plane in image)
    y = red.mul_(65.481).add_(green, alpha=128.553).add_(blue, alpha=24.966).add_(16)
    return y.div_(255).float().mul_(255)[None]


def bands(image: Tensor, overlap: int = 0, multiple: int = 1) -> Iterator[Tensor]:
    """(..., H, W) as strips that share `overlap` rows: small enough for a CPU's cache, or to bound a GPU's memory."""
    height, width = image.shape[-2:]
    pixels = 2**16 if image.is_cpu else 2**22
    rows = max(pixels // width, 4 * overlap)
    rows = max(rows // multiple, 1) * multiple
    for top in range(0, height - overlap, rows):
        yield image[..., top : top + rows + overlap, :]


def gaussian(size: int, sigma: float) -> list[float]:
    taps = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return list(taps / taps.sum())


def blur(image: Tensor, taps: Sequence[float]) -> Tensor:
    """A separable filter over (..., H, W), where it fits whole. In float64, sums of shifts beat `conv2d` by far."""
    for dim in (-2, -1):
        size = image.shape[dim] - len(taps) + 1
        total = image.narrow(dim, 0, size) * taps[0]
        for shift, tap in enumerate(taps[1:], 1):
            total.add_(image.narrow(dim, shift, size), alpha=tap)
        image = total
    return image
