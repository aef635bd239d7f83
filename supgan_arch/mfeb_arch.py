"""SupGAN's generator (§3.1): a multi-scale feature-extraction block before Real-ESRGAN's trunk."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

import torch
from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from .kernels.constants import SLOPE
from .layers.dense_block import Trunk
from .layers.precision import in_float32
from .traits import MARGIN, Traits

# (kernel size, channels) of each convolution in the five pathways.
PATHWAYS = (
    ((1, 64),),
    ((1, 32), (3, 64)),
    ((1, 32), (3, 48), (3, 64)),
    ((1, 32), (3, 40), (3, 48), (5, 64)),
    ((1, 32), (3, 40), (3, 48), (5, 56), (5, 64)),
)
_REACH = 17  # input pixels that all layers but the trunk's see
# RRDBNet's names and ours. They differ so that no tool takes our files for plain ESRGANs and drops the MFEB.
_FROM_ESRGAN = {
    "conv_first": "stem",
    "body": "trunk",
    "conv_body": "trunk_out",
    "conv_up1": "head.up1",
    "conv_up2": "head.up2",
    "conv_hr": "head.refine",
    "conv_last": "head.out",
}


def _conv(channels: int, width: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(channels, width, size, padding=size // 2)


def _pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    height, width = x.shape[-2:]
    return F.pad(
        x, (0, (multiple - width % multiple) % multiple, 0, (multiple - height % multiple) % multiple), "replicate"
    )


class MFEB(nn.Module):
    """Eq. 1 and the mixing: (B, C, H, W) to (B, num_feat, H, W)."""

    def __init__(self, channels: int, num_feat: int) -> None:
        super().__init__()
        self.pathways = nn.ModuleList()
        for layers in PATHWAYS:
            inputs = [4 * channels] + [width for _, width in layers]
            self.pathways.append(nn.Sequential(*(_conv(inputs[i], w, size) for i, (size, w) in enumerate(layers))))
        self.mix = _conv(sum(layers[-1][1] for layers in PATHWAYS) // 4, num_feat)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        sub_images = F.pixel_unshuffle(_pad_to_multiple(x, 2), 2)
        # Shuffling the concatenation equals concatenating the five shuffled maps.
        features = F.pixel_shuffle(F.silu(torch.cat([path(sub_images) for path in self.pathways], 1)), 2)
        return self.mix(features)[..., :height, :width]


class PlainStem(nn.Module):
    """For the ablation: one row of 3×3 convolutions on the same sub-images, with about as many weights as `like`."""

    def __init__(self, channels: int, num_feat: int, like: MFEB) -> None:
        super().__init__()
        joined = 4 * like.mix.in_channels
        budget = sum(parameter.numel() for parameter in like.pathways.parameters())
        width = min(range(1, 512), key=lambda w: abs(9 * w * (4 * channels + 2 * w + joined) - budget))
        self.layers = nn.Sequential(nn.PixelUnshuffle(2))
        for inputs, outputs in pairwise((4 * channels, width, width, width, joined)):
            self.layers.extend([_conv(inputs, outputs), nn.SiLU()])
        self.layers.append(nn.PixelShuffle(2))
        self.mix = _conv(joined // 4, num_feat)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(self.layers(_pad_to_multiple(x, 2)))[..., : x.shape[-2], : x.shape[-1]]


class PlainTrunk(nn.Sequential):
    """Convolutions in a row, for small models. Each starts near the identity, so that depth does not slow learning."""

    def __init__(self, num_feat: int, num_block: int) -> None:
        super().__init__()
        for _ in range(num_block):
            conv = _conv(num_feat, num_feat)
            conv.weight.data.mul_(0.3).add_(nn.init.dirac_(torch.empty_like(conv.weight)))
            self.extend([conv, nn.LeakyReLU(SLOPE, inplace=True)])


class ESRGANHead(nn.Module):
    """Real-ESRGAN's ×4 upsampler."""

    def __init__(self, num_feat: int, num_out_ch: int) -> None:
        super().__init__()
        self.up1, self.up2, self.refine = (_conv(num_feat, num_feat) for _ in range(3))
        self.out = _conv(num_feat, num_out_ch)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        for conv in (self.up1, self.up2):
            features = F.leaky_relu(conv(F.interpolate(features, scale_factor=2.0)), SLOPE, inplace=True)
        return in_float32(self.out, F.leaky_relu(self.refine(features), SLOPE, inplace=True))


