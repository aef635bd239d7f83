"""BSRGAN's chain."""

import math

import numpy as np
from basicsr.data.degradations import bivariate_Gaussian, mesh_grid
from scipy.stats import ortho_group
from torch import Tensor

from .draws import Draws
from .filters import blur
from .noise import GREY, gaussian_noise
from .options import DegradationOptions


def degrade(image: Tensor, options: DegradationOptions, draws: Draws) -> Tensor:
    """BSRGAN's chain: two blurs, two resizes, noise and JPEG in a random order, and a last JPEG."""
    scale = options.scale
    low_height, low_width = (side // scale for side in image.shape[-2:])
    if scale == 4 and draws.chance(0.25):
        image, scale = draws.resize(image, 2 * low_height, 2 * low_width), 2
    resized = False
    for operation in draws.rng.permutation(["blur", "blur", "resize", "resize", "noise", "jpeg"]):
        if operation == "blur":
            image = blur(image, draws.tensor(np.stack([_bsrgan_kernel(scale, draws.rng) for _ in range(len(image))])))
        elif operation == "resize":
            image = draws.resize(image, low_height, low_width) if resized else _shrink(image, scale, draws)
            image, resized = image.clamp(0, 1), True
        elif operation == "noise":
            mixing = np.stack([_bsrgan_mixing(draws.rng) for _ in range(len(image))])
            image = gaussian_noise(image, draws.tensor(mixing), draws.noise)
        elif draws.chance(0.9):
            image = draws.jpeg(image, (30, 95))
    return draws.jpeg(image, (30, 95))


def _bsrgan_kernel(scale: int, rng: np.random.Generator) -> np.ndarray:
    size = 2 * int(rng.integers(3, 13)) + 1
    sigmas = np.sqrt(rng.uniform(0, 4 + scale, 2)) if rng.random() < 0.5 else [rng.uniform(0, 2 + 0.2 * scale)] * 2
    kernel = bivariate_Gaussian(size, *np.maximum(sigmas, 0.01), rng.uniform(0, math.pi), isotropic=False)
    return np.pad(kernel, (25 - size) // 2)


def _shrink(image: Tensor, scale: int, draws: Draws) -> Tensor:
    if draws.chance(0.75):
        factor = draws.rng.uniform(1, 2 * scale)
        return draws.resize(image, image.shape[-2] / factor, image.shape[-1] / factor)
    # Every s-th pixel, after a Gaussian that is centred on the s×s block that the pixel stands for.
    distances = ((mesh_grid(25)[0] - (scale - 1) / 2) ** 2).sum(-1)
    kernels = np.exp(-distances / (2 * draws.each(0.1, 0.6 * scale)[:, None, None] ** 2))
    return blur(image, draws.tensor(kernels / kernels.sum((1, 2), keepdims=True)))[..., ::scale, ::scale]


def _bsrgan_mixing(rng: np.random.Generator) -> np.ndarray:
    kind, sigma = rng.random(), rng.uniform(2, 25) / 255
    if kind < 0.8:
        return sigma * (np.eye(3) if kind < 0.4 else GREY)
    return sigma * ortho_group.rvs(3, random_state=rng) * np.sqrt(rng.random(3))
