"""Winograd's convolutions, for any network."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels.allocation import Recycler, keep_small_blocks
from supgan_arch.kernels.swin_blocks import is_swinir
from supgan_arch.mfeb_arch import MFEB, MFEBGenerator
from supgan_model.networks.spandrel_networks import NAMES

from .base import LEAST_PSNR_IN_BFLOAT16, Backend, Work
from .plain import Plain
from .rewriting import is_known, rewrite

_DUE_AFTER_MULTIPLICATIONS = 4e10  # for each thread: about a second, which compiling and checking take
_RECYCLED_BELOW = 1.2e9  # bytes of a tile. Spare blocks add up to half as much again
_SMALL_BLOCK = 64e6  # bytes: of a larger tile, only such are recycled
_USUAL_BYTES_PER_PIXEL = 4000
_BYTES_PER_FEATURE = 12.5  # a rewritten network holds three maps of floats, and a few bands


class Winograd(Plain):
    """It does not race, so that the same job always gives the same bits."""

    coarse = False

    def __init__(self, work: Work) -> None:
        from supgan_arch.kernels import large_kernels, winograd  # LLVM takes a moment to load

        from .cpu_gated import FusedSPAN, fuse_realplksr
        from .cpu_mfeb import FusedMFEBGenerator
        from .cpu_swinir import SwinIRInParts

        super().__init__(work)
        keep_small_blocks()
        self.recycler = Recycler()
        generator: Any = self.model
        if is_known(net := generator.net):
            features = next(module.out_channels for module in net.modules() if isinstance(module, nn.Conv2d))
            self.bytes_per_pixel = _BYTES_PER_FEATURE * max(features, 64) / generator.traits.fold**2
            self.model = rewrite(generator, winograd, on_cpu=True)
            if isinstance(net, MFEBGenerator) and isinstance(net.mfeb, MFEB):
                net.forward = FusedMFEBGenerator(net).forward  # type: ignore[method-assign]
        elif is_swinir(net) and SwinIRInParts.takes(net):
            swinir = SwinIRInParts(net, self.coarse)
            net.forward, self.bytes_per_pixel = swinir.forward, swinir.bytes_per_pixel
        elif NAMES.get(type(net)) == "SPAN":
            net.forward = FusedSPAN(net).forward
        elif NAMES.get(type(net)) == "RealPLKSR":
            fuse_realplksr(net)
        modules: list[Any] = list(self.model.modules())
        for module in modules:
            if winograd.takes(module):
                module.forward = winograd.Chain([(module, None)]).forward
            elif winograd.plain_size(module) and large_kernels.gains(module.weight):
                module.forward = large_kernels.Spectra(module.weight, module.bias, step=64)

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        if work.device.type != "cpu" or work.dtype != torch.float32 or isinstance(current, Winograd):
            return False
        weights = sum(parameter.numel() for parameter in work.generator.parameters())
        return work.pixels * weights > _DUE_AFTER_MULTIPLICATIONS * torch.get_num_threads()

    def run(self, tile: Tensor) -> Tensor:
        pixels = tile[0, 0].numel()
        has_room = pixels * (self.bytes_per_pixel or _USUAL_BYTES_PER_PIXEL) < _RECYCLED_BELOW
        with self.recycler.for_tile(pixels, math.inf if has_room else _SMALL_BLOCK):
            return super().run(tile)


class SwinIRBfloat16(Winograd):
    """Most of SwinIR's work is in linear layers, where Winograd's method does not apply."""

    coarse, least_psnr = True, LEAST_PSNR_IN_BFLOAT16

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return is_swinir(work.generator.net) and work.may_use_bfloat16 and super().is_due(work, current)
