"""Running a generator on a picture of any size."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from supgan_data.errors import UserError
from supgan_model.networks.generator import MARGIN, call_padded, fold, size_multiple, tile_margin, tile_multiple

from .devices import arithmetic, is_out_of_memory
from .tiling import tiles

_SIDES = {"cpu": 512, "mps": 640, "cuda": 1024}
_SMALLEST_CORE = 16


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
        with torch.autocast(weight.device.type, enabled=False), arithmetic(tf32=torch.backends.cudnn.allow_tf32):
            return tiler.whole(image)
    finally:
        for module, training in modes:
            module.training = training
