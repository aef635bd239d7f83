"""Cutting a picture into overlapping tiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import torch
from torch import Tensor

from supgan_arch.traits import MARGIN
from supgan_data.errors import UserError

from .devices import is_out_of_memory


@dataclass(frozen=True)
class Span:
    """Along one axis: the network sees [start, stop), and its result is kept for [keep_start, keep_stop)."""

    start: int
    stop: int
    keep_start: int
    keep_stop: int

    @property
    def seen(self) -> slice:
        return slice(self.start, self.stop)

    def in_tile(self, scale: int) -> slice:
        return slice((self.keep_start - self.start) * scale, (self.keep_stop - self.start) * scale)

    def in_result(self, scale: int) -> slice:
        return slice(self.keep_start * scale, self.keep_stop * scale)


def spans(length: int, size: int, margin: int, multiple: int = 1) -> list[Span]:
    """The fewest spans of about `size` at most whose kept parts cover `length` once, each `margin` clear of a cut.

    They start at multiples of `multiple`. All but the last have one length, so that a GPU sees few shapes.
    """
    margin = math.ceil(margin / multiple) * multiple
    inner = length - 2 * margin  # the two ends need no margin
    if length <= size or inner <= 0:
        return [Span(0, length, 0, length)]
    count = math.ceil(inner / max(size - 2 * margin, multiple))
    step = math.ceil(inner / count / multiple) * multiple
    cuts = [0, *range(margin + step, length - margin, step), length]
    return [Span(max(low - margin, 0), min(high + margin, length), low, high) for low, high in pairwise(cuts)]


def tiles(height: int, width: int, side: int, margin: int, multiple: int = 1) -> list[tuple[Span, Span]]:
    """The (rows, columns) of tiles with about `side`² pixels at most. A narrow picture gets long tiles."""

    def cut(first: int, second: int) -> tuple[list[Span], list[Span]]:
        along = spans(first, max(side, side**2 // second), margin, multiple)
        return along, spans(second, max(side, side**2 // along[0].stop), margin, multiple)

    return min((list(product(*axes)) for axes in (cut(height, width), cut(width, height)[::-1])), key=pixels_seen)


def pixels_seen(plan: list[tuple[Span, Span]]) -> int:
    """With the margins."""
    return sum((rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in plan)


SMALLEST_CORE = 16


@dataclass
class Tiler:
    """Applies `forward`, which enlarges (1, C, H, W) by `scale`, tile by tile."""

    forward: Callable[[Tensor], Tensor]
    scale: int
    side: int
    """Of a tile with its margins. It shrinks, for good, when memory runs out."""
    margin: int = MARGIN
    multiple: int = 1
    prepare: Callable[[Tensor], object] = lambda image: None
    """Called with the whole picture before each tile. If it changes `side`, the picture starts again."""

    def plan(self, height: int, width: int) -> list[tuple[Span, Span]]:
        return tiles(height, width, self.side, self.margin, self.multiple)

    def run(self, image: Tensor, keep: Callable[[slice, slice, Tensor], None]) -> None:
        """Call `keep(rows, columns, part)` for parts that cover the result; some twice, if the tiles change size."""
        height, width = image.shape[-2:]
        while True:
            try:
                if self._run_plan(image, keep):
                    return
            except (RuntimeError, MemoryError, UserError) as error:  # the last from a tiler inside `forward`
                if not is_out_of_memory(error):
                    raise
                rows, columns = self.plan(height, width)[0]
                side = min(self.side, round((rows.stop * columns.stop) ** 0.5))
                smallest = 2 * self.margin + SMALLEST_CORE
                if side <= smallest:
                    raise UserError("out of memory even with the smallest tiles. Free some, or use the CPU.") from None
                self.side = max(smallest, side * 2 // 3)
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()  # here, where the error no longer holds the failed tile's tensors

    def _run_plan(self, image: Tensor, keep: Callable[[slice, slice, Tensor], None]) -> bool:
        """False if the plan changed on the way."""
        height, width = image.shape[-2:]
        side = self.side
        for rows, columns in self.plan(height, width):
            self.prepare(image)
            if self.side != side:
                return False
            part = self.forward(image[..., rows.seen, columns.seen])
            part = part[..., rows.in_tile(self.scale), columns.in_tile(self.scale)]
            keep(rows.in_result(self.scale), columns.in_result(self.scale), part)
            del part  # before the next tile needs the memory
        return True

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
