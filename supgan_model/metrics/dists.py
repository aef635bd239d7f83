"""DISTS (Ding et al. 2020): how far two pictures' VGG16 features differ in their means and in their structure."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.layers.precision import without_autocast
from supgan_data.options import Count
from supgan_model.hardware import fast_convolutions
from supgan_model.inference.devices import arithmetic
from supgan_model.networks.classifiers import load_vgg
from supgan_model.networks.weight_files import package_file, read_weights

from .common import InputOrder, MetricInput, as_pair
from .vgg_tiles import LAYERS, STRIDE, tiles

_MARGIN = 112  # the deepest layer sees 105 px beyond its own cell, so tiles with this margin are exact
_STABILITY = 1e-6


class L2Pool(nn.Module):
    """In place of VGG's max pooling: the root of a Hann window's mean of the squares, at every other place."""

    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("window", taps.outer(taps), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        channels = features.shape[1]
        with without_autocast(features):  # the squares overflow float16
            windows = self.window.expand(channels, 1, 3, 3)
            return (F.conv2d(features.float().square(), windows, stride=2, padding=1, groups=channels) + 1e-12).sqrt()


def moments(first: Tensor, second: Tensor) -> Tensor:
    """Two of (B, C, H, W) to (2, 3, B, C): the mean and the variance, of each of them and of their difference."""
    means, variances = [], []
    for features in (first.float(), second.float(), first.float() - second.float()):
        mean = features.mean((2, 3), keepdim=True)
        means.append(mean.flatten(1))
        variances.append((features - mean).square().mean((2, 3)))
    return torch.stack([torch.stack(means), torch.stack(variances)])


def dists(means: Tensor, variances: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """The distance, (B,), from the halves of `moments` and each channel's weights, (C,), which together sum to 1.

    Each similarity is taken from 1 before the sum, in a form that subtracts no near-equal numbers.
    """
    texture = means[2].square() / (means[0].square() + means[1].square() + _STABILITY)
    structure = variances[2] / (variances[0] + variances[1] + _STABILITY)
    return (alpha * texture + beta * structure).sum(1)


class StructureAndTexture(nn.Module):
    """DISTS of each pair in two batches (B, 3, H, W) in [0, 1], with its authors' α and β."""

    alpha: Tensor
    beta: Tensor

    def __init__(self, weights: str | None) -> None:
        super().__init__()
        self.vgg = load_vgg("vgg16", LAYERS, weights)
        for index, layer in enumerate(self.vgg.features):
            if isinstance(layer, nn.MaxPool2d):
                self.vgg.features[index] = L2Pool()
        learned = read_weights(package_file("torchmetrics", "functional/image/dists_models/weights.pt"))
        total = learned["alpha"].sum() + learned["beta"].sum()
        for name in ("alpha", "beta"):
            self.register_buffer(name, (learned[name] / total).detach().flatten(), persistent=False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        layers = zip([first, *self.vgg(first)], [second, *self.vgg(second)], strict=True)
        means, variances = torch.cat([moments(*layer) for layer in layers], 3)
        return dists(means, variances, self.alpha, self.beta)

    @torch.no_grad()
    def in_tiles(self, image: Tensor, reference: Tensor, side: int | None = None) -> float:
        """The same value for one pair (3, H, W), in bounded memory."""
        parts, counts = [], []
        for tile in tiles(image, _MARGIN, side):
            sides = ([tile.own(tile.cut(one), 0), *tile.features(self.vgg, one)] for one in (image, reference))
            layers = list(zip(*sides, strict=True))
            parts.append(torch.cat([moments(*layer) for layer in layers], 3))
            counts.append(torch.cat([one.new_full(one.shape[1:2], one[0, 0].numel()) for one, _ in layers]))
            del layers  # before the next tile's are made
        shares = torch.stack(counts)[:, None, None]
        shares /= shares.sum(0)
        tile_means, tile_variances = torch.stack(parts, 1)
        means = (shares * tile_means).sum(0)
        variances = (shares * (tile_variances + (tile_means - means).square())).sum(0)
        return dists(means, variances, self.alpha, self.beta).item()


@lru_cache(maxsize=2)
def structure_and_texture(weights: str | None, device: torch.device) -> StructureAndTexture:
    with torch.random.fork_rng(devices=[]):  # validation must not move a training run's random numbers
        return StructureAndTexture(weights).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def supgan_dists(
    img: MetricInput,
    img2: MetricInput | None = None,
    *,
    crop_border: Count = 0,
    input_order: InputOrder = "HWC",
    weights: str | None = None,
) -> float:
    """From 0 to 1, and lower is better. `weights` is a VGG16: a file, or a name on the hub."""
    pair = as_pair(img, img2, input_order, crop_border, least=STRIDE)
    image, reference = (one.expand(3, -1, -1) / 255 for one in pair)
    with arithmetic(tf32=True), fast_convolutions(image.device):
        return structure_and_texture(weights, image.device).in_tiles(image, reference)
