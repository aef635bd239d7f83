"""LPIPS (Zhang et al. 2018) on VGG16, and the perceptual path length that is built on it."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from supgan_data.options import Count, Positive, Size
from supgan_model.hardware import fast_convolutions
from supgan_model.inference.devices import arithmetic
from supgan_model.networks.classifiers import load_vgg
from supgan_model.networks.weight_files import package_file, read_weights

from .common import InputOrder, MetricInput, Unscorable, as_pair
from .vgg_tiles import LAYERS, STRIDE, tiles

_MARGIN = 96  # the deepest layer sees 90 px beyond its own cell, so tiles with this margin are exact


def layer_distances(first: Tensor, second: Tensor, gains: Tensor) -> Tensor:
    """LPIPS's term at each place of one layer: two of (B, C, H, W) and the channels' gains, (C,), to (B, H, W)."""
    cells = (features.permute(0, 2, 3, 1).float() for features in (first, second))
    one, other = (cell * (vector_norm(cell, dim=3, keepdim=True).square() + 1e-20).rsqrt() for cell in cells)
    return ((one - other).square() * gains).sum(3)


class PerceptualDistance(nn.Module):
    """LPIPS between two pictures (3, H, W) in [0, 1]. Memory is bounded by working in tiles."""

    def __init__(self, weights: str | None) -> None:
        super().__init__()
        linear = read_weights(package_file("lpips", "weights/v0.1/vgg.pth"))
        self.vgg = load_vgg("vgg16", LAYERS, weights)
        self.gains = nn.ParameterList(linear[f"lin{index}.model.1.weight"].flatten() for index in range(len(LAYERS)))

    @torch.no_grad()
    def forward(self, image: Tensor, reference: Tensor, tile: int | None = None) -> float:
        height, width = image.shape[1:]
        total = torch.zeros((), device=image.device)
        for part in tiles(image, _MARGIN, tile):
            layers = zip(part.features(self.vgg, image), part.features(self.vgg, reference), self.gains, strict=True)
            for level, layer in enumerate(layers):
                total += layer_distances(*layer).sum() / ((height >> level) * (width >> level))
        return total.item()


@lru_cache(maxsize=2)
def perceptual_distance(weights: str | None, device: torch.device) -> PerceptualDistance:
    with torch.random.fork_rng(devices=[]):  # validation must not move a training run's random numbers
        return PerceptualDistance(weights).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def supgan_lpips(
    img: MetricInput,
    img2: MetricInput | None = None,
    *,
    crop_border: Count = 0,
    input_order: InputOrder = "HWC",
    weights: str | None = None,
) -> float:
    """Learned perceptual distance. Lower is better. `weights` is a VGG16: a file, or a name on the hub."""
    pair = as_pair(img, img2, input_order, crop_border, least=STRIDE)
    with arithmetic(tf32=True), fast_convolutions(pair[0].device):
        return perceptual_distance(weights, pair[0].device)(*(one.expand(3, -1, -1) / 255 for one in pair))


def supgan_ppl(
    net: nn.Module,
    lq: Tensor,
    lq2: Tensor,
    t: float,
    *,
    epsilon: Positive = 1e-4,
    size: Size = 64,
    weights: str | None = None,
) -> float:
    """One term of PAM-SRGAN's Eq. 15: d(G(lerp(z1, z2, t)), G(lerp(z1, z2, t + ε))) / ε². Lower is smoother.

    z1 and z2 are the middles, of up to `size` px a side, of two inputs (3, H, W) in [0, 1], and d is LPIPS.
    """
    height, width = (min(size, *sides) for sides in zip(lq.shape[1:], lq2.shape[1:], strict=True))
    z1, z2 = (
        z.narrow(1, (z.shape[1] - height) // 2, height).narrow(2, (z.shape[2] - width) // 2, width) for z in (lq, lq2)
    )
    # The two outputs differ by a fraction of a level: nothing may round them, TF32 included.
    with arithmetic(tf32=False), torch.no_grad():
        first, second = (net(torch.lerp(z1, z2, at)[None])[0] for at in (t, t + epsilon))
        if min(first.shape[1:]) < STRIDE:
            raise Unscorable(f"gives an output of under {STRIDE} px a side")
        return perceptual_distance(weights, first.device)(first, second) / epsilon**2
