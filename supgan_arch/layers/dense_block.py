"""ESRGAN's residual-in-residual dense block, with BasicSR's parameter names."""

import torch
from basicsr.archs.arch_util import default_init_weights
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.kernels.constants import RESIDUAL_GAIN, SLOPE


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


class Trunk(nn.ModuleList):
    """A chain of RRDBs. With `fused` set, 16-bit CUDA inputs take the kernels of `dense_kernels`."""

    def __init__(self, num_feat: int, num_grow_ch: int, num_block: int) -> None:
        super().__init__(RRDB(num_feat, num_grow_ch) for _ in range(num_block))
        self.fusable = num_block > 0 and num_feat % 32 == 0 and num_grow_ch % 32 == 0
        self.fused = False

    def forward(self, x: Tensor) -> Tensor:
        if self.fused and self.fusable and x.is_cuda and x.element_size() == 2:
            from supgan_arch.kernels.dense_triton import fused_trunk

            return fused_trunk(x, [list(dense.children()) for block in self for dense in block.children()])
        for block in self:
            x = block(x)
        return x
