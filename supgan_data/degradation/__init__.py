"""The degradation chains. Each takes a sharp batch, (B, 3, H, W), to (B, 3, H / scale, W / scale)."""

from collections.abc import Mapping

from torch import Tensor

from .bicubic import reduce_bicubic
from .bsrgan import shuffled
from .draws import Draws
from .filters import from_levels, to_uint8, unsharp_mask
from .options import DegradationOptions
from .realesrgan import high_order


def degrade(gt: Tensor, kernels: Mapping[str, Tensor], options: DegradationOptions, draws: Draws) -> Tensor:
    """The inputs for a batch of ground truth. Both are uint8."""
    image = from_levels(gt)
    if options.degradation == "realesrgan" if options.gt_usm is None else options.gt_usm:
        image = unsharp_mask(image)
    if options.degradation == "realesrgan":
        return to_uint8(high_order(image, kernels, options, draws))
    if options.degradation == "bsrgan":
        return to_uint8(shuffled(image, options.scale, draws))
    if options.four_patch:
        return to_uint8(draws.resize(image, *(side // options.scale for side in image.shape[-2:])))
    return to_uint8(reduce_bicubic(image, options.scale))
