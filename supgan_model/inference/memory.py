"""How large a tile may be."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from supgan_arch.traits import Traits
from supgan_model.networks.generator import LoadedGenerator

from .tiling import SMALLEST_CORE

_USUAL_SIDES = {"cpu": 512, "cuda": 1024}
_OTHER_SIDE = 640
_SAFE_CUDA_SIDE = 256
_CPU_BYTES = 2.2e9  # a constant, so that a picture is cut in the same way on every run
_MARGINS_IN_A_SIDE = 40  # then they cost a tenth of the time, and larger tiles gain little
_PROBE_SIDE = 32


def usual_side(traits: Traits, device: torch.device) -> int:
    return _USUAL_SIDES.get(device.type, _OTHER_SIDE) * traits.fold * (1 if traits.suits_tiles else 2)


def safe_side(traits: Traits, device: torch.device) -> int:
    """A picture up to this size runs whole, without a look at the memory."""
    return _SAFE_CUDA_SIDE if device.type == "cuda" else usual_side(traits, device)


def fitting_side(traits: Traits, device: torch.device, bytes_per_pixel: float) -> int:
    """The usual side: on a CPU larger, to spend less on margins, and on a GPU smaller if its free memory is short.

    Waiting for an error is not enough, since a driver on Windows spills into RAM instead, and crawls.
    """
    usual = usual_side(traits, device)
    if device.type == "cpu":
        return max(usual, min(int((_CPU_BYTES / bytes_per_pixel) ** 0.5), _MARGINS_IN_A_SIDE * traits.margin))
    if device.type != "cuda":
        return usual
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    fitting = int(((torch.cuda.mem_get_info(device)[0] + cached) / bytes_per_pixel) ** 0.5)
    return min(usual, max(fitting, 2 * traits.margin + 4 * SMALLEST_CORE))


class _Ledger(TorchFunctionMode):
    """Follows the bytes of the tensors that are made inside it. PyTorch's own count is the whole process's."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
        self.peak = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and not result.is_sparse:
            storage = result.untyped_storage()
            if not any(isinstance(given, Tensor) and given.untyped_storage() is storage for given in args):
                self.sizes[storage] = storage.nbytes()
                self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def bytes_per_pixel(generator: LoadedGenerator, device: torch.device) -> float:
    """What the plain network holds at once in float32, for each pixel of its input, judging by a small one."""
    side = _PROBE_SIDE + -_PROBE_SIDE % generator.traits.tile_multiple
    probe = torch.zeros(1, generator.channels, side, side)
    with _Ledger() as ledger:
        generator(probe)
    working_room = 1.25 if device.type == "cpu" else 2.0  # inside an operator, such as cuDNN's workspace
    return max(ledger.peak, probe.nbytes) / side**2 * working_room
