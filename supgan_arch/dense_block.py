"""ESRGAN's residual-in-residual dense block, with BasicSR's parameter names."""

import torch
from basicsr.archs.arch_util import default_init_weights
from torch import Tensor, nn
from torch.nn import functional as F

SLOPE = 0.2
RESIDUAL_GAIN = 0.2


class DenseBlock(nn.Module):
    """Five convolutions, each over the input and all earlier outputs."""

    def __init__(self, num_feat: int, num_grow_ch: int) -> None:
        super().__init__()
        for index, width in enumerate([num_grow_ch] * 4 + [num_feat]):
            self.add_module(f"conv{index + 1}", nn.Conv2d(num_feat + index * num_grow_ch, width, 3, padding=1))
        default_init_weights(self, 0.1)

    def forward(self, x: Tensor) -> Tensor:
        *growing, last = self.children()
        features = x
        for conv in growing:
            features = torch.cat((features, F.leaky_relu(conv(features), SLOPE, inplace=True)), 1)
        return torch.add(x, last(features), alpha=RESIDUAL_GAIN)


class RRDB(nn.Module):
    def __init__(self, num_feat: int, num_grow_ch: int) -> None:
        super().__init__()
        self.rdb1, self.rdb2, self.rdb3 = (DenseBlock(num_feat, num_grow_ch) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.rdb3(self.rdb2(self.rdb1(x))), alpha=RESIDUAL_GAIN)
