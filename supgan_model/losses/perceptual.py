"""Losses on the features of trained image classifiers."""

from typing import Annotated, Any, Literal

import torch
from basicsr.utils.registry import LOSS_REGISTRY
from pydantic import Field
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn import functional as F

from supgan_data.options import Count, UserPath, Weight
from supgan_model.metrics.lpips import PerceptualDistance
from supgan_model.networks.classifiers import load_resnet, load_vgg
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
        error = (output - target).movedim(1, -1)  # a mean's gradient is contiguous, and so this one channels-last
        return (error.abs() if self.power == 1 else error.square()).mean(dtype=torch.float32)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        terms = []
        for weight, ours, theirs in zip(self.layer_weights, self.vgg(output), self.vgg(target), strict=True):
            terms.append(weight * self.weight * self._distance(ours, theirs))
            if self.style_weight:
                terms.append(weight * self.style_weight * self._distance(gram_matrix(ours), gram_matrix(theirs)))
        return torch.stack(terms).sum()


class _UnitDistance(torch.autograd.Function):
    """The mean of LPIPS's `layer_distances`, in fewer passes over memory than autograd's. The target is constant."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, target: Tensor, gains: Tensor, floor: float) -> Tensor:
        ours, theirs = (features.permute(0, 2, 3, 1).float() for features in (output, target))
        shrink, other = ((vector_norm(cell, dim=3, keepdim=True).square() + floor).rsqrt() for cell in (ours, theirs))
        difference = (ours * shrink).addcmul_(theirs, -other)
        weighted = difference * gains
        ctx.save_for_backward(output, shrink, weighted)
        return difference.mul_(weighted).sum() / shrink.numel()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        output, shrink, weighted = ctx.saved_tensors
        ours = output.permute(0, 2, 3, 1)
        along = (weighted * ours).sum(3, keepdim=True) * shrink.square()  # a change of length alone changes nothing
        result = torch.addcmul(weighted, ours, -along).mul_(shrink * (2 * gradient / shrink.numel()))
        return result.permute(0, 3, 1, 2).to(output.dtype), None, None, None


def jittered(output: Tensor, target: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """Both without `reach` rows and columns, taken from the two sides at random.

    Otherwise a classifier's strides keep step with the generator's sub-pixels, which learn to please it with a grid.
    """
    for axis in (2, 3):
        start = torch.randint(reach + 1, (), device=output.device)  # a tensor, so that a CUDA graph draws anew
        kept = start + torch.arange(output.shape[axis] - reach, device=output.device)
        output, target = output.index_select(axis, kept), target.index_select(axis, kept)
    return output.contiguous(memory_format=torch.channels_last), target.contiguous(memory_format=torch.channels_last)


@LOSS_REGISTRY.register(suffix=OURS)
class LPIPSLoss(nn.Module):
    """A batch's mean LPIPS, times its weight. Features are scaled to unit length, so faint detail counts too."""

    perceptual = True

    def __init__(self, loss_weight: Weight = 1, weights: UserPath | None = None, jitter: Count = 0) -> None:
        super().__init__()
        self.lpips, self.weight, self.jitter = PerceptualDistance(weights).requires_grad_(False), loss_weight, jitter

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        pair = jittered(output, target, self.jitter) if self.jitter else (output, target)
        layers = zip(*map(self.lpips.vgg, pair), self.lpips.gains, strict=True)
        # The floor keeps the gradient small where a ReLU has silenced nearly every channel.
        return self.weight * torch.stack([_UnitDistance.apply(*layer, 1e-6) for layer in layers]).sum()


@LOSS_REGISTRY.register(suffix=OURS)
class ResNetLoss(nn.Module):
    """1 − the cosine between ResNet-18's features, summed over its stem and as many stages as have a weight.

    With a `zoom` below 1 it sees reduced pictures, and so asks for shapes, which a generator cannot fake with mottle.
    """

    perceptual = True

    def __init__(
        self,
        loss_weight: Weight = 1,
        weights: UserPath | None = None,
        jitter: Count = 3,
        layer_weights: Annotated[tuple[Weight, ...], Field(min_length=1, max_length=5)] = (1, 1, 1, 1, 1),
        zoom: Annotated[float, Field(gt=0, le=1)] = 1,
    ) -> None:
        super().__init__()
        self.resnet, self.jitter, self.zoom = load_resnet(weights), jitter, zoom
        self.layer_weights = [loss_weight * weight for weight in layer_weights]
        del self.resnet.stages[len(layer_weights) :]

    def _features(self, image: Tensor) -> list[Tensor]:
        if self.zoom < 1:
            image = F.interpolate(image, scale_factor=self.zoom, mode="bilinear", antialias=True)
        return self.resnet(image)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        half = output.new_full((), 0.5)  # of the squared distance between unit vectors
        layers = zip(self.layer_weights, *map(self._features, jittered(output, target, self.jitter)), strict=True)
        terms = (weight * _UnitDistance.apply(*pair, half, 1e-4) for weight, *pair in layers if weight)
        return sum(terms, output.new_zeros(()))
