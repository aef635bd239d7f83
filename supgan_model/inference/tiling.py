"""Cutting a picture into overlapping tiles."""

import math
from dataclasses import dataclass
from itertools import pairwise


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
    rows = spans(height, max(side, side**2 // width), margin, multiple)
    columns = spans(width, max(side, side**2 // rows[0].stop), margin, multiple)
    return [(row, column) for row in rows for column in columns]
