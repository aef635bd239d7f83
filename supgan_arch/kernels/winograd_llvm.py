"""Convolution by Winograd's method, as kernels for `llvm.py`.

The picture is cut into overlapping patches of 8×8 pixels. Each is *spread* into its values at 64 points, where the
convolution is one matrix product over the channels, and the products are *gathered* into the 6×6 pixels that a 3×3
kernel gives, or the 4×4 of a 5×5 one. That takes 1/5 or 1/6 of the multiplications. A thread takes a few patches at a
time through all three steps, so that they stay in its cache.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .allocation import CACHE_LINE
from .endings import Ending
from .llvm import Code, Value

SIDE = 8
POINTS = SIDE**2
_AHEAD = 512  # floats: the weights seldom fit in a core's own cache
_Transform = Callable[[list[Value]], list[Value]]
_ROOTS = (1.0, 2.0, 0.5)  # along one axis the points are 0, these and their negatives, and infinity


class Job(NamedTuple):
    """A kernel's arguments. A pixel's channels are adjacent, and strides count floats."""

    next_batch: Any
    next_thread: Any
    source: Any
    source_sample: Any
    source_row: Any
    source_pixel: Any
    inputs: Any
    height: Any
    width: Any
    source_height: Any
    zeros: Any
    scratch: Any
    spread_point: Any
    spread_patch: Any
    batch: Any
    """How many patches a thread takes at a time."""
    patches: Any
    first_patch: Any = 0
    top: Any = 0
    """The row of the source that the target's first row is centred on."""
    doublings: Any = 0
    """1 if each pixel of the source stands for 2×2. Heights and widths are of the doubled picture."""
    target: Any = 0
    target_sample: Any = 0
    target_row: Any = 0
    target_pixel: Any = 0
    addend: Any = 0
    addend_sample: Any = 0
    addend_row: Any = 0
    addend_pixel: Any = 0
    weights: Any = 0
    """(64 points, panels, inputs, the outputs of a panel)"""
    bias: Any = 0
    slopes: Any = 0
    scratch_thread: Any = 0
    product_patch: Any = 0
    outputs: Any = 0


_ADDRESSES = ("source", "target", "addend", "weights", "bias", "slopes", "zeros", "scratch")


@cache
def kernel_transform(size: int) -> Tensor:
    """(64, size²): from a kernel's taps to its values at the points."""
    points = torch.tensor([0.0, *(sign * root for root in _ROOTS for sign in (1, -1))], dtype=torch.float64)
    lagrange = (points[:, None] - points).fill_diagonal_(1).prod(1, keepdim=True)
    matrix = torch.cat((points[:, None] ** torch.arange(size) / lagrange, torch.eye(size)[-1:]))
    return torch.kron(matrix, matrix).float()


def _spread(x: list[Value]) -> list[Value]:
    """Eight pixels in a line to eight points. Each row is the polynomial that vanishes at all other points."""
    result = [(x[6] - x[0]) + (x[2] - x[4]) * 5.25]
    for root in _ROOTS:
        first, second = (other**2 for other in _ROOTS if other != root)
        even, odd = (x[i + 4] - x[i + 2] * (first + second) + x[i] * (first * second) for i in (2, 1))
        result += [even + odd * root, even - odd * root]
    return [*result, (x[7] - x[1]) + (x[3] - x[5]) * 5.25]


def _gather(x: list[Value], count: int) -> list[Value]:
    """Eight points to `count` pixels in a line: the sum of each point's value times its powers."""
    even, odd = [x[i] + x[i + 1] for i in (1, 3, 5)], [x[i] - x[i + 1] for i in (1, 3, 5)]
    result = []
    for power in range(count):
        one, two, half = odd if power % 2 else even
        result.append(one + two * 2.0**power + half * 0.5**power)
    return [result[0] + x[0], *result[1:-1], result[-1] + x[7]]


def _gather_transposed(x: list[Value]) -> list[Value]:
    """From the gradients of `_gather`'s pixels to those of its points: the pixels as a polynomial, at each point."""
    result = [x[0]]
    for root in _ROOTS:
        even, odd = (sum((x[k] * root**k for k in range(i + 2, len(x), 2)), x[i] * root**i) for i in (0, 1))
        result += [even + odd, even - odd]
    return [*result, x[-1]]