class LightHead(nn.Module):
    """A ×4 upsampler for small models: one sub-pixel convolution corrects the bilinear enlargement."""

    def __init__(self, num_feat: int, num_out_ch: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.subpixel = _conv(num_feat, 16 * num_out_ch)
        for parameter in self.subpixel.parameters():
            nn.init.zeros_(parameter)  # random weights would start as a 4×4 grid pattern

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        correction = F.pixel_shuffle(in_float32(self.subpixel, F.leaky_relu(features, SLOPE)), 4)
        return F.interpolate(image, scale_factor=float(self.scale), mode="bilinear") + correction


@ARCH_REGISTRY.register()
class MFEBGenerator(nn.Module):
    """(B, num_in_ch, H, W) to (B, num_out_ch, scale·H, scale·W), for any H and W.

    As in Real-ESRGAN, ×2 and ×1 first fold the input into channels.
    """

    def __init__(
        self,
        num_in_ch: int = 3,
        num_out_ch: int = 3,
        scale: int = 4,
        num_feat: int = 64,
        num_block: int = 23,
        num_grow_ch: int = 32,
        upsampler: Literal["esrgan", "light"] = "esrgan",
        trunk: Literal["rrdb", "plain"] = "rrdb",
        stem: Literal["mfeb", "plain"] = "mfeb",
    ) -> None:
        super().__init__()
        if scale not in (1, 2, 4):
            raise ValueError(f"scale must be 1, 2 or 4, not {scale}")
        self.scale = scale
        self.fold = 4 // scale
        reach = _REACH + (15 if trunk == "rrdb" else 1) * num_block
        margin = min(MARGIN, reach) * self.fold
        self.traits = Traits(scale, tile_multiple=2 * self.fold, margin=margin, fold=self.fold, supports_half=True)
        channels = num_in_ch * self.fold**2
        self.stem = _conv(channels, num_feat)
        self.mfeb: MFEB | PlainStem = MFEB(channels, num_feat)
        self.trunk = Trunk(num_feat, num_grow_ch, num_block) if trunk == "rrdb" else PlainTrunk(num_feat, num_block)
        self.trunk_out = _conv(num_feat, num_feat)
        self.head = LightHead(num_feat, num_out_ch, scale) if upsampler == "light" else ESRGANHead(num_feat, num_out_ch)
        if stem == "plain":  # built last, so that one seed gives both arms the same other weights
            self.mfeb = PlainStem(channels, num_feat, like=self.mfeb)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        folded = image
        if self.fold > 1:
            image = _pad_to_multiple(image, self.fold)
            folded = F.pixel_unshuffle(image, self.fold)
        features = self.stem(folded) + self.mfeb(folded)
        features = features + self.trunk_out(self.trunk(features))
        return self.head(features, image)[..., : height * self.scale, : width * self.scale]

    def from_esrgan(self, rrdbnet: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The state that makes this network compute exactly what an RRDBNet with these weights does."""
        state = {f"mfeb.{key}": value for key, value in self.mfeb.state_dict().items()}
        state |= {f"mfeb.mix.{key}": torch.zeros_like(value) for key, value in self.mfeb.mix.state_dict().items()}
        for key, value in rrdbnet.items():
            module, _, rest = key.partition(".")
            state[f"{_FROM_ESRGAN.get(module, module)}.{rest}"] = value
        return state
