"""Fréchet Inception distance (Heusel et al. 2017): PAM-SRGAN's Eq. 14."""

import math
from collections.abc import Iterable
from functools import lru_cache

import torch
from basicsr.archs import inception as patched
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import Inception3

from supgan_data.errors import UserError
from supgan_model.inference.devices import arithmetic
from supgan_model.networks.catalogue import INCEPTION
from supgan_model.networks.download import find_hub_weights
from supgan_model.networks.weight_files import read_weights

from .common import MetricInput, Unscorable, as_levels

_STANDARD_CLASSES = 1008  # only the 2015 TensorFlow graph, which published figures use, has this many


def frechet_distance(real: Tensor, generated: Tensor) -> float:
    """Eq. 14 between two sets of features, (N, D) and (M, D).

    With each covariance written as RᵀR, the trace of the root of their product is the sum of the singular values of
    R₁R₂ᵀ. That needs no matrix root, and stays exact when there are fewer pictures than features.
    """
    if min(len(real), len(generated)) < 2:
        raise Unscorable("needs two or more pictures and references")
    sets = real.double(), generated.double()
    r1, r2 = (torch.linalg.qr((x - x.mean(0)) / math.sqrt(len(x) - 1), mode="r").R for x in sets)
    gap = (sets[0].mean(0) - sets[1].mean(0)).square().sum()
    return max(float(gap + r1.square().sum() + r2.square().sum() - 2 * torch.linalg.svdvals(r1 @ r2.T).sum()), 0.0)


@lru_cache(maxsize=2)
def load_inception(weights: str | None, device: torch.device) -> tuple[nn.Module, bool]:
    """Inception v3 up to its 2048 pooled features, and whether these are FID's standard weights."""
    path = find_hub_weights(weights or INCEPTION)
    state = read_weights(path)
    standard = len(state.get("fc.bias", ())) == _STANDARD_CLASSES
    with torch.random.fork_rng(devices=[]):  # validation must not move a training run's random numbers
        network = Inception3(aux_logits=False, init_weights=False)
        if standard:  # that graph pools in its own way
            network.Mixed_5b = patched.FIDInceptionA(192, 32)
            network.Mixed_5c = patched.FIDInceptionA(256, 64)
            network.Mixed_5d = patched.FIDInceptionA(288, 64)
            for block, width in zip("bcde", (128, 160, 160, 192), strict=True):
                setattr(network, f"Mixed_6{block}", patched.FIDInceptionC(768, width))
            network.Mixed_7b = patched.FIDInceptionE_1(1280)
            network.Mixed_7c = patched.FIDInceptionE_2(2048)
    network.fc = nn.Identity()
    needed = {key: value.shape for key, value in network.state_dict().items() if value.ndim}
    if any(key not in state or state[key].shape != shape for key, shape in needed.items()):
        raise UserError(f"{path}: these are not Inception v3 weights.")
    network.load_state_dict(state, strict=False)
    return network.eval().requires_grad_(False).to(device, memory_format=torch.channels_last), standard


def describe_weights(weights: str | None, device: torch.device) -> str:
    comparable = "standard FID weights" if load_inception(weights, device)[1] else "not comparable with published FID"
    return f"Inception weights {weights or INCEPTION} ({comparable})"


class InceptionFeatures:
    """Collects the features of pictures, which it runs in batches."""

    def __init__(self, weights: str | None) -> None:
        self.weights = weights
        self._waiting: list[Tensor] = []
        self._done = [torch.empty(0, 2048)]

    def add(self, picture: MetricInput) -> None:
        image = as_levels(picture).expand(3, -1, -1)[None] / 255
        self._waiting.append(F.interpolate(image, (299, 299), mode="bilinear") * 2 - 1)
        if len(self._waiting) == (4 if image.is_cpu else 32):
            self._run()

    def all(self) -> Tensor:
        """(N, 2048), on the CPU."""
        if self._waiting:
            self._run()
        return torch.cat(self._done)

    def _run(self) -> None:
        batch = torch.cat(self._waiting).contiguous(memory_format=torch.channels_last)
        self._waiting.clear()
        with arithmetic(tf32=False):
            self._done.append(load_inception(self.weights, batch.device)[0](batch).cpu())


def supgan_fid(
    pictures: Iterable[MetricInput], references: Iterable[MetricInput], *, weights: str | None = None
) -> float:
    """FID between two sets of pictures. Lower is better. `weights` is an Inception v3: a file, or a name on the hub."""
    sides = InceptionFeatures(weights), InceptionFeatures(weights)
    for features, side in zip(sides, (references, pictures), strict=True):
        for picture in side:
            features.add(picture)
    return frechet_distance(sides[0].all(), sides[1].all())
