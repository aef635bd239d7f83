"""Gaussian and shot noise for batches: float32 (B, 3, H, W) in [0, 1]. Nothing here waits for a GPU."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from .filters import mix_channels, to_uint8

_QUANTILES = 4096


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def gaussian_noise(image: Tensor, mixing: Tensor, generator: torch.Generator | None) -> Tensor:
    """Add noise whose covariance between channels is `mixing @ mixing.T`, (B, 3, 3)."""
    white = torch.randn(image.shape, generator=generator, device=image.device)
    return mix_channels(mixing, white).add_(image).clamp_(0, 1)


def poisson_noise(image: Tensor, strength: Tensor, grey: Tensor, generator: torch.Generator | None) -> Tensor:
    """Add shot noise times `strength`, (B,). Samples marked in `grey`, (B,), get the noise of their luminance."""
    share = _each(grey).float()
    luminance = 0.2989 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]
    levels = to_uint8(image.lerp(luminance, share))
    photons = photon_counts(levels)
    noise = count_errors(levels, photons, generator)
    return noise.lerp(noise[:, :1], share).mul_(_each(strength / photons)).add_(image).clamp_(0, 1)


def photon_counts(levels: Tensor) -> Tensor:
    """The photons of a white pixel, (B,): each sample's number of distinct levels, up to a power of two."""
    flat = levels.flatten(1)
    if flat.is_cpu:  # `bincount` would wait for a GPU
        distinct = torch.stack([sample.bincount().count_nonzero() for sample in flat])
    else:
        distinct = torch.zeros((len(flat), 256), device=flat.device).scatter_(1, flat.long(), 1.0).sum(1)
    return torch.exp2(torch.log2(distinct - 0.5).ceil().clamp(min=0))


def count_errors(levels: Tensor, photons: Tensor, generator: torch.Generator | None) -> Tensor:
    """For each level, a Poisson count of photons less its mean."""
    if not levels.is_cpu:
        expected = levels * _each(photons / 255)
        return torch.poisson(expected, generator).sub_(expected)
    # PyTorch's CPU sampler costs more than any other step of the chain. There are only 256 distributions to draw from.
    words = torch.empty(-(-levels.numel() // 4), dtype=torch.int64).random_(generator=generator)  # four draws in each
    places = words.view(torch.int16)[: levels.numel()].view(levels.shape).bitwise_and_(_QUANTILES - 1).int()
    places.add_(levels.int(), alpha=_QUANTILES)
    errors = torch.empty(levels.shape)
    for count, place, error in zip(photons.tolist(), places.flatten(1), errors.flatten(1), strict=True):
        torch.index_select(error_quantiles(count).flatten(), 0, place, out=error)
    return errors


@cache
def error_quantiles(photons: float) -> Tensor:
    """(256, 4096): equally likely errors for each level. No cumulative probability is off by more than 1/8192."""
    means = torch.arange(256, dtype=torch.float64)[:, None] * photons / 255
    cumulative = torch.special.gammaincc(torch.arange(1, 400, dtype=torch.float64), means)
    middles = (torch.arange(_QUANTILES, dtype=torch.float64).repeat(256, 1) + 0.5) / _QUANTILES
    return (torch.searchsorted(cumulative, middles) - means).float()


GREY = np.array([[1, 0, 0]] * 3)  # the mixing that gives all channels one noise
