"""The training step of every super-resolution recipe: Algorithm 1 and Eq. 2."""

from functools import partial

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import rgb_to_grayscale

from supgan_arch.layers.precision import without_autocast
from supgan_data.batching.pair_maker import Pairs
from supgan_data.degradation.filters import from_levels, unsharp_mask

from .losses import Losses, build_loss
from .losses.adversarial import discriminator_losses, generator_loss
from .losses.pixel import artefact_map, flat_tones, pixel_weight
from .networks.generator import how_to_call
from .networks.layout import settle_layout
from .options.recipe import BHFTM, GANTraining
from .options.schema import BHFTMOptions

ADVERSARIAL = ("gan", "feature_matching")
"""The losses that take a discriminator's results, and not pictures."""
LOGGED_AS = {"pixel": "pix", "perceptual": "percep", "feature_matching": "fm"}


def bhftm_factors(recipe: GANTraining, edge_share: Tensor) -> Tensor:
    """Eq. 3 for each sample, (B,), or ones without BHFTM."""
    if (bhftm := recipe.bhftm_opt) is None:
        return torch.ones_like(edge_share)
    floor = bhftm.floor
    if floor is None:  # at α = 0, only a perceptual loss ties the output to the ground truth
        floor = 0.0 if any(block.perceptual for block in recipe.losses.values()) else 1.0
    return pixel_weight(edge_share, bhftm.threshold, bhftm.gain, floor)


def sample_weights(recipe: GANTraining, edge_share: Tensor) -> Tensor:
    """α of each sample, (B,): the pixel loss's own weight, times BHFTM's factor."""
    return (recipe.pixel_opt.weight if recipe.pixel_opt else 0.0) * bhftm_factors(recipe, edge_share)


class Objective(nn.Module):
    """Pairs to each network's loss, and the values to log.

    The discriminator's weights change only after both losses are known, so its two passes serve both.
    """

    def __init__(self, options: BHFTMOptions, net_g: nn.Module, net_d: nn.Module | None) -> None:
        super().__init__()
        assert options.train is not None
        self.recipe = options.train
        self.net_g, self.net_d = net_g, net_d
        self.ema: nn.Module | None = None
        self.call, channels = how_to_call(net_g, options.network_g or {})
        self.grey = channels == 1
        self.layout_g = self.layout_d = torch.channels_last
        if side := (options.datasets.get("train") or {}).get("gt_size"):
            shape = (1, channels, side // options.scale, side // options.scale)
            self.layout_g = settle_layout(net_g, partial(self.call, net_g), shape)
            if net_d is not None:
                self.layout_d = settle_layout(net_d, net_d, (1, 3, side, side))
        blocks = self.recipe.losses
        self.criteria = {name: build_loss(block, options.scale) for name, block in blocks.items()}
        self.loss_modules = nn.ModuleList(loss for loss in self.criteria.values() if isinstance(loss, nn.Module))
        self.perceptual = {name: self.criteria[name] for name, block in blocks.items() if block.perceptual}
        l1_gt_usm = bool(options.gt_usm) if options.l1_gt_usm is None else options.l1_gt_usm
        self.sharpened = (l1_gt_usm, options.percep_gt_usm, options.gan_gt_usm)

    def forward(self, pairs: Pairs) -> tuple[Losses, Losses]:
        recipe, criteria, edge_share = self.recipe, self.criteria, pairs["edge_share"]
        pixel_gt, perceptual_gt, real_gt = self._targets(pairs["gt"])
        output = self._generate(self.net_g, pairs["lq"])
        terms, losses = {}, {}
        log = {"edge_rich": (edge_share > (recipe.bhftm_opt or BHFTM()).threshold).float().mean()}

        for name in criteria:
            if name == "pixel" and recipe.bhftm_opt:
                samples = zip(output.split(1), pixel_gt.split(1), strict=True)
                each = torch.stack([self._compare(name, *sample) for sample in samples])
                terms[name] = (bhftm_factors(recipe, edge_share) * each).mean()
            elif name == "ldl" and self.ema is not None:
                weights = artefact_map(output, self._generate(self.ema, pairs["lq"]), pixel_gt)
                terms[name] = self._compare(name, weights * output, weights * pixel_gt)
            elif name == "tone":
                tones = flat_tones(output.device)
                result = self._generate(self.net_g, tones)
                terms[name] = self._compare(name, result, self._targets(tones[..., :1, :1])[0].expand_as(result))
            elif name not in ADVERSARIAL:
                terms[name] = self._compare(name, output, perceptual_gt if name in self.perceptual else pixel_gt)
        if recipe.pixel_opt:
            log["alpha"] = sample_weights(recipe, edge_share).mean()
        if gan := recipe.gan_opt:
            (real, real_features), (fake, fake_features) = self._judge(real_gt), self._judge(output)
            terms["gan"] = generator_loss(criteria["gan"], real, fake, gan.relativistic)
            if recipe.feature_matching_opt:
                terms["feature_matching"] = criteria["feature_matching"](fake_features, real_features)
            log["l_d_real"], log["l_d_fake"] = discriminator_losses(criteria["gan"], real, fake, gan.relativistic)
            log["out_d_real"], log["out_d_fake"] = real.mean(), fake.mean()
            losses["d"] = log["l_d_real"] + log["l_d_fake"]

        losses["g"] = torch.stack(list(terms.values())).sum()
        logged = {f"l_g_{LOGGED_AS.get(name, name)}": term for name, term in terms.items()}
        return losses, {"l_g_total": losses["g"]} | logged | log

    def _generate(self, net: nn.Module, levels: Tensor) -> Tensor:
        """Each call gets an input of its own, since some networks alter it. The losses see a grey result as RGB."""
        lq = from_levels((rgb_to_grayscale(levels) if self.grey else levels).contiguous(memory_format=self.layout_g))
        return self.call(net, lq).float().expand(-1, 3, -1, -1)

    def _compare(self, name: str, output: Tensor, target: Tensor) -> Tensor:
        """Only a loss with a network of its own runs in the networks' precision."""
        if name in self.perceptual:
            return self.criteria[name](output, target).float()
        with without_autocast(output):
            return self.criteria[name](output, target)

    def _targets(self, levels: Tensor) -> list[Tensor]:
        if self.grey:
            levels = rgb_to_grayscale(levels, 3)
        plain = from_levels(levels.contiguous(memory_format=torch.channels_last))
        sharp = plain
        if any(self.sharpened):
            sharp = unsharp_mask(from_levels(levels)).contiguous(memory_format=torch.channels_last)
        return [sharp if sharpened else plain for sharpened in self.sharpened]

    def _judge(self, pictures: Tensor) -> tuple[Tensor, list[Tensor]]:
        assert self.net_d is not None
        pictures = pictures.contiguous(memory_format=self.layout_d)
        if self.recipe.feature_matching_opt:
            logits, features = self.net_d(pictures, return_features=True)
            return logits.float(), features
        return self.net_d(pictures).float(), []
