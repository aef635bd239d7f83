"""NIQE (Mittal et al. 2013), with the pristine model that BasicSR ships, over many blocks at once."""

from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np
import torch
from basicsr.utils.matlab_functions import imresize
from scipy.special import gamma
from torch import Tensor
from torch.nn import functional as F

from supgan_data.degradation.bicubic import reduce_bicubic
from supgan_data.options import Count

from .common import InputOrder, MetricInput, Unscorable, as_levels, bands, blur, gaussian, luma

BLOCK = 96
_WINDOW = gaussian(7, 7 / 6)
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))
_SHAPES = np.arange(0.2, 10.001, 0.001)
_RATIOS = gamma(2 / _SHAPES) ** 2 / (gamma(1 / _SHAPES) * gamma(3 / _SHAPES))
_RATIO_BOUNDS = (_RATIOS[1:] + _RATIOS[:-1]) / 2


def supgan_niqe(
    img: MetricInput,
    img2: MetricInput | None = None,
    *,
    crop_border: Count = 0,
    input_order: InputOrder = "HWC",
    convert_to: Literal["y", "gray"] = "y",
) -> float:
    """How far the picture's statistics are from those of natural photos. Lower is better. `img2` is not used."""
    image = as_levels(img, input_order, crop_border)
    rows, columns = (side // BLOCK for side in image.shape[1:])
    if rows * columns < 2:
        raise Unscorable(f"is smaller than two blocks of {BLOCK} px")
    to_grey = luma if convert_to == "y" or len(image) == 1 else _grey
    grey = torch.cat([to_grey(band).round() for band in bands(image[:, : rows * BLOCK, : columns * BLOCK])], 1)
    fine = _block_moments(grey, BLOCK)
    coarse = _block_moments(_halve(grey, flat_share=1 - fine[3:, :, 0].sum(0).min()), BLOCK // 2)
    return _distance(_features(np.concatenate([fine, coarse], 2)))


def _halve(grey: Tensor, flat_share: float) -> Tensor:
    """The second scale. `flat_share` is the largest share of a block that is exactly flat.

    In flat areas, the last-bit noise of BasicSR's resize moves the score of a chart by up to a whole point. To agree
    with it there, such pictures go through that slower resize.
    """
    if flat_share > 0.1:
        return imresize(grey.cpu() / 255, 0.5).to(grey.device) * 255
    return reduce_bicubic(grey / 255, 2) * 255


def _grey(image: Tensor) -> Tensor:
    return (0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2])[None]


def _normalise(padded: Tensor) -> Tensor:
    """Eq. 1 to 3: (H + 6, W + 6) to (H, W), less the local mean and over the local deviation.

    The sums are in float64 and then rounded, as BasicSR's are. A flat area must give exactly zero: the fit counts
    signs, so rounding noise there would move the score by tenths.
    """
    precise = padded.double()
    mean = blur(precise, _WINDOW).float()
    deviation = blur(precise.square_(), _WINDOW).float().sub_(mean.square()).abs_().sqrt_()
    return (padded[3:-3, 3:-3] - mean).div_(deviation.add_(1))


def _block_moments(grey: Tensor, size: int) -> np.ndarray:
    """(1, H, W) to (5 moments, blocks, 5 maps): the normalised block, and its product with each neighbour."""
    moments = []
    for band in bands(F.pad(grey, (3, 3, 3, 3), mode="replicate")[0], overlap=6, multiple=size):
        blocks = _normalise(band).unfold(0, size, size).unfold(1, size, size).reshape(-1, size, size)
        products = (blocks.roll(shift, (1, 2)).mul_(blocks) for shift in _NEIGHBOURS)
        moments.append(torch.stack([_moments(blocks, size), *(_moments(product, size) for product in products)], 2))
    return torch.cat(moments, 1).cpu().double().numpy()


def _moments(blocks: Tensor, size: int) -> Tensor:
    """(5, blocks): the means of |x|, of x² left and right of zero, and the shares of x that lie left and right."""
    values = blocks.flatten(1)
    left, right = values.clamp(max=0), values.clamp(min=0)
    absolute = right.sum(1) - left.sum(1)
    squares = [torch.linalg.vector_norm(side, dim=1).square() for side in (left, right)]
    return torch.stack([absolute, *squares, -left.sign_().sum(1), right.sign_().sum(1)]) / size**2


def _features(moments: np.ndarray) -> np.ndarray:
    """Eq. 6 to 8: fit an asymmetric generalised Gaussian to each map. (5, blocks, 10) to (blocks, 36)."""
    absolute, left_square, right_square, left_share, right_share = moments
    with np.errstate(divide="ignore", invalid="ignore"):  # a flat block has no fit, and is left out later
        left, right = np.sqrt(left_square / left_share), np.sqrt(right_square / right_share)
        skew = left / right
        ratio = absolute**2 / (left_square + right_square) * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = _SHAPES[np.searchsorted(_RATIO_BOUNDS, np.nan_to_num(ratio))]
    left, right = np.sqrt(gamma(1 / shape) / gamma(3 / shape)) * [left, right]
    fits = np.stack([shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right], 2)
    fits[:, ::5, 1] = (left + right)[:, ::5] / 2  # the block itself gives a shape and one width
    return np.delete(fits.reshape(-1, 2, 20), [2, 3], 2).reshape(-1, 36)


def _distance(features: np.ndarray) -> float:
    """Eq. 10, between the blocks' Gaussian and the pristine one."""
    whole = features[~np.isnan(features).any(1)]
    if len(whole) < 2:
        raise Unscorable(f"is flat: fewer than two blocks of {BLOCK} px have any detail")
    mean, covariance = _pristine()
    gap = mean - np.nanmean(features, 0)
    return float(np.sqrt(gap @ np.linalg.solve((covariance + np.cov(whole, rowvar=False)) / 2, gap)))


@cache
def _pristine() -> tuple[np.ndarray, np.ndarray]:
    with (files("basicsr.metrics") / "niqe_pris_params.npz").open("rb") as file, np.load(file) as model:
        return model["mu_pris_param"][0], model["cov_pris_param"]
