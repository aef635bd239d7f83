"""Real-ESRGAN's chain."""

import numpy as np
from torch import Tensor

from .draws import Draws
from .filters import blur
from .noise import GREY, gaussian_noise, poisson_noise
from .options import DegradationOptions

_MILD_SHARE = 0.25  # the full chain never leaves an input clean, so a small network learns to erase fine detail


def degrade(image: Tensor, options: DegradationOptions, draws: Draws) -> Tensor:
    """Real-ESRGAN's chain: blur, resize, noise and JPEG, twice, with a sinc filter near the end."""
    height, width = image.shape[-2:]
    low_height, low_width = height // options.scale, width // options.scale
    mild = options.mild_prob > 0 and draws.chance(options.mild_prob)

    def applies() -> bool:
        return not mild or draws.chance(_MILD_SHARE)

    def blurred(image: Tensor, kernel: str) -> Tensor:
        return blur(image, draws.kernels[kernel]) if applies() else image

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
        mixing = sigma[:, None, None] * np.where(grey[:, None, None], GREY, np.eye(3))
        return gaussian_noise(image, draws.tensor(mixing), draws.noise)
    strength = draws.each(*getattr(options, f"poisson_scale_range{order}"))
    return poisson_noise(image, draws.tensor(strength), draws.tensor(grey), draws.noise)
