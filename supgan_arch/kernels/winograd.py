"""3×3 and 5×5 convolutions for inference on a CPU, in float32, with a fifth of the multiplications.

oneDNN's direct convolution already runs at the processor's peak, so only less arithmetic is faster.
`winograd_llvm.py` has the method. A *map* here is (H, W, C), with each pixel's channels adjacent.
"""

import math
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import llvm
from .constants import RESIDUAL_GAIN, SLOPE
from .winograd_llvm import POINTS, SIDE, Convolution, Job, kernel_transform

_BATCH = 24  # patches: a multiple of every kernel's rows
_BAND_PIXELS = 32768  # for each thread: enough to repay starting it, and transforming the weights
_LAG = 5  # each convolution of a dense block stays a row behind the one before it, whose next row it needs
_CACHE_LINE = 16  # floats
_workspaces = threading.local()


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def empty(*shape: int) -> Tensor:
    """From NumPy, which asks Linux for huge pages. Faulting in PyTorch's small ones takes as long as convolving."""
    memory = torch.from_numpy(np.empty(math.prod(shape) + _CACHE_LINE, np.float32))
    start = -(memory.data_ptr() // memory.itemsize) % _CACHE_LINE
    return memory[start : start + math.prod(shape)].view(shape)


def as_map(image: Tensor) -> Tensor:
    """Of (1, C, H, W): a view if it is channels-last."""
    view = image[0].permute(1, 2, 0)
    return view if view.stride(2) == 1 else empty(*view.shape).copy_(view)


def as_image(pixels: Tensor) -> Tensor:
    return pixels[None].permute(0, 3, 1, 2)


def _workspace(name: str, count: int) -> Tensor:
    """Memory that the calling thread uses again and again."""
    if len(getattr(_workspaces, name, ())) < count:
        with torch.inference_mode(False):
            setattr(_workspaces, name, empty(count).zero_())
    return getattr(_workspaces, name)[:count]


@cache
def _kernel(size: int, vectors: int, processor: llvm.Processor) -> Any:
    rows = processor.registers * 3 // 4 // vectors
    return llvm.compile_kernel(lambda code: Convolution(code, size, vectors, rows), processor)


def takes(conv: nn.Module) -> bool:
    if type(conv) is not nn.Conv2d or conv.kernel_size not in ((3, 3), (5, 5)):
        return False
    keeps_size = conv.padding in ("same", (conv.kernel_size[0] // 2,) * 2) and conv.padding_mode == "zeros"
    return keeps_size and conv.stride == conv.dilation == (1, 1) and conv.groups == 1


class Conv:
    """A convolution that keeps the size, then a leaky ReLU with these slopes, one for each channel, if any."""

    def __init__(self, weight: Tensor, bias: Tensor | None, slopes: Tensor | None = None) -> None:
        processor = llvm.host()
        self.outputs, self.inputs, self.size, _ = weight.shape
        self._lanes = lanes = processor.lanes
        choices = (2, 3) if self.outputs > lanes else (1,)
        vectors = min(choices, key=lambda count: _round_up(self.outputs, count * lanes))
        self._kernel = _kernel(self.size, vectors, processor)
        self._columns = _round_up(self.outputs, vectors * lanes)
        spare = self._columns - self.outputs
        taps = F.pad(weight.detach().flatten(2), (0, 0, 0, max(lanes - self.inputs, 0), 0, spare))
        self._taps = taps.unflatten(0, (-1, vectors * lanes)).permute(3, 0, 2, 1).flatten(1).contiguous()
        self._bias = torch.zeros(self._columns) if bias is None else F.pad(bias.detach(), (0, spare))
        self._slopes = torch.ones(self._columns) if slopes is None else F.pad(slopes, (0, spare))
        self._zeros = torch.zeros(max(self.inputs, self._columns))

    def __call__(
        self,
        source: Tensor,
        target: Tensor | None = None,
        addend: Tensor | None = None,
        top: int = 0,
        double: bool = False,
    ) -> Tensor:
        """Convolve the map `source`, with each pixel repeated 2×2 if `double`, into the map `target`.

        That may be only some rows, from `top` on. `addend`, which is not `target`, is added before the activation.
        """
        height, width = (side * (2 if double else 1) for side in source.shape[:2])
        shape = (height if target is None else len(target), width, self.outputs)
        # The kernel trusts these, and would write anywhere if they were wrong.
        for pixels, expected in ((source, (*source.shape[:2], self.inputs)), (target, shape), (addend, shape)):
            if pixels is not None and (pixels.shape, pixels.dtype, pixels.is_cpu) != (expected, torch.float32, True):
                raise ValueError(f"expected a float32 map of {expected}, not {pixels.dtype} {tuple(pixels.shape)}")
        result = target
        if result is None or not self._is_vectors(result):
            result = empty(*shape[:2], max(self.outputs, self._lanes))
        addend = self._zeros.expand(*shape[:2], -1) if addend is None else self._as_vectors(addend)
        if result.numel():
            self._launch(self._as_vectors(source), result, addend, top, int(double))
        if target is None:
            return result[..., : self.outputs]
        return target if target is result else target.copy_(result[..., : self.outputs])

    def _is_vectors(self, pixels: Tensor) -> bool:
        return pixels.shape[2] >= self._lanes and pixels.stride(2) == 1

    def _as_vectors(self, pixels: Tensor) -> Tensor:
        if self._is_vectors(pixels):
            return pixels
        return F.pad(pixels, (0, max(self._lanes - pixels.shape[2], 0))).contiguous()

    def _launch(self, source: Tensor, target: Tensor, addend: Tensor, top: int, doublings: int) -> None:
        # Transformed weights are seven times the size. Making them anew is as quick as fetching them from memory.
        weights = _workspace("weights", POINTS * self._taps.shape[1]).view(POINTS, -1)
        torch.mm(kernel_transform(self.size), self._taps, out=weights)

        height, width, outputs = target.shape
        step = SIDE + 1 - self.size
        batches = math.ceil(math.ceil(height / step) * math.ceil(width / step) / _BATCH)
        threads = min(torch.get_num_threads(), batches)
        spread_patch = _round_up(source.shape[2], _CACHE_LINE)
        # The extra cache line keeps the points from competing for the same places in the cache.
        spread_point, product_point = (_BATCH * count + _CACHE_LINE for count in (spread_patch, self._columns))
        scratch_thread = POINTS * (spread_point + product_point) + _round_up(self._columns, _CACHE_LINE)
        # Rows beyond the taps' reach may not be filled yet, and whatever is in a patch reaches all of its pixels.
        source_height = min(len(source) << doublings, top + height + self.size // 2)
        job = Job(
            next_batch=0, next_thread=0, batch=_BATCH,
            source=source.data_ptr(), source_row=source.stride(0), source_pixel=source.stride(1),
            target=target.data_ptr(), target_row=target.stride(0), target_pixel=target.stride(1),
            addend=addend.data_ptr(), addend_row=addend.stride(0), addend_pixel=addend.stride(1),
            weights=weights.data_ptr(), bias=self._bias.data_ptr(), slopes=self._slopes.data_ptr(),
            zeros=self._zeros.data_ptr(),
            scratch=_workspace("scratch", threads * scratch_thread).data_ptr(), scratch_thread=scratch_thread,
            spread_point=spread_point, spread_patch=spread_patch,
            product_point=product_point, product_patch=self._columns,
            inputs=source.shape[2], outputs=outputs, height=height, width=width,
            source_height=source_height, top=top, doublings=doublings,
        )  # fmt: skip
        llvm.run_on_threads(self._kernel, job, threads)


class Chain(nn.Module):
    """Convolutions in a row, each followed by a leaky ReLU with these slopes, one for each channel, if any.

    With `double`, each pixel of the input is first repeated 2×2.
    """

    def __init__(self, layers: Sequence[tuple[nn.Conv2d, Tensor | None]], double: bool = False) -> None:
        super().__init__()
        self.convs = [Conv(conv.weight, conv.bias, slopes) for conv, slopes in layers]
        self.double_first = double

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return torch.cat([self.forward(sample) for sample in x.split(1)])
        first, *others = self.convs
        source, spare = first(as_map(x), double=self.double_first), None
        for conv in others:
            fits = spare is not None and spare.shape[2] == conv.outputs
            source, spare = conv(source, spare if fits else None), source
        return as_image(source)


class Trunk(nn.Module):
    """RRDBs in a row, given as the five convolutions of each dense block.

    A block changes the features in place, a band of rows at a time, so its grown maps are never held whole.
    """

    def __init__(self, blocks: Sequence[Sequence[nn.Conv2d]]) -> None:
        super().__init__()
        self.blocks = []
        for *growing, last in blocks:
            convs = [Conv(conv.weight, conv.bias, torch.full((conv.out_channels,), SLOPE)) for conv in growing]
            bias = None if last.bias is None else last.bias * RESIDUAL_GAIN
            self.blocks.append([*convs, Conv(last.weight * RESIDUAL_GAIN, bias)])

    @staticmethod
    def takes(first: nn.Conv2d) -> bool:
        return takes(first)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        features, before = (empty(height, width, channels).copy_(x[0].permute(1, 2, 0)) for _ in range(2))
        bands = math.ceil(height * width / (_BAND_PIXELS * torch.get_num_threads()))
        rows = _round_up(math.ceil(height / bands), SIDE - 2)
        band = empty(rows + _LAG + 1, width, self.blocks[0][-1].inputs)
        for index, convs in enumerate(self.blocks, 1):
            _dense_block(convs, features, band, rows)
            if index % 3 == 0:
                features.copy_(before.add_(features, alpha=RESIDUAL_GAIN))
        return as_image(features)


def _dense_block(convs: Sequence[Conv], features: Tensor, band: Tensor, rows: int) -> None:
    """`band` holds a block's input and grown maps side by side: for `rows` new rows, and the last few before them."""
    height, _, channels = features.shape
    for start in range(0, height, rows):
        stop = min(start + rows, height)
        first = max(start - _LAG - 1, 0)  # the row at the top of `band`
        maps = band[: stop - first]
        maps[start - first :, :, :channels] = features[start:stop]
        for lag, conv in enumerate(convs, 1):
            low, high = max(start - lag, 0), height if stop == height else stop - lag
            made = maps[low - first : high - first]
            if conv is convs[-1]:
                conv(maps, features[low:high], made[..., :channels], low - first)
            else:
                conv(maps[..., : conv.inputs], made[..., conv.inputs :][..., : conv.outputs], top=low - first)
        if stop < height:
            band[: _LAG + 1] = maps[-_LAG - 1 :].clone()
