"""The network as it is, in PyTorch."""

import copy
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from supgan_model.inference.devices import arithmetic, is_out_of_memory
from supgan_model.networks.generator import LoadedGenerator
from supgan_model.networks.layout import place

from .base import Backend, Work
from .rewriting import is_known


def frozen_copy(generator: LoadedGenerator) -> LoadedGenerator:
    """SPAN and its kind merge their branches into one weight at every call. In the copy that is done once."""
    frozen: Any = copy.deepcopy(generator)
    for module in frozen.modules():
        if hasattr(module, "update_params"):
            module.update_params()
            module.update_params = lambda: None
    return frozen


class Plain:
    """It runs anywhere. The other back ends in PyTorch change its `model`, or how `run` calls that."""

    least_psnr = 80.0
    race_seconds = 0.0
    warm_ups = 0
    bytes_per_pixel: float | None = None

    def __init__(self, work: Work) -> None:
        self.device, self.dtype = work.device, work.dtype
        self.layout = torch.channels_last
        self.model: nn.Module = frozen_copy(work.generator).to(self.device, self.dtype)
        if is_known(work.generator.net):
            place(self.model, self.device)

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return True

    def __call__(self, tile: Tensor) -> Tensor:
        with ExitStack() as settings:
            if self.device.type == "cuda":
                settings.enter_context(torch.cuda.device(self.device))
                settings.enter_context(arithmetic(tf32=torch.backends.cudnn.allow_tf32))
            try:
                return self.run(tile.to(self.device, self.dtype, memory_format=self.layout, copy=True))
            except RuntimeError as error:
                if self.layout == torch.contiguous_format or is_out_of_memory(error):
                    raise
        self.layout = torch.contiguous_format  # a network that takes a `view` of its features needs this
        return self(tile)

    def run(self, tile: Tensor) -> Tensor:
        return self.model(tile).float()
