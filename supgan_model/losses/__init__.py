"""The terms of Eq. 2 and 3, one small function each. All of them compute in float32."""

from collections.abc import Sequence

import torch
from basicsr.losses.gan_loss import GANLoss
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_model.metrics.lpips import PerceptualDistance
from supgan_model.networks.vgg import load_vgg
from supgan_model.options import recipe


def pixel_weight(edge_share: Tensor, threshold: float = 0.2, gain: float = 10.0, floor: float = 0.0) -> Tensor:
    """Eq. 3: α of each sample, (B,), from its share of edge pixels, (B,)."""
    return torch.where(edge_share > threshold, 0.0, gain * (1 - edge_share)).clamp(min=floor)


def pixel_loss(output: Tensor, target: Tensor, kind: str = "L1Loss") -> Tensor:
    """The mean error of each sample, (B,), from two of (B, C, H, W)."""
    error = output.float() - target
    if kind == "L1Loss":
        return error.abs().mean((1, 2, 3))
    return (error.square() if kind == "MSELoss" else (error.square() + 1e-12).sqrt()).mean((1, 2, 3))


def grid_loss(output: Tensor, target: Tensor, period: int) -> Tensor:
    """How much the mean error depends on a pixel's place in its period × period cell, from two of (B, C, H, W).

    Not in the papers. A sub-pixel upsampler can lower the perceptual loss with a fixed grid in place of texture.
    """
    cells = (output.float() - target).unflatten(3, (-1, period)).unflatten(2, (-1, period)).mean((2, 4))
    return (cells - cells.mean((2, 3), keepdim=True)).abs().mean()


def generator_loss(criterion: GANLoss, real: Tensor, fake: Tensor, relativistic: bool) -> Tensor:
    """L_GAN, before γ, from the discriminator's logits. The relativistic halves are averaged, as in ESRGAN."""
    if not relativistic:
        return criterion(fake, True)
    real = real.detach()
    return (criterion(fake - real.mean(), True) + _as_fake(criterion, real - fake.mean())) / 2


def _as_fake(criterion: GANLoss, logits: Tensor) -> Tensor:
    return logits.mean() if criterion.gan_type == "hinge" else criterion(logits, False)  # BasicSR's ignores the label


def discriminator_losses(criterion: GANLoss, real: Tensor, fake: Tensor, relativistic: bool) -> tuple[Tensor, Tensor]:
    """The discriminator's losses on real and on generated pictures.

    Gradients flow through the relativistic means. BasicSR holds them constant, which leaves a pull on the logits'
    common offset: it grew past 1,000 within 5,000 steps, where bfloat16 cannot tell real from generated.
    """
    if not relativistic:
        return criterion(real, True, is_disc=True), criterion(fake, False, is_disc=True)
    real, fake = real - fake.mean(), fake - real.mean()
    return criterion(real, True, is_disc=True) / 2, criterion(fake, False, is_disc=True) / 2


def feature_matching_loss(real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
    """PAM-SRGAN §6: the mean L1 distance between the discriminator's layers."""
    return torch.stack([F.l1_loss(f.float(), r.detach().float()) for r, f in zip(real, fake, strict=True)]).mean()


def gram_matrix(features: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C, C)."""
    rows = features.flatten(2)
    return rows @ rows.mT / rows[0].numel()


class PerceptualLoss(nn.Module):
    """β · L_Percep: the distance between VGG's layers, and between their Gram matrices if `style_weight` is set."""

    def __init__(self, options: recipe.PerceptualLoss) -> None:
        super().__init__()
        self.vgg = load_vgg(options.vgg_type, list(options.layer_weights), options.weights, options.use_input_norm)
        self.layer_weights = list(options.layer_weights.values())
        self.weight, self.style_weight = options.perceptual_weight, options.style_weight
        self.power = 1 if options.criterion == "l1" else 2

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


class LPIPSLoss(nn.Module):
    """A batch's mean LPIPS, times its weight. Features are scaled to unit length, so faint detail counts too."""

    def __init__(self, options: recipe.LPIPSLoss) -> None:
        super().__init__()
        self.lpips, self.weight = PerceptualDistance(options.weights).requires_grad_(False), options.loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        terms = []
        for gains, *pair in zip(self.lpips.gains, self.lpips.vgg(output), self.lpips.vgg(target), strict=True):
            cells = (features.permute(0, 2, 3, 1).float() for features in pair)
            # The floor keeps the gradient finite where a ReLU has silenced every channel.
            ours, theirs = (cell * (cell.square().sum(3, keepdim=True) + 1e-6).rsqrt() for cell in cells)
            terms.append(((ours - theirs).square().mean((0, 1, 2)) * gains).sum())
        return self.weight * torch.stack(terms).sum()


Losses = dict[str, Tensor]
