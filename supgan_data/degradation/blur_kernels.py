"""The three blur kernels that Real-ESRGAN's chain needs for each sample."""

import math
import random
from typing import Annotated, Literal

import numpy as np
from basicsr.data.degradations import circular_lowpass_kernel, random_mixed_kernels
from pydantic import Field

from supgan_data.options import Block, Number, Ordered, Positive, Probability, Weight

Family = Literal["iso", "aniso", "generalized_iso", "generalized_aniso", "plateau_iso", "plateau_aniso"]
Span = Annotated[tuple[Positive, Positive], Ordered]
KernelSize = Annotated[int, Field(ge=7, le=101), Number]
_FAMILIES: list[Family] = ["iso", "aniso", "generalized_iso", "generalized_aniso", "plateau_iso", "plateau_aniso"]
_SHARES = [0.45, 0.25, 0.12, 0.03, 0.12, 0.03]


class KernelOptions(Block):
    blur_kernel_size: KernelSize = 21
    """The first blur's kernel has an odd size from 7 up to this."""
    kernel_list: list[Family] = _FAMILIES
    """Its families."""
    kernel_prob: list[Weight] = _SHARES
    """The chance of each family."""
    sinc_prob: Probability = 0.1
    """The chance of a sinc filter in their place."""
    blur_sigma: Span = (0.2, 3)
    """Range of σ."""
    betag_range: Span = (0.5, 4)
    """Range of the generalised Gaussian's shape."""
    betap_range: Span = (1, 2)
    """Range of the plateau's shape."""
    blur_kernel_size2: KernelSize = 21
    kernel_list2: list[Family] = _FAMILIES
    kernel_prob2: list[Weight] = _SHARES
    sinc_prob2: Probability = 0.1
    blur_sigma2: Span = (0.2, 1.5)
    betag_range2: Span = (0.5, 4)
    betap_range2: Span = (1, 2)
    final_sinc_prob: Probability = 0.8
    """The chance of a last sinc filter, which adds ringing."""

    def kernel_problems(self) -> list[tuple[str, str]]:
        return [
            (f"kernel_prob{order}", f"needs one chance for each entry of kernel_list{order}, not all of them 0")
            for order in ("", "2")
            if len(chances := getattr(self, f"kernel_prob{order}")) != len(getattr(self, f"kernel_list{order}"))
            or not sum(chances)
        ]


def _odd_size(largest: int) -> int:
    return random.randrange(7, largest + 1, 2)


def _padded(kernel: np.ndarray, largest: int) -> np.ndarray:
    frame = np.zeros((largest | 1,) * 2, np.float32)
    margin = (len(frame) - len(kernel)) // 2
    frame[margin : margin + len(kernel), margin : margin + len(kernel)] = kernel
    return frame


def _blur_kernel(options: KernelOptions, order: str) -> np.ndarray:
    keys = ("blur_kernel_size", "sinc_prob", "kernel_list", "kernel_prob", "blur_sigma", "betag_range", "betap_range")
    largest, sinc_prob, families, chances, sigma, betag, betap = (getattr(options, key + order) for key in keys)
    size = _odd_size(largest)
    if random.random() < sinc_prob:
        cutoff = random.uniform(math.pi / (3 if size < 13 else 5), math.pi)
        return _padded(circular_lowpass_kernel(cutoff, size), largest)
    sigma = (sigma[0], math.nextafter(sigma[1], math.inf))  # BasicSR refuses a range of one value
    kernel = random_mixed_kernels(families, chances, size, sigma, sigma, (-math.pi, math.pi), betag, betap)
    return _padded(kernel, largest)


@np.errstate(invalid="ignore")  # BasicSR divides by zero at the centre of a sinc, and then overwrites it
def draw_kernels(options: KernelOptions) -> dict[str, np.ndarray]:
    """Draws from the global `random` and `numpy.random`, as BasicSR's kernel functions do."""
    final = np.ones((1, 1))
    if random.random() < options.final_sinc_prob:
        final = circular_lowpass_kernel(random.uniform(math.pi / 3, math.pi), _odd_size(21))
    return {
        "kernel1": _blur_kernel(options, ""),
        "kernel2": _blur_kernel(options, "2"),
        "sinc_kernel": _padded(final, 21),
    }