class _Patches:
    """What the kernels share. Patches are numbered by rows, one sample after another."""

    def __init__(self, code: Code, size: int) -> None:
        self.code, self.size = code, size
        self.step = SIDE + 1 - size
        numbers = {name: code.argument(index) for index, name in enumerate(Job._fields) if index >= 2}
        self.job = job = Job(None, None, **numbers | {name: code.address(numbers[name]) for name in _ADDRESSES})
        self.down, self.across = ((side + (self.step - 1)) // self.step for side in (job.height, job.width))

    def batches(self) -> Iterator[tuple[Value, Value]]:
        """A loop that the threads share, over the first patch and the count of each batch."""
        code, job = self.code, self.job
        for batch in code.shared_range((job.patches + job.batch - 1) // job.batch, Job._fields.index("next_batch")):
            yield batch * job.batch, code.minimum(job.patches - batch * job.batch, job.batch)

    def corner(self, patch: Value) -> tuple[Value, Value, Value]:
        """Its sample, top and left."""
        row = patch // self.across
        return row // self.down, row % self.down * self.step, patch % self.across * self.step

    def spread(self, patch: Value, spreads: Value, side: int = SIDE, transform: _Transform = _spread) -> None:
        """The middle `side`×`side` pixels of a patch to its points, by columns and then by rows."""
        code, job = self.code, self.job
        sample, *corner = self.corner(patch)
        top, left = (start - (side - self.step) // 2 for start in corner)
        source = job.source + sample * job.source_sample
        for column in code.range(side):
            x, pixels = left + column, []
            for y in (top + job.top + row for row in range(side)):
                inside = (x >= 0) & (x < job.width) & (y >= 0) & (y < job.source_height)
                pixel = source + (y >> job.doublings) * job.source_row + (x >> job.doublings) * job.source_pixel
                pixels.append(code.where(inside, pixel, job.zeros))
            for channel in code.overlapping_range(job.inputs, code.lanes):
                for row, value in enumerate(transform([code.load(pixel + channel) for pixel in pixels])):
                    code.store(spreads + (column + row * SIDE) * job.spread_point + channel, value)
        for line in code.range(POINTS, SIDE):
            for channel in code.range(job.inputs, code.lanes):
                places = [spreads + (line + i) * job.spread_point + channel for i in range(SIDE)]
                for place, value in zip(places, transform([code.load(place) for place in places[:side]]), strict=True):
                    code.store(place, value)


class Spreading(_Patches):
    """Records a kernel that only spreads, into the scratch memory: a convolution's input, or its output's gradient."""

    def __init__(self, code: Code, size: int, gradient: bool) -> None:
        super().__init__(code, size)
        job = self.job
        side, transform = (self.step, _gather_transposed) if gradient else (SIDE, _spread)
        for first, count in self.batches():
            for patch in (first + index for index in code.range(count)):
                self.spread(job.first_patch + patch, job.scratch + patch * job.spread_patch, side, transform)


class Convolution(_Patches):
    """Records the kernel for `size`×`size` taps. A panel is `vectors` vectors of outputs, `rows` patches at once."""

    def __init__(self, code: Code, size: int, vectors: int, rows: int, ending: Ending) -> None:
        super().__init__(code, size)
        self.vectors, self.rows, self.ending, job = vectors, rows, ending, self.job
        self.products = job.scratch + code.take_ticket(Job._fields.index("next_thread")) * job.scratch_thread
        self.spreads = self.products + job.spread_point  # a point's products replace the spreads of the one before
        self.waste = self.spreads + job.spread_point * POINTS  # for the pixels of a patch that are off the picture
        for first, count in self.batches():
            for patch in code.range(count):
                self.spread(first + patch, self.spreads + patch * job.spread_patch)
            for point in code.range(POINTS):
                self.multiply(point, count)
            for patch in code.range(count):
                self.gather(first + patch, self.products + patch * job.product_patch)

    def multiply(self, point: Value, count: Value) -> None:
        code, job = self.code, self.job
        panel = self.vectors * code.lanes
        for output in code.range(job.outputs, panel):
            weights = job.weights + (point * job.product_patch + output) * job.inputs
            for patch in code.range(count, self.rows):
                spreads = self.spreads + point * job.spread_point + patch * job.spread_patch
                products = self.products + point * job.spread_point + patch * job.product_patch + output
                for index, total in enumerate(self.block_product(spreads, weights)):
                    row, vector = divmod(index, self.vectors)
                    code.store(products + job.product_patch * row + vector * code.lanes, total)

    def block_product(self, spreads: Value, weights: Value) -> list[Value]:
        """(rows, inputs) times (inputs, panel), which fills the registers."""
        code, job = self.code, self.job

        def terms(channel: Value) -> Iterator[Value]:
            line = weights + channel * (self.vectors * code.lanes)
            for ahead in range(_AHEAD, _AHEAD + self.vectors * code.lanes, CACHE_LINE):
                code.prefetch(line + ahead)
            taps = [code.load(line + vector * code.lanes) for vector in range(self.vectors)]
            values = (code.broadcast(spreads + job.spread_patch * row + channel) for row in range(self.rows))
            return (value * tap for value in values for tap in taps)

        return code.sums(self.rows * self.vectors, terms, job.inputs)

    def gather(self, patch: Value, products: Value) -> None:
        code, job = self.code, self.job
        for column in code.range(SIDE):
            for channel in code.range(job.outputs, code.lanes):
                places = [products + (column + i * SIDE) * job.spread_point + channel for i in range(SIDE)]
                for place, value in zip(places, _gather([code.load(p) for p in places], self.step), strict=False):
                    code.store(place, value)
        sample, top, left = self.corner(patch)
        result, added = job.target + sample * job.target_sample, job.addend + sample * job.addend_sample
        for row in code.range(code.minimum(job.height - top, self.step)):
            y, targets, addends = top + row, [], []
            for x in (left + column for column in range(self.step)):
                inside = x < job.width
                targets.append(code.where(inside, result + y * job.target_row + x * job.target_pixel, self.waste))
                addends.append(code.where(inside, added + y * job.addend_row + x * job.addend_pixel, job.zeros))
            for channel in code.overlapping_range(job.outputs, code.lanes):
                line = [code.load(products + (row * SIDE + i) * job.spread_point + channel) for i in range(SIDE)]
                bias, slopes = code.load(job.bias + channel), code.load(job.slopes + channel)
                for target, addend, value in zip(targets, addends, _gather(line, self.step), strict=True):
                    code.store(target + channel, self.ending(code, value + bias, code.load(addend + channel), slopes))
