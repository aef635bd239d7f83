"""What ordinary pictures have been through: a reduction, and perhaps light blur, noise and one compression.

Real-ESRGAN's chain leaves no input clean, which teaches a small network that all fine detail is noise. Here each
sample has draws of its own.
"""

import cv2
import numpy as np
import torch
from scipy.fft import dct, idct
from torch import Tensor
from torch.nn import functional as F

from supgan_data.resizing import MODES, quadrants

from .draws import Draws
from .filters import blur, from_levels, mirror, mix_channels, to_uint8
from .noise import GREY
from .options import DegradationOptions, Everyday

_REACH = 6  # of a kernel, in input pixels: a cubic's two, and the blur's tail


def degrade(image: Tensor, options: DegradationOptions, draws: Draws) -> Tensor:
    settings = options.everyday
    worn = draws.each() >= settings.clean_prob
    image = _reduce(image, draws.tensor(_kernels(worn, options.scale, settings, draws)), options.scale)
    image = image + _noise(image, worn & (draws.each() < settings.noise_prob), settings, draws)
    return _compress(image, worn & (draws.each() < settings.codec_prob), settings, draws)


def _interpolations(distance: np.ndarray, lobe: np.ndarray) -> dict[str, np.ndarray]:
    """Each mode's weights at distances from 0 up. The cubic's `lobe` is -0.5 in Pillow, and near -0.9 like Lanczos."""
    near = (lobe + 2) * distance**3 - (lobe + 3) * distance**2 + 1
    cubic = np.select([distance < 1, distance < 2], [near, lobe * (distance - 1) * (distance - 2) ** 2])
    return {"area": distance <= 0.5, "bilinear": np.maximum(1 - distance, 0), "bicubic": cubic}


def _kernels(worn: np.ndarray, scale: int, settings: Everyday, draws: Draws) -> np.ndarray:
    """(B, 4, taps): each quadrant's filter along one axis, with the sample's blur and sharpening in it."""
    count = (2 * _REACH + 1) * scale
    width = np.where(draws.each() < 0.2, draws.each(0.55, 1), 1)  # a narrow kernel aliases, as careless resizing does
    distance = abs(np.arange(count) - (count - 1) / 2) / np.maximum(width * scale, 1)[:, None]
    modes = _interpolations(distance, draws.each(-0.9, -0.45)[:, None])
    taps = np.take_along_axis(np.stack([modes[mode] for mode in MODES], 1), draws.layouts()[..., None], 1)

    def gaussian(sigma: np.ndarray) -> np.ndarray:
        """What it leaves of each cosine, (B, taps)."""
        return np.exp(-(np.outer(sigma * scale, np.pi * np.arange(count) / count) ** 2) / 2)

    blurred, sharpened = (worn & (draws.each() < chance) for chance in (settings.blur_prob, settings.sharpen_prob))
    gains = gaussian(blurred * draws.each(*settings.blur_sigma))
    gains *= 1 + (sharpened * draws.each(0.2, 0.8))[:, None] * (1 - gaussian(draws.each(0.6, 1.2)))
    return idct(dct(taps / taps.sum(2, keepdims=True)) * gains[:, None])


def _reduce(image: Tensor, taps: Tensor, scale: int) -> Tensor:
    """(B, C, H, W) by `scale`, each quadrant of each sample with its own filter of `taps`, (B, 4, taps)."""
    batch, channels, height, width = image.shape
    planes = mirror(image, _REACH * scale).reshape(1, batch * channels, -1, width + 2 * _REACH * scale)
    result = image.new_empty(batch * channels, height // scale, width // scale)
    for line, spans in zip(taps.repeat_interleave(channels, 0).unbind(1), quadrants(*result.shape[1:]), strict=True):
        if all(span.stop > span.start for span in spans):
            rows, columns = (slice(span.start * scale, (span.stop + 2 * _REACH) * scale) for span in spans)
            part = F.conv2d(planes[..., rows, columns], line[:, None, :, None], stride=(scale, 1), groups=len(line))
            result[:, spans[0], spans[1]] = F.conv2d(part, line[:, None, None], stride=(1, scale), groups=len(line))[0]
    return result.unflatten(0, (batch, channels))


def _noise(image: Tensor, noisy: np.ndarray, settings: Everyday, draws: Draws) -> Tensor:
    strong = draws.each() < settings.strong_noise_prob
    sigma = noisy * np.where(strong, draws.each(*settings.strong_noise_range), draws.each(*settings.noise_range)) / 255
    mixing = sigma[:, None, None] * np.where(draws.each()[:, None, None] < 0.25, GREY, np.eye(3))
    # A camera's noise is grainy: demosaicing spreads it over neighbouring pixels.
    spread = (draws.each() < 0.2) * draws.each(0.05, 0.35)
    line = np.stack([spread, np.ones_like(spread), spread], 1) / np.sqrt(1 + 2 * spread**2)[:, None]
    white = torch.randn(image.shape, generator=draws.noise, device=image.device)
    return mix_channels(draws.tensor(mixing), blur(white, draws.tensor(line[:, :, None] * line[:, None])))


def _compress(image: Tensor, chosen: np.ndarray, settings: Everyday, draws: Draws) -> Tensor:
    """The codecs run on the host, so a GPU has to hand the small pictures over."""
    pictures = to_uint8(image).flip(1).permute(0, 2, 3, 1).contiguous().cpu().numpy()
    webp, full_colour = draws.each() < settings.webp_prob, draws.each() < 0.2
    qualities = draws.each(*settings.quality_range).round().astype(int).tolist()
    for index in np.flatnonzero(chosen):
        if webp[index]:
            suffix, flags = ".webp", [cv2.IMWRITE_WEBP_QUALITY, qualities[index]]
        else:
            suffix, flags = ".jpg", [cv2.IMWRITE_JPEG_QUALITY, qualities[index]]
            if full_colour[index]:
                flags += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        pictures[index] = cv2.imdecode(cv2.imencode(suffix, pictures[index], flags)[1], cv2.IMREAD_COLOR)
    return from_levels(draws.tensor(pictures)).permute(0, 3, 1, 2).flip(1).contiguous()
