"""SRGAN's discriminator (§5.2)."""

from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from .kernels.constants import SLOPE


def _layer(channels: int, width: int, stride: int, normalise: bool = True) -> list[nn.Module]:
    conv = nn.Conv2d(channels, width, 3, stride, padding=1, bias=not normalise)
    return [conv, *([nn.BatchNorm2d(width)] if normalise else []), nn.LeakyReLU(SLOPE, inplace=True)]


@ARCH_REGISTRY.register()
class SRGANDiscriminator(nn.Module):
    """Eight 3×3 convolutions and two dense layers: (B, num_in_ch, H, W) to logits, (B, 1).

    The dense layers are sized for `input_size`; the last map of a picture of another size is pooled to fit them.
    """

    def __init__(self, num_in_ch: int = 3, num_feat: int = 64, input_size: int = 128) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        channels = num_in_ch
        for index in range(4):
            width = num_feat * 2**index
            self.stages.append(nn.Sequential(*_layer(channels, width, 1, index > 0), *_layer(width, width, 2)))
            channels = width
        self.grid = -(-input_size // 16)
        self.classifier = nn.Sequential(
            nn.Linear(channels * self.grid**2, 16 * num_feat), nn.LeakyReLU(SLOPE), nn.Linear(16 * num_feat, 1)
        )

    def forward(self, x: Tensor, return_features: bool = False) -> Tensor | tuple[Tensor, list[Tensor]]:
        """With `return_features`, also the maps at 1/2, 1/4, 1/8 and 1/16 of the size, for feature matching (§6)."""
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        if x.shape[-2:] != (self.grid, self.grid):
            x = F.adaptive_avg_pool2d(x, self.grid)
        logits = self.classifier(x.flatten(1))
        return (logits, features) if return_features else logits
