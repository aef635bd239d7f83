"""Running a generator on a picture of any size."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_data.errors import UserError

from .tiling import tiles

MARGIN = 96
"""Input pixels that a tile sees beyond what is kept of it.

On textured photos Real-ESRGAN's weights leave seams of up to 28 levels of 255 with 32 pixels, and of 5 with 80.
"""
_SIDES = {"cpu": 512, "mps": 640, "cuda": 1024}
_SMALLEST_CORE = 16


def best_device(name: str | torch.device | None = None) -> torch.device:
    """The device of that name, or else CUDA, Apple's MPS or the CPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"device {name}: this machine has no such device. Try cpu.") from error


def is_out_of_memory(error: Exception) -> bool:
    signs: tuple[str, ...] = ("out of memory", "allocate memory", "not enough memory", "bad_alloc", "alloc_failed")
    signs += ("unable to find an engine", "int_max")  # cuDNN with no room to work in; a kernel's size limit
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(s in str(error).lower() for s in signs)


@dataclass
class Tiler:
    """Applies `forward`, which enlarges (1, C, H, W) by `scale`, tile by tile."""

    forward: Callable[[Tensor], Tensor]
    scale: int
    side: int
    """Of a tile with its margins. It shrinks, for good, when memory runs out."""
    margin: int = MARGIN
    multiple: int = 1

    def run(self, image: Tensor, keep: Callable[[slice, slice, Tensor], None]) -> None:
        """Call `keep(rows, columns, part)` for parts that cover the result; some twice, if memory runs out."""
        height, width = image.shape[-2:]
        while True:
            plan = tiles(height, width, self.side, self.margin, self.multiple)
            try:
                for rows, columns in plan:
                    part = self.forward(image[..., rows.seen, columns.seen])
                    part = part[..., rows.in_tile(self.scale), columns.in_tile(self.scale)]
                    keep(rows.in_result(self.scale), columns.in_result(self.scale), part)
                    del part  # before the next tile needs the memory
                return
            except (RuntimeError, MemoryError, UserError) as error:  # the last from a tiler inside `forward`
                if not is_out_of_memory(error):
                    raise
                side = min(self.side, round((plan[0][0].stop * plan[0][1].stop) ** 0.5))
                smallest = 2 * self.margin + _SMALLEST_CORE
                if side <= smallest:
                    raise UserError("out of memory even with the smallest tiles. Free some, or use the CPU.") from None
                self.side = max(smallest, side * 2 // 3)
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()  # here, where the error no longer holds the failed tile's tensors

    def whole(self, image: Tensor) -> Tensor:
        """The result as one float32 tensor, on the device that `image` is on."""
        result = torch.empty(0)

        def keep(rows: slice, columns: slice, part: Tensor) -> None:
            nonlocal result
            if not result.numel():
                shape = (*part.shape[:2], image.shape[2] * self.scale, image.shape[3] * self.scale)
                result = torch.empty(shape, device=image.device)
            result[..., rows, columns] = part

        self.run(image, keep)
        return result


def tile_side(device: torch.device) -> int:
    return _SIDES.get(device.type, _SIDES["mps"])


def tile_multiple(net: nn.Module) -> int:
    """What tile origins are multiples of. The default suits networks that fold their input by 2 or 4."""
    return math.lcm(getattr(net, "tile_multiple", 4), window_size(net))


def tile_margin(net: nn.Module) -> int:
    return MARGIN * fold(net)


def fold(net: nn.Module) -> int:
    """×2 and ×1 ESRGANs fold squares of this side into channels, and so see further."""
    if isinstance(net, RRDBNet):
        return {1: 4, 2: 2}.get(net.scale, 1)
    return getattr(net, "fold", None) or getattr(net, "shuffle_factor", None) or 1


def window_size(net: nn.Module) -> int:
    """Of the network's window attention, if any. BasicSR's SwinIR states it only in its blocks."""
    sizes = (getattr(module, "window_size", None) for module in net.modules())
    return next((size for size in sizes if isinstance(size, int) and size > 0), 1)


def call_padded(net: Callable[[Tensor], Tensor], image: Tensor, scale: int, multiple: int) -> Tensor:
    """`net(image)` for a network that only takes sizes which are multiples of `multiple`."""
    height, width = image.shape[-2:]
    right, bottom = -width % multiple, -height % multiple
    if right or bottom:
        image = F.pad(image, (0, right, 0, bottom), "reflect" if right < width and bottom < height else "replicate")
    return net(image)[..., : height * scale, : width * scale]


def size_multiple(net: nn.Module) -> int:
    """What the input's sides must be multiples of: SwinIR's window, or the fold of BasicSR's ×2 and ×1 RRDBNet."""
    return fold(net) if isinstance(net, RRDBNet) else window_size(net)


@torch.no_grad()
def enlarge(net: nn.Module, image: Tensor, scale: int) -> Tensor:
    """(1, C, H, W) in [0, 1] to float32 (1, C, scale·H, scale·W), unclamped, on the device that `image` is on.

    `net` runs in evaluation mode, on its own device and in its own precision, and is left as it was.
    """
    weight = next(net.parameters(), image)
    multiple = size_multiple(net)

    def forward(tile: Tensor) -> Tensor:
        tile = tile.to(weight.device, weight.dtype, memory_format=torch.channels_last, copy=True)
        return call_padded(net, tile, scale, multiple)

    tiler = Tiler(forward, scale, tile_side(weight.device) * fold(net), tile_margin(net), tile_multiple(net))
    modes = [(module, module.training) for module in net.modules()]
    net.eval()
    try:
        # Pictures come in many sizes, and BasicSR has cuDNN time every algorithm for each new one.
        with torch.autocast(weight.device.type, enabled=False), without_cudnn_benchmark():
            return tiler.whole(image)
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def without_cudnn_benchmark() -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
