"""PAM-SRGAN's generator (§5.1): SRGAN's, with pyramid attention midway through the residual blocks."""

from collections.abc import Sequence

from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from .layers.pyramid_attention import SCALES, Kernel, PyramidAttention
from .traits import Traits

# The last layer has 81·64 inputs. Undamped, one step of Adam moves its output by more than the detail it has to learn.
DETAIL_GAIN = 0.1
_UPSAMPLING_STEPS = {1: (), 2: (2,), 3: (3,), 4: (2, 2), 8: (2, 2, 2)}


def _conv_bn(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels))


class ResidualBlock(nn.Module):
    """Convolution, BatchNorm, PReLU, convolution, BatchNorm and the sum. It starts close to the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.activation, self.second = _conv_bn(channels), nn.PReLU(), _conv_bn(channels)
        nn.init.constant_(self.second.get_parameter("1.weight"), 0.1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.activation(self.first(x)))


@ARCH_REGISTRY.register()
class PAMSRGANGenerator(nn.Module):
    """Eq. 5: (B, num_in_ch, H, W) to (B, num_out_ch, scale·H, scale·W), for any H and W.

    The layers predict what the bicubic enlargement lacks, so training starts from bicubic's score, and pixels keep
    the input's precision under autocast.
    """

    def __init__(
        self,
        num_in_ch: int = 3,
        num_out_ch: int = 3,
        scale: int = 4,
        num_feat: int = 64,
        num_block: int = 16,
        attention: bool = True,
        attention_scales: Sequence[float] = SCALES,
        attention_window: int = 64,
        attention_kernel: Kernel = "auto",
    ) -> None:
        super().__init__()
        if scale not in _UPSAMPLING_STEPS:
            raise ValueError(f"scale must be 1, 2, 3, 4 or 8, not {scale}")
        if num_in_ch != num_out_ch:
            raise ValueError(f"num_in_ch and num_out_ch must be equal, not {num_in_ch} and {num_out_ch}")
        self.scale = scale
        self.stem = nn.Sequential(nn.Conv2d(num_in_ch, num_feat, 9, padding=4), nn.PReLU())
        self.early = nn.Sequential(*(ResidualBlock(num_feat) for _ in range(num_block // 2)))
        self.late = nn.Sequential(*(ResidualBlock(num_feat) for _ in range(num_block - num_block // 2)))
        self.trunk_out = _conv_bn(num_feat)
        self.upsampler = nn.Sequential()
        for step in _UPSAMPLING_STEPS[scale]:
            conv = nn.Conv2d(num_feat, num_feat * step**2, 3, padding=1)
            for parameter in conv.parameters():  # sub-pixels start alike, so that there is no grid to unlearn
                parameter.data.copy_(parameter.data[:: step**2].repeat_interleave(step**2, 0))
            self.upsampler.extend([conv, nn.PixelShuffle(step), nn.PReLU()])
        self.detail = nn.Conv2d(num_feat, num_out_ch, 9, padding=4)
        for parameter in self.detail.parameters():
            parameter.data.mul_(0.1)
        # Built last, so that one seed gives both arms of the ablation the same other weights.
        self.attention: nn.Module = nn.Identity()
        self.traits = Traits(scale, tile_multiple=1)
        if attention:
            self.attention = PyramidAttention(num_feat, attention_scales, attention_window, attention_kernel)
            self.traits = Traits(scale, tile_multiple=self.attention.stride)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image - 0.5)
        features = features + self.trunk_out(self.late(self.attention(self.early(features))))
        enlarged = F.interpolate(image, scale_factor=float(self.scale), mode="bicubic")
        return enlarged.add(self.detail(self.upsampler(features)), alpha=DETAIL_GAIN)
