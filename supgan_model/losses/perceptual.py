"""Losses on the features of a trained VGG."""

from typing import Annotated, Literal

import torch
from basicsr.utils.registry import LOSS_REGISTRY
from pydantic import Field
from torch import Tensor, nn

from supgan_data.options import UserPath, Weight
from supgan_model.metrics.lpips import PerceptualDistance, layer_distances
from supgan_model.networks.vgg import load_vgg
from supgan_model.options.registry import OURS


def gram_matrix(features: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C, C)."""
    rows = features.flatten(2)
    return rows @ rows.mT / rows[0].numel()


@LOSS_REGISTRY.register(suffix=OURS)
class PerceptualLoss(nn.Module):
    """β · L_Percep: the distance between VGG's layers, and between their Gram matrices if `style_weight` is set."""

    perceptual = True

    def __init__(
        self,
        layer_weights: Annotated[dict[str, Weight], Field(min_length=1)],
        vgg_type: Literal["vgg11", "vgg13", "vgg16", "vgg19"] = "vgg19",
        weights: UserPath | None = None,
        perceptual_weight: Weight = 1,
        style_weight: Weight = 0,
        criterion: Literal["l1", "l2"] = "l1",
        use_input_norm: bool = True,
        range_norm: Literal[False] = False,
    ) -> None:
        super().__init__()
        self.vgg = load_vgg(vgg_type, list(layer_weights), weights, use_input_norm)
        self.layer_weights = list(layer_weights.values())
        self.weight, self.style_weight = perceptual_weight, style_weight
        self.power = 1 if criterion == "l1" else 2

    def _distance(self, output: Tensor, target: Tensor) -> Tensor:
        error = output - target
        return (error.abs() if self.power == 1 else error.square()).mean(dtype=torch.float32)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        terms = []
        for weight, ours, theirs in zip(self.layer_weights, self.vgg(output), self.vgg(target), strict=True):
            terms.append(weight * self.weight * self._distance(ours, theirs))
            if self.style_weight:
                terms.append(weight * self.style_weight * self._distance(gram_matrix(ours), gram_matrix(theirs)))
        return torch.stack(terms).sum()


@LOSS_REGISTRY.register(suffix=OURS)
class LPIPSLoss(nn.Module):
    """A batch's mean LPIPS, times its weight. Features are scaled to unit length, so faint detail counts too."""

    perceptual = True

    def __init__(self, loss_weight: Weight = 1, weights: UserPath | None = None) -> None:
        super().__init__()
        self.lpips, self.weight = PerceptualDistance(weights).requires_grad_(False), loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        layers = zip(self.lpips.vgg(output), self.lpips.vgg(target), self.lpips.gains, strict=True)
        # The floor keeps the gradient small where a ReLU has silenced nearly every channel.
        return self.weight * torch.stack([layer_distances(*layer, floor=1e-6).mean() for layer in layers]).sum()
