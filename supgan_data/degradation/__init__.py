"""The degradation chains. Each takes a sharp batch, (B, 3, H, W), to (B, 3, H / scale, W / scale)."""

from collections.abc import Mapping

from torch import Tensor

from . import bicubic, bsrgan, everyday, realesrgan
from .draws import Draws
from .filters import from_levels, to_uint8, unsharp_mask
from .options import DegradationOptions

CHAINS = {
    "realesrgan": realesrgan.degrade,
    "bsrgan": bsrgan.degrade,
    "everyday": everyday.degrade,
    "bicubic": bicubic.degrade,
}


def degrade(gt: Tensor, kernels: Mapping[str, Tensor], options: DegradationOptions, draws: Draws) -> Tensor:
    """The inputs for a batch of ground truth. Both are uint8."""
    image, draws.kernels = from_levels(gt), kernels
    if options.sharpens:
        image = unsharp_mask(image)
    return to_uint8(CHAINS[options.degradation](image, options, draws))
