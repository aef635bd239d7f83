from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F


@ARCH_REGISTRY.register()
class Bicubic(nn.Module):
    """The baseline of the papers' tables. It has no weights, and matches OpenCV's `INTER_CUBIC`."""

    def __init__(self, scale: int = 4) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, image: Tensor) -> Tensor:
        return F.interpolate(image, scale_factor=float(self.scale), mode="bicubic")
