"""The losses that a discriminator takes part in."""

from collections.abc import Sequence
from typing import Literal

import torch
from basicsr.losses import gan_loss
from basicsr.utils.registry import LOSS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_data.options import Weight
from supgan_model.options.registry import OURS


@LOSS_REGISTRY.register(suffix=OURS)
class GANLoss(gan_loss.GANLoss):
    """BasicSR's, with the paper's γ as its weight. The discriminator's own loss is not weighted."""

    def __init__(
        self,
        gan_type: Literal["vanilla", "lsgan", "hinge", "wgan_softplus"] = "vanilla",
        loss_weight: Weight = 0.1,
        real_label_val: float = 1,
        fake_label_val: float = 0,
    ) -> None:
        super().__init__(gan_type, real_label_val, fake_label_val, loss_weight)

    def forward(self, logits: Tensor, target_is_real: bool, is_disc: bool = False) -> Tensor:
        if self.gan_type == "hinge" and not is_disc and not target_is_real:
            logits = -logits  # BasicSR's hinge ignores a generator's label
        return super().forward(logits, target_is_real, is_disc)


@LOSS_REGISTRY.register(suffix=OURS)
class FeatureMatchingLoss(nn.Module):
    """PAM-SRGAN §6: the mean L1 distance between the discriminator's layers."""

    block = "feature_matching_opt"

    def __init__(self, loss_weight: Weight = 1) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        distances = [F.l1_loss(ours.float(), theirs.detach().float()) for ours, theirs in zip(fake, real, strict=True)]
        return self.loss_weight * torch.stack(distances).mean()


def generator_loss(criterion: nn.Module, real: Tensor, fake: Tensor, relativistic: bool) -> Tensor:
    """γ · L_GAN from the discriminator's logits. The relativistic halves are averaged, as in ESRGAN."""
    if not relativistic:
        return criterion(fake, True)
    real = real.detach()
    return (criterion(fake - real.mean(), True) + criterion(real - fake.mean(), False)) / 2


def discriminator_losses(criterion: nn.Module, real: Tensor, fake: Tensor, relativistic: bool) -> tuple[Tensor, Tensor]:
    """The discriminator's losses on real and on generated pictures.

    Gradients flow through the relativistic means. BasicSR holds them constant, which leaves a pull on the logits'
    common offset: it grew past 1,000 within 5,000 steps, where bfloat16 cannot tell real from generated.
    """
    if not relativistic:
        return criterion(real, True, is_disc=True), criterion(fake, False, is_disc=True)
    real, fake = real - fake.mean(), fake - real.mean()
    return criterion(real, True, is_disc=True) / 2, criterion(fake, False, is_disc=True) / 2
