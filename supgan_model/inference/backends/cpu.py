"""Winograd's convolutions, for any network."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels.swin_blocks import is_swinir
from supgan_arch.mfeb_arch import MFEB, MFEBGenerator
from supgan_model.networks.spandrel_networks import NAMES

from .base import Backend, Work
from .cpu_swinir import rewrite_swinir
from .plain import Plain
from .rewriting import is_known, rewrite

_DUE_AFTER_MULTIPLICATIONS = 1e10  # for each thread: about what compiling and checking take
_ROWS = 16  # of a map at a time, which then stay in the cache
_BYTES_PER_FEATURE = 12.5  # a rewritten network holds three maps of floats, and a few bands
_BYTES_PER_RESULT = 36  # a pixel's three floats, and two copies while its mean is restored


def _span_block(block: Any, x: Tensor) -> tuple[Tensor, Tensor, None]:
    """In place, since faulting in new maps takes as long as convolving. SPAN does not read the third result."""
    first = block.act1(block.c1_r(x))
    last = block.c3_r(block.act1(block.c2_r(first)))
    for rows, inputs in zip(last.split(_ROWS, 2), x.split(_ROWS, 2), strict=True):
        attention = rows.sigmoid().sub_(0.5)
        rows.add_(inputs).mul_(attention)
    return last, first, None


class Winograd(Plain):
    """It does not race, so that the same job always gives the same bits."""

    def __init__(self, work: Work) -> None:
        from supgan_arch.kernels import winograd  # LLVM takes a moment to load

        from .cpu_mfeb import FusedMFEBGenerator

        super().__init__(work)
        generator: Any = self.model
        if is_known(net := generator.net):
            features = next(module.out_channels for module in net.modules() if isinstance(module, nn.Conv2d))
            self.bytes_per_pixel = _BYTES_PER_FEATURE * max(features, 64) / generator.traits.fold**2
            self.model = rewrite(generator, winograd, on_cpu=True)
            if isinstance(net, MFEBGenerator) and isinstance(net.mfeb, MFEB):
                net.forward = FusedMFEBGenerator(net).forward  # type: ignore[method-assign]
        elif is_swinir(net):
            self.bytes_per_pixel = max(rewrite_swinir(net, winograd), _BYTES_PER_RESULT * generator.scale**2)
        for module in list(self.model.modules()):
            if winograd.takes(module):
                module.forward = winograd.Chain([(module, None)]).forward  # type: ignore[list-item, method-assign]
            elif NAMES.get(type(net)) == "SPAN" and type(module).__name__ == "SPAB":
                module.forward = partial(_span_block, module)  # type: ignore[method-assign]

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        if work.device.type != "cpu" or work.dtype != torch.float32:
            return False
        weights = sum(parameter.numel() for parameter in work.generator.parameters())
        return work.pixels * weights > _DUE_AFTER_MULTIPLICATIONS * torch.get_num_threads()
