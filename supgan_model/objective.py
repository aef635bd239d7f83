"""The training step of every super-resolution recipe: Algorithm 1 and Eq. 2."""

import torch
from basicsr.losses.gan_loss import GANLoss
from torch import Tensor, nn

from supgan_data.batching.pair_maker import Pairs
from supgan_data.degradation.filters import from_levels, unsharp_mask

from .losses import (
    Losses,
    LPIPSLoss,
    PerceptualLoss,
    discriminator_losses,
    feature_matching_loss,
    generator_loss,
    grid_loss,
    pixel_loss,
    pixel_weight,
)
from .options.recipe import BHFTM, GANTraining
from .options.schema import BHFTMOptions


def sample_weights(recipe: GANTraining, edge_share: Tensor) -> Tensor:
    """α of each sample, (B,): the pixel loss's weight, times Eq. 3 if BHFTM is on."""
    weight = recipe.pixel_opt.loss_weight if recipe.pixel_opt else 0.0
    if (bhftm := recipe.bhftm_opt) is None:
        return torch.full_like(edge_share, weight)
    # At α = 0, only a perceptual loss ties the output to the ground truth.
    floor = float(not (recipe.perceptual_opt or recipe.lpips_opt)) if bhftm.floor is None else bhftm.floor
    return weight * pixel_weight(edge_share, bhftm.threshold, bhftm.gain, floor)


class Objective(nn.Module):
    """Pairs to each network's loss, and the values to log.

    The discriminator's weights change only after both losses are known, so its two passes serve both.
    """

    def __init__(self, options: BHFTMOptions, net_g: nn.Module, net_d: nn.Module | None) -> None:
        super().__init__()
        assert options.train is not None
        self.recipe = recipe = options.train
        self.net_g, self.net_d, self.scale = net_g, net_d, options.scale
        self.perceptual = nn.ModuleDict()
        if recipe.perceptual_opt:
            self.perceptual["l_g_percep"] = PerceptualLoss(recipe.perceptual_opt)
        if recipe.lpips_opt:
            self.perceptual["l_g_lpips"] = LPIPSLoss(recipe.lpips_opt)
        if gan := recipe.gan_opt:
            self.criterion = GANLoss(gan.gan_type, gan.real_label_val, gan.fake_label_val)
        l1_gt_usm = bool(options.gt_usm) if options.l1_gt_usm is None else options.l1_gt_usm
        self.sharpened = (l1_gt_usm, options.percep_gt_usm, options.gan_gt_usm)

    def forward(self, pairs: Pairs) -> tuple[Losses, Losses]:
        recipe, edge_share = self.recipe, pairs["edge_share"]
        lq, (pixel_gt, perceptual_gt, real_gt) = _as_floats(pairs["lq"]), self._targets(pairs["gt"])
        output = self.net_g(lq)
        terms, losses = {}, {}
        log = {"edge_rich": (edge_share > (recipe.bhftm_opt or BHFTM()).threshold).float().mean()}

        if recipe.pixel_opt:
            alpha = sample_weights(recipe, edge_share)
            terms["l_g_pix"] = (alpha * pixel_loss(output, pixel_gt, recipe.pixel_opt.type)).mean()
            log["alpha"] = alpha.mean()
        if recipe.grid_opt:
            terms["l_g_grid"] = recipe.grid_opt.loss_weight * grid_loss(output, pixel_gt, self.scale)
        terms |= {name: loss(output, perceptual_gt) for name, loss in self.perceptual.items()}
        if gan := recipe.gan_opt:
            (real, real_features), (fake, fake_features) = self._judge(real_gt), self._judge(output)
            terms["l_g_gan"] = gan.loss_weight * generator_loss(self.criterion, real, fake, gan.relativistic)
            if matching := recipe.feature_matching_opt:
                terms["l_g_fm"] = matching.loss_weight * feature_matching_loss(real_features, fake_features)
            log["l_d_real"], log["l_d_fake"] = discriminator_losses(self.criterion, real, fake, gan.relativistic)
            log["out_d_real"], log["out_d_fake"] = real.mean(), fake.mean()
            losses["d"] = log["l_d_real"] + log["l_d_fake"]

        losses["g"] = torch.stack(list(terms.values())).sum()
        return losses, {"l_g_total": losses["g"]} | terms | log

    def _targets(self, levels: Tensor) -> list[Tensor]:
        plain = _as_floats(levels)
        sharp = plain
        if any(self.sharpened):
            sharp = unsharp_mask(from_levels(levels)).contiguous(memory_format=torch.channels_last)
        return [sharp if sharpened else plain for sharpened in self.sharpened]

    def _judge(self, pictures: Tensor) -> tuple[Tensor, list[Tensor]]:
        assert self.net_d is not None
        if self.recipe.feature_matching_opt:
            logits, features = self.net_d(pictures, return_features=True)
            return logits.float(), features
        return self.net_d(pictures).float(), []


def _as_floats(levels: Tensor) -> Tensor:
    return from_levels(levels.contiguous(memory_format=torch.channels_last))
