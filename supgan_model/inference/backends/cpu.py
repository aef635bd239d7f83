"""Winograd's convolutions, for any network."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels.allocation import Recycler, empty
from supgan_arch.kernels.swin_blocks import is_swinir
from supgan_arch.mfeb_arch import MFEB, MFEBGenerator
from supgan_model.hardware import computes_in_bfloat16
from supgan_model.networks.spandrel_networks import NAMES

from .base import Backend, Work
from .plain import Plain
from .rewriting import is_known, rewrite

_DUE_AFTER_MULTIPLICATIONS = 1e10  # for each thread: about what compiling and checking take
LEAST_PSNR_IN_BFLOAT16 = 55.0  # the worst part of a photo can lose 5 dB more than the trial picture
_RECYCLED_BELOW = 10**7  # weights. Heavier networks gain nothing, and their tiles take all the memory that they may
_ROWS = 16  # of a map at a time, which then stay in the cache
_BYTES_PER_FEATURE = 12.5  # a rewritten network holds three maps of floats, and a few bands
_VALUES = 2**18  # for each thread at a time, likewise


def _span_block(block: Any, x: Tensor) -> tuple[Tensor, Tensor, None]:
    """In place, since faulting in new maps takes as long as convolving. SPAN does not read the third result."""
    first = block.act1(block.c1_r(x))
    last = block.c3_r(block.act1(block.c2_r(first)))
    for rows, inputs in zip(last.split(_ROWS, 2), x.split(_ROWS, 2), strict=True):
        attention = rows.sigmoid().sub_(0.5)
        rows.add_(inputs).mul_(attention)
    return last, first, None


def _mish(x: Tensor) -> Tensor:
    """x · tanh(softplus x) = x · (2 / (1 + σ(−x)²) − 1): one exponential in place of three slow functions."""
    source = x.movedim(1, -1)
    result, count = empty(*source.shape), _VALUES * torch.get_num_threads()
    for part, target in zip(source.flatten().split(count), result.flatten().split(count), strict=True):
        torch.sigmoid(part, out=target).sub_(1).square_().add_(1).reciprocal_().mul_(2).sub_(1).mul_(part)
    return result.movedim(-1, 1)


def _weights(work: Work) -> int:
    return sum(parameter.numel() for parameter in work.generator.parameters())


class Winograd(Plain):
    """It does not race, so that the same job always gives the same bits."""

    def __init__(self, work: Work) -> None:
        from supgan_arch.kernels import large_kernels, winograd  # LLVM takes a moment to load

        from .cpu_mfeb import FusedMFEBGenerator
        from .cpu_swinir import SwinIRInParts

        super().__init__(work)
        self.recycler = Recycler() if _weights(work) < _RECYCLED_BELOW else None
        generator: Any = self.model
        if is_known(net := generator.net):
            features = next(module.out_channels for module in net.modules() if isinstance(module, nn.Conv2d))
            self.bytes_per_pixel = _BYTES_PER_FEATURE * max(features, 64) / generator.traits.fold**2
            self.model = rewrite(generator, winograd, on_cpu=True)
            if isinstance(net, MFEBGenerator) and isinstance(net.mfeb, MFEB):
                net.forward = FusedMFEBGenerator(net).forward  # type: ignore[method-assign]
        elif is_swinir(net) and SwinIRInParts.takes(net):
            in_parts = SwinIRInParts(net)
            net.forward, self.bytes_per_pixel = in_parts.forward, in_parts.bytes_per_pixel
        modules: list[Any] = list(self.model.modules())
        for module in modules:
            if winograd.takes(module):
                module.forward = winograd.Chain([(module, None)]).forward
            elif winograd.plain_size(module) and large_kernels.gains(module.weight):
                module.forward = large_kernels.Spectra(module.weight, module.bias, step=48)
            elif type(module) is nn.Mish:
                module.forward = _mish  # type: ignore[assignment, method-assign]
            elif NAMES.get(type(net)) == "SPAN" and type(module).__name__ == "SPAB":
                module.forward = partial(_span_block, module)

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        if work.device.type != "cpu" or work.dtype != torch.float32:
            return False
        return work.pixels * _weights(work) > _DUE_AFTER_MULTIPLICATIONS * torch.get_num_threads()

    def run(self, tile: Tensor) -> Tensor:
        with self.recycler.for_tile(tile[0, 0].numel()) if self.recycler else nullcontext():
            return super().run(tile)


class SwinIRBfloat16(Winograd):
    """SwinIR's attention and linear layers in bfloat16. The features that they add to stay in float32."""

    least_psnr = LEAST_PSNR_IN_BFLOAT16

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        generator: Any = self.model
        for block in (block for group in generator.net.layers for block in group.residual_group.blocks):
            block.attn.bfloat16(), block.mlp.bfloat16()

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        net = work.generator.net
        return type(current) is Winograd and is_swinir(net) and may_use_bfloat16(work)


def may_use_bfloat16(work: Work) -> bool:
    return work.precision == "auto" and computes_in_bfloat16(work.device)
