"""Winograd's convolutions, for any network."""

from typing import Any

import torch
from torch import nn

from supgan_arch.mfeb_arch import MFEB, MFEBGenerator

from .base import Backend, Work
from .plain import Plain
from .rewriting import is_known, rewrite

_DUE_AFTER_MULTIPLICATIONS = 1e10  # for each thread: about what compiling and checking take
_BYTES_PER_FEATURE = 12.5  # a rewritten network holds three maps of floats, and a few bands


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
        for module in list(self.model.modules()):
            if winograd.takes(module):
                module.forward = winograd.Chain([(module, None)]).forward  # type: ignore[list-item, method-assign]

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        if work.device.type != "cpu" or work.dtype != torch.float32:
            return False
        weights = sum(parameter.numel() for parameter in work.generator.parameters())
        return work.pixels * weights > _DUE_AFTER_MULTIPLICATIONS * torch.get_num_threads()
