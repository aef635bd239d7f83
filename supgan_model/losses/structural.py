"""Losses on local contrast and structure."""

import torch
from basicsr.utils.registry import LOSS_REGISTRY
from pytorch_msssim import ms_ssim, ssim
from torch import Tensor, nn

from supgan_data.options import Weight
from supgan_model.options.registry import OURS


@LOSS_REGISTRY.register(suffix=OURS)
class SSIMLoss(nn.Module):
    """1 − SSIM, the mean over the channels."""

    def __init__(self, loss_weight: Weight = 1) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        if output.is_cuda:  # cuDNN, which takes channels-last pictures, rounds to TF32: too coarse for a variance
            output, target = output.contiguous(), target.contiguous()
        with torch.device(output.device):  # copying the window from the host would rule out a CUDA graph
            return self.loss_weight * (1 - ssim(output, target, data_range=1))


@LOSS_REGISTRY.register(suffix=OURS)
class MSSSIMLoss(SSIMLoss):
    """1 − MS-SSIM over five scales. In crops of 160 px or less, the window shrinks to fit the coarsest."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        window = min(11, (min(output.shape[-2:]) - 1) // 32 * 2 + 1)
        if window < 3:
            raise ValueError("five scales need more than 32 px")
        return self.loss_weight * (1 - ms_ssim(output, target, data_range=1, win_size=window))
