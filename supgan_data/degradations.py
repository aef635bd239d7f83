"""The degradation chains. Each takes a sharp batch, (B, 3, H, W), to (B, 3, H / scale, W / scale)."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from basicsr.data.degradations import bivariate_Gaussian, mesh_grid
from pydantic import AfterValidator, Field
from scipy.stats import ortho_group
from torch import Tensor

from .bicubic import reduce_bicubic
from .draws import Draws
from .noise import gaussian_noise, poisson_noise
from .operators import blur, from_levels, to_levels, unsharp_mask
from .options import Block, Number, Ordered, Probability, Range, Weight


def _not_all_zero(chances: tuple[float, ...]) -> tuple[float, ...]:
    if not sum(chances):
        raise ValueError("needs a chance above 0")
    return chances


Chances = Annotated[tuple[Weight, Weight, Weight], AfterValidator(_not_all_zero)]
Factors = tuple[Annotated[float, Field(gt=0, le=1), Number], Annotated[float, Field(ge=1, le=8), Number]]
Quality = Annotated[float, Field(ge=1, le=100), Number]
Qualities = Annotated[tuple[Quality, Quality], Ordered]
_GREY = np.array([[1, 0, 0]] * 3)  # the mixing that gives all channels one noise
_MILD_SHARE = 0.25  # the full chain never leaves an input clean, so a small network learns to erase fine detail


class DegradationOptions(Block):
    scale: Annotated[int, Field(ge=1, le=16), Number] = 4
    """How many times the generator enlarges."""
    degradation: Literal["realesrgan", "bsrgan", "bicubic"] = "realesrgan"
    """How inputs are made. The keys from `resize_prob` to `mild_prob` apply only to `realesrgan`."""
    four_patch: bool = True
    """Resize each quadrant with its own interpolation (§3.2)."""
    gt_usm: bool | None = None
    """Sharpen before degrading. By default only the `realesrgan` chain does."""
    resize_prob: Chances = (0.2, 0.7, 0.1)
    """The chances that the first resize enlarges, shrinks or keeps."""
    resize_range: Factors = (0.15, 1.5)
    """Its smallest and largest factor."""
    gaussian_noise_prob: Probability = 0.5
    """The chance of Gaussian noise; otherwise it is Poisson noise."""
    noise_range: Range = (1, 30)
    """Range of the Gaussian's σ, in levels of 255."""
    poisson_scale_range: Range = (0.05, 3)
    """Range of the Poisson noise's strength."""
    gray_noise_prob: Probability = 0.4
    """The chance that a sample's noise is grey."""
    jpeg_range: Qualities = (30, 95)
    """Range of the JPEG quality."""
    second_blur_prob: Probability = 0.8
    """The chance that the second order blurs."""
    resize_prob2: Chances = (0.3, 0.4, 0.3)
    resize_range2: Factors = (0.3, 1.2)
    gaussian_noise_prob2: Probability = 0.5
    noise_range2: Range = (1, 25)
    poisson_scale_range2: Range = (0.05, 2.5)
    gray_noise_prob2: Probability = 0.4
    jpeg_range2: Qualities = (30, 95)
    mild_prob: Probability = 0
    """The share of batches that get each blur, random resize, noise and JPEG one time in four. Not in the papers."""


def degrade(gt: Tensor, kernels: Mapping[str, Tensor], options: DegradationOptions, draws: Draws) -> Tensor:
    """The inputs for a batch of ground truth. Both are uint8."""
    image = from_levels(gt)
    if options.degradation == "realesrgan" if options.gt_usm is None else options.gt_usm:
        image = unsharp_mask(image)
    if options.degradation == "realesrgan":
        return to_levels(high_order(image, kernels, options, draws))
    if options.degradation == "bsrgan":
        return to_levels(shuffled(image, options.scale, draws))
    if options.four_patch:
        return to_levels(draws.resize(image, *(side // options.scale for side in image.shape[-2:])))
    return to_levels(reduce_bicubic(image, options.scale))


def high_order(image: Tensor, kernels: Mapping[str, Tensor], options: DegradationOptions, draws: Draws) -> Tensor:
    """Real-ESRGAN's chain: blur, resize, noise and JPEG, twice, with a sinc filter near the end."""
    height, width = image.shape[-2:]
    low_height, low_width = height // options.scale, width // options.scale
    mild = options.mild_prob > 0 and draws.chance(options.mild_prob)

    def applies() -> bool:
        return not mild or draws.chance(_MILD_SHARE)

    def blurred(image: Tensor, kernel: str) -> Tensor:
        return blur(image, kernels[kernel]) if applies() else image

    def resized_and_noisy(image: Tensor, height: int, width: int, order: str) -> Tensor:
        factor = _resize_factor(options, order, draws) if applies() else 1
        image = draws.resize(image, height * factor, width * factor)
        return _add_noise(image, options, order, draws) if applies() else image

    def compressed(image: Tensor, qualities: tuple[float, float]) -> Tensor:
        return draws.jpeg(image, qualities) if applies() else image

    image = compressed(resized_and_noisy(blurred(image, "kernel1"), height, width, ""), options.jpeg_range)

    if draws.chance(options.second_blur_prob):
        image = blurred(image, "kernel2")
    image = resized_and_noisy(image, low_height, low_width, "2")
    compress_first = draws.chance(0.5)
    if compress_first:
        image = compressed(image, options.jpeg_range2)
    image = blurred(draws.resize(image, low_height, low_width), "sinc_kernel")
    return image if compress_first else compressed(image, options.jpeg_range2)


def _resize_factor(options: DegradationOptions, order: str, draws: Draws) -> float:
    chances, limits = getattr(options, f"resize_prob{order}"), getattr(options, f"resize_range{order}")
    up_down_keep = (draws.rng.uniform(1, limits[1]), draws.rng.uniform(limits[0], 1), 1.0)
    return float(draws.rng.choice(up_down_keep, p=np.divide(chances, sum(chances))))


def _add_noise(image: Tensor, options: DegradationOptions, order: str, draws: Draws) -> Tensor:
    grey = draws.each() < getattr(options, f"gray_noise_prob{order}")
    if draws.chance(getattr(options, f"gaussian_noise_prob{order}")):
        sigma = draws.each(*getattr(options, f"noise_range{order}")) / 255
        mixing = sigma[:, None, None] * np.where(grey[:, None, None], _GREY, np.eye(3))
        return gaussian_noise(image, draws.tensor(mixing), draws.noise)
    strength = draws.each(*getattr(options, f"poisson_scale_range{order}"))
    return poisson_noise(image, draws.tensor(strength), draws.tensor(grey), draws.noise)


def shuffled(image: Tensor, scale: int, draws: Draws) -> Tensor:
    """BSRGAN's chain: two blurs, two resizes, noise and JPEG in a random order, and a last JPEG."""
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
        return sigma * (np.eye(3) if kind < 0.4 else _GREY)
    return sigma * ortho_group.rvs(3, random_state=rng) * np.sqrt(rng.random(3))
