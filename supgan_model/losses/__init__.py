"""The losses, each a class in BasicSR's `LOSS_REGISTRY` that a `train:<name>_opt` block can name."""

import inspect

from torch import Tensor, nn

from supgan_model.options.components import Loss

from . import adversarial, dists, perceptual, pixel, structural

__all__ = ["Losses", "adversarial", "build_loss", "dists", "perceptual", "pixel", "structural"]

Losses = dict[str, Tensor]


def build_loss(block: Loss, scale: int) -> nn.Module:
    found = block.find([])
    supplied = {"scale": scale} if "scale" in inspect.signature(found).parameters else {}
    return found(**supplied | block.arguments)
