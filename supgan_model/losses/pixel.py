"""Losses on pixel values, and BHFTM's weights. L1, MSE and Charbonnier are BasicSR's."""

import torch
from basicsr.losses.loss_util import get_refined_artifact_map
from basicsr.utils.color_util import rgb2ycbcr_pt
from basicsr.utils.registry import LOSS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_data.options import Weight
from supgan_model.options.registry import OURS


def pixel_weight(edge_share: Tensor, threshold: float = 0.2, gain: float = 10.0, floor: float = 0.0) -> Tensor:
    """Eq. 3: α of each sample, (B,), from its share of edge pixels, (B,)."""
    return torch.where(edge_share > threshold, 0.0, gain * (1 - edge_share)).clamp(min=floor)


def grid_loss(output: Tensor, target: Tensor, period: int) -> Tensor:
    """How much the mean error depends on a pixel's place in its period × period cell, from two of (B, C, H, W).

    Not in the papers. A sub-pixel upsampler can lower the perceptual loss with a fixed grid in place of texture.
    """
    cells = (output.float() - target).unflatten(3, (-1, period)).unflatten(2, (-1, period)).mean((2, 4))
    return (cells - cells.mean((2, 3), keepdim=True)).abs().mean()


def flat_tones(device: torch.device) -> Tensor:
    """The levels of a few small pictures of one colour each, (3, 3, 16, 16): two greys and a random colour."""
    tones = torch.rand(3, 3, 1, 1, device=device)
    tones[:2] = tones[:2, :1].clone()
    return (tones * 287 - 16).clamp(0, 255).to(torch.uint8).expand(-1, -1, 16, 16)


@torch.no_grad()
def artefact_map(output: Tensor, ema_output: Tensor, target: Tensor) -> Tensor:
    """LDL's weights, (B, 1, H, W). They are held constant: their gradient is infinite where the error is flat."""
    return get_refined_artifact_map(target, output, ema_output, 7)


@LOSS_REGISTRY.register(suffix=OURS)
class GridLoss(nn.Module):
    """Against the grid pattern that sub-pixel upsamplers draw in short runs with a perceptual or GAN loss."""

    def __init__(self, scale: int, loss_weight: Weight = 1) -> None:
        super().__init__()
        self.scale, self.loss_weight = scale, loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * grid_loss(output, target, self.scale)


def local_grid(image: Tensor, period: int) -> Tensor:
    """What repeats from cell to cell in each window of 8 × 8 cells: (B, C, H, W) to (B, C · period², rows, columns)."""
    channels = image.shape[1]
    tent = (period - torch.arange(1 - period, period, device=image.device).abs()) / period**2  # two means of a cell
    taps = torch.outer(tent, tent).to(image.dtype).expand(channels, 1, -1, -1)
    smooth = F.conv2d(F.pad(image, (period - 1,) * 4, "replicate"), taps, groups=channels)
    cells = F.pixel_unshuffle(image - smooth, period)
    return F.avg_pool2d(cells, min(8, *cells.shape[-2:]), 4)


@LOSS_REGISTRY.register(suffix=OURS)
class LocalGridLoss(GridLoss):
    """Against grids that change from place to place, which cancel in `GridLoss`.

    A pattern that the target has too, such as a fence, is free. One that only the target has is not asked for.
    """

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        ours, theirs = local_grid(output, self.scale), local_grid(target, self.scale)
        return self.loss_weight * torch.minimum(ours.abs(), (ours - theirs).abs()).mean()


@LOSS_REGISTRY.register(suffix=OURS)
class ColorLoss(nn.Module):
    """L1 between the chroma (Cb and Cr) of both pictures, averaged over each input pixel. It leaves detail alone."""

    def __init__(self, scale: int, loss_weight: Weight = 1) -> None:
        super().__init__()
        self.scale, self.loss_weight = scale, loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        ours, theirs = (rgb2ycbcr_pt(F.avg_pool2d(one, self.scale).expand(-1, 3, -1, -1)) for one in (output, target))
        return self.loss_weight * F.l1_loss(ours[:, 1:], theirs[:, 1:])


@LOSS_REGISTRY.register(suffix=OURS)
class FFTLoss(nn.Module):
    """L1 between the real and imaginary parts of both pictures' spectra, unnormalised as in MIMO-UNet."""

    def __init__(self, loss_weight: Weight = 0.1) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * torch.view_as_real(torch.fft.rfft2(output - target)).abs().mean()
