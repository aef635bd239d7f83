"""Real-ESRGAN's discriminator, with the same weights and results, arranged for 16-bit and compiled training."""

from typing import Any

import torch
from basicsr.archs.discriminator_arch import UNetDiscriminatorSN
from torch import Tensor
from torch.nn import functional as F

from .precision import without_autocast


class _Double(torch.autograd.Function):
    """Bilinear ×2. Its gradient is written as a filter, since the compiler would scatter it with atomic adds."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2.0, mode="bilinear")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        height, width = grad.shape[-2:]
        padded = F.pad(grad, (1, 1, 1, 1), "replicate")
        taps = list(enumerate((0.25, 0.75, 0.75, 0.25)))
        terms = [a * b * padded[..., y : y + height : 2, x : x + width : 2] for y, a in taps for x, b in taps]
        return sum(terms[1:], terms[0])


def _double(x: Tensor) -> Tensor:
    with without_autocast(x):  # which would resize in float32, at twice the memory traffic
        return (
            _Double.apply(x) if torch.compiler.is_compiling() else F.interpolate(x, scale_factor=2.0, mode="bilinear")
        )


class UNetDiscriminator(UNetDiscriminatorSN):
    """(B, C, H, W) to a logit for each pixel. H and W are multiples of 8."""

    def _layer(self, index: int, x: Tensor) -> Tensor:
        conv = getattr(self, f"conv{index}")
        with without_autocast(x):  # the spectral norm's power iteration needs float32
            for hook in conv._forward_pre_hooks.values():
                hook(conv, None)
        return F.leaky_relu(conv.forward(x), 0.2, inplace=True)

    def forward(self, x: Tensor, return_features: bool = False) -> Tensor | tuple[Tensor, list[Tensor]]:
        features = []
        for index in range(4):
            features.append(x := self._layer(index, x))
        for index in range(4, 7):
            x = self._layer(index, _double(x))
            x = x + features[6 - index] if self.skip_connection else x
        logits = self.conv9(self._layer(8, self._layer(7, x)))
        return (logits, features) if return_features else logits
