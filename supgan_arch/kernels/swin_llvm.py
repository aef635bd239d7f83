"""One of SwinIR's attention blocks as a kernel for `llvm.py`. A thread takes a window through all of it, in its cache.

A window is held as *lines*, one for each channel, with the tokens along the lanes. So every sum runs across lines, and
every product is numbers times lines. With `paired`, a linear layer reads two channels from each float, as bfloat16.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from .endings import decay, gelu
from .llvm import Code, Value
from .swin_blocks import MASKED

ROWS = 6  # of a product at a time


class Shape(NamedTuple):
    channels: int
    hidden: int
    heads: int
    tokens: int
    line: int
    """Floats in a line: the tokens, and copies of the last up to a whole panel."""
    epsilon: float
    paired: bool

    def scratch(self) -> list[int]:
        """The lines of each of a thread's buffers."""
        return [self.channels] * 4 + [max(self.hidden, 3 * self.channels // self.heads + self.tokens + 1)]


class Job(NamedTuple):
    next_window: Any
    next_thread: Any
    windows: Any
    places: Any
    """64-bit integers, a line for each window: how far from `stored` each token is."""
    regions: Any
    stored: Any
    scratch: Any
    position_bias: Any
    """(heads, keys, a line of queries)"""
    qkv: Any
    """Each linear layer is a row of weights for each output, and then its bias. These are in order of the heads."""
    proj: Any
    fc1: Any
    fc2: Any


class SwinBlock:
    """Records the kernel. A panel is `vectors` vectors of tokens."""

    def __init__(self, code: Code, shape: Shape, vectors: int) -> None:
        self.code, self.shape, self.vectors, self.depth = code, shape, vectors, 1 + shape.paired
        self.job = job = Job(
            None, None, *map(code.argument, (2, 3)), *(code.address(code.argument(i)) for i in range(4, 12))
        )
        sizes = [lines * shape.line for lines in shape.scratch()]
        start = job.scratch + code.take_ticket(Job._fields.index("next_thread")) * sum(sizes)
        x, attended, seen, mixed, wide = (start + sum(sizes[:index]) for index in range(len(sizes)))
        for window in code.shared_range(job.windows, Job._fields.index("next_window")):
            for tokens, lines in self.squares(window, x):
                self.transpose(tokens, lines)
            for columns in self.panels():
                self.normalise(x, seen, columns)
            for head in code.range(shape.heads):
                self.attend(head, job.regions + window * shape.line, seen, mixed, wide)
            self.add_linear(job.proj, mixed, shape.channels, x, attended)
            for columns in self.panels():
                self.normalise(attended, seen, columns)
            for row, column, values in self.linear(job.fc1, seen, shape.channels, shape.hidden):
                self.store_inputs(wide + column, row, [gelu(code, value) for value in values])
            self.add_linear(job.fc2, wide, shape.hidden, attended, x)
            for tokens, lines in self.squares(window, x):
                self.transpose(lines, tokens)

    def squares(self, window: Value, x: Value) -> Iterator[tuple[list[Value], list[Value]]]:
        """A loop over a window's numbers, lanes × lanes at a time: their addresses as tokens, and as lines."""
        code, shape = self.code, self.shape
        for column in code.range(shape.line, code.lanes):
            first = window * shape.line + column
            tokens = [self.job.stored + code.integer(self.job.places + (first + i) * 8) for i in range(code.lanes)]
            for channel in code.overlapping_range(shape.channels, code.lanes):
                lines = [x + (channel + i) * shape.line + column for i in range(code.lanes)]
                yield [token + channel for token in tokens], lines

    def transpose(self, sources: list[Value], targets: list[Value]) -> None:
        for target, vector in zip(targets, self.code.transposed(list(map(self.code.load, sources))), strict=True):
            self.code.store(target, vector)

    def store_inputs(self, lines: Value, row: Value, values: list[Value]) -> None:
        """One vector of each channel from `row` on, as a linear layer reads them."""
        packed = map(self.code.pair, values[::2], values[1::2]) if self.shape.paired else values
        for index, value in enumerate(packed):
            self.code.store(lines + (row // self.depth + index) * self.shape.line, value)

    def panels(self) -> Iterator[list[Value]]:
        """A loop along a line, over the columns of a panel's vectors."""
        for panel in self.code.range(self.shape.line, self.vectors * self.code.lanes):
            yield [panel + vector * self.code.lanes for vector in range(self.vectors)]

    def normalise(self, source: Value, target: Value, columns: list[Value]) -> None:
        """The norm's gains and offsets are part of the layer that follows."""
        code, shape = self.code, self.shape

        def panel(row: Value) -> list[Value]:
            return [code.load(source + row * shape.line + column) for column in columns]

        def centred(row: Value) -> list[Value]:
            return list(map(Value.__sub__, panel(row), means))

        means = [total * (1 / shape.channels) for total in code.sums(self.vectors, panel, shape.channels)]
        squares = code.sums(self.vectors, lambda row: [x * x for x in centred(row)], shape.channels)
        gains = [code.root(total * (1 / shape.channels) + shape.epsilon).reciprocal() for total in squares]
        for row in code.range(shape.channels, 2):
            for column, gain, *two in zip(columns, gains, centred(row), centred(row + 1), strict=True):
                self.store_inputs(target + column, row, [value * gain for value in two])

    def product(
        self, numbers: Value, strides: tuple[int, int], lines: Value, rows: int, length: int, paired: bool = False
    ) -> Iterator[tuple[Value, Value, list[Value]]]:
        """(rows, length) times that many lines. It gives a row, a column, and a vector of `ROWS` rows from there."""
        code = self.code
        add = code.add_pairs if paired else lambda total, first, second: total + first * second

        def step(row: Value, columns: list[Value], index: Value, totals: list[Value]) -> Iterator[Value]:
            vectors, before = [code.load(lines + index * self.shape.line + at) for at in columns], iter(totals)
            for offset in range(ROWS):
                number = code.broadcast(numbers + (row + offset) * strides[0] + index * strides[1])
                yield from (add(next(before), number, vector) for vector in vectors)

        for row in code.overlapping_range(rows, ROWS):
            for columns in self.panels():
                totals = code.fold([0.0] * ROWS * self.vectors, partial(step, row, columns), length)
                for index, column in enumerate(columns):
                    yield row, column, totals[index :: self.vectors]

    def linear(
        self, weights: Value, lines: Value, inputs: int, outputs: int
    ) -> Iterator[tuple[Value, Value, list[Value]]]:
        length = inputs // self.depth
        for row, column, values in self.product(weights, (length + 1, 1), lines, outputs, length, self.shape.paired):
            biases = (self.code.broadcast(weights + (row + i) * (length + 1) + length) for i in range(ROWS))
            yield row, column, [value + bias for value, bias in zip(values, biases, strict=True)]

    def cells(self, row: Value, column: Value, values: list[Value]) -> Iterator[tuple[Value, Value, Value]]:
        """Each value with its row, and its place in a buffer."""
        return ((value, row + i, (row + i) * self.shape.line + column) for i, value in enumerate(values))

    def add_linear(self, weights: Value, lines: Value, inputs: int, addend: Value, target: Value) -> None:
        for block in self.linear(weights, lines, inputs, self.shape.channels):
            for value, _, place in self.cells(*block):
                self.code.store(target + place, value + self.code.load(addend + place))

    def attend(self, head: Value, regions: Value, seen: Value, mixed: Value, queries: Value) -> None:
        """One head. All but its linear layer is in float32."""
        code, shape, line = self.code, self.shape, self.shape.line
        size = shape.channels // shape.heads
        keys, values, scores = (queries + index * size * line for index in (1, 2, 3))
        shares = scores + shape.tokens * line
        weights = self.job.qkv + head * (3 * size * (shape.channels // self.depth + 1))
        for block in self.linear(weights, seen, shape.channels, 3 * size):
            for value, _, place in self.cells(*block):
                code.store(queries + place, value)
        bias = self.job.position_bias + head * (shape.tokens * line)
        for row, column, products in self.product(keys, (1, line), queries, shape.tokens, size):
            for value, key, place in self.cells(row, column, products):
                apart = code.load(regions + column) - code.broadcast(regions + key)
                code.store(scores + place, value + code.load(bias + place) + code.minimum(apart * apart, 1.0) * MASKED)
        for column in code.range(line, code.lanes):
            code.store(shares + column, self.exponentiate(scores + column).reciprocal())
        for row, column, products in self.product(values, (line, 1), scores, size, shape.tokens):
            share = code.load(shares + column)
            self.store_inputs(mixed + column, head * size + row, [value * share for value in products])

    def exponentiate(self, scores: Value) -> Value:
        """A vector of each line, so that the largest becomes 1. It returns their sum."""
        code, line, tokens = self.code, self.shape.line, self.shape.tokens

        def larger(row: Value, largest: list[Value]) -> list[Value]:
            score = code.load(scores + row * line)
            return [code.where(largest[0] < score, score, largest[0])]

        def exponent(row: Value) -> list[Value]:
            code.store(scores + row * line, value := decay(code, largest - code.load(scores + row * line)))
            return [value]

        (largest,) = code.fold([float("-inf")], larger, tokens)
        return code.sums(1, exponent, tokens)[0]
