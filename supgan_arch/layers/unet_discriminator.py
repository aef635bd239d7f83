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

    def forward(self, x: Tensor, return_features: bool = False) -> Tensor | tuple[Tensor, list[Tensor]]:
        with without_autocast(x), torch.no_grad():
            vectors = self._singular_vectors()
        logits, features = self._layers(x, vectors, return_features)
        return (logits, features) if return_features else logits

    def compile(self, **settings: Any) -> None:  # type: ignore[override]
        """In two parts. As one, the compiler drops the vectors' copies, which the next pass then overwrites."""
        for name in ("_singular_vectors", "_layers"):
            setattr(self, name, torch.compile(getattr(self, name), **settings))

    def _normalised(self) -> list[Any]:
        return [getattr(self, f"conv{index}") for index in range(1, 9)]

    def _singular_vectors(self) -> list[Tensor]:
        """The spectral norm's u·vᵀ for each layer, shaped as its weight. Training advances u and v by one iteration."""
        products = []
        for conv in self._normalised():
            matrix, u, v = conv.weight_orig.flatten(1), conv.weight_u, conv.weight_v
            if self.training:
                v.copy_(F.normalize(u @ matrix, dim=0))
                u.copy_(F.normalize(matrix @ v, dim=0))
            products.append(torch.outer(u, v).view(conv.weight_orig.shape))
        return products

    def _layers(self, x: Tensor, vectors: list[Tensor], return_features: bool) -> tuple[Tensor, list[Tensor]]:
        features = [x := F.leaky_relu(self.conv0(x), 0.2, inplace=True)]
        for index, (conv, product) in enumerate(zip(self._normalised(), vectors, strict=True), 1):
            weight = conv.weight_orig / (conv.weight_orig * product).sum()
            rising = 4 <= index <= 6
            x = F.leaky_relu(F.conv2d(_double(x) if rising else x, weight, None, conv.stride, 1), 0.2, inplace=True)
            if index < 4:
                features.append(x)
            elif rising and self.skip_connection:
                x = x + features[6 - index]
        return self.conv9(x), features if return_features else []
