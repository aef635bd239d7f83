"""Convolutions with large kernels, such as PLKSR's, by FFTs of overlapping patches, in float32.

On a CPU that is twice as fast as oneDNN, whose gradient for such kernels is a plain loop and takes minutes.
"""

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional as F

_SMALLEST = 11
_MOST_SPECTRA = 1024  # inputs × outputs: each is as large as a patch


def gains(weight: Tensor) -> bool:
    return weight.shape[2] >= _SMALLEST and weight.shape[:2].numel() <= _MOST_SPECTRA


class Spectra:
    """A convolution that keeps the size. Each patch gives `step` × `step` pixels."""

    def __init__(self, weight: Tensor, bias: Tensor | None, step: int = 32) -> None:
        taps = weight.shape[2]
        self.bias, self.reach = bias, taps // 2
        self.side = next_fast_len(step + taps - 1, real=True)
        self.step = self.side - taps + 1
        # The taps are few, so their spectra are quicker as two products than as transforms of the padded kernel.
        down, across = (transform(torch.eye(taps, self.side)).conj() for transform in (torch.fft.fft, torch.fft.rfft))
        spectra = down.T @ weight.contiguous().to(torch.complex64) @ across
        self.spectra = spectra.flatten(2).permute(2, 1, 0).contiguous()

    def __call__(self, images: Tensor) -> Tensor:
        (height, width), reach, side, step = images.shape[2:], self.reach, self.side, self.step
        with torch.autocast("cpu", enabled=False):
            padded = F.pad(images.float(), (reach, reach + -width % step, reach, reach + -height % step))
            patches = padded.unfold(2, side, step).unfold(3, side, step).movedim(1, 3)
            points = torch.fft.rfft2(patches).flatten(0, 2).flatten(2).permute(2, 0, 1).contiguous()
            products = (points @ self.spectra).permute(1, 2, 0).unflatten(2, (side, -1))
            pixels = torch.fft.irfft2(products, (side, side))[..., :step, :step].unflatten(0, patches.shape[:3])
            maps = pixels.permute(0, 1, 4, 2, 5, 3).flatten(3, 4).flatten(1, 2)[:, :height, :width]
            return (maps.contiguous() if self.bias is None else maps + self.bias).permute(0, 3, 1, 2)
