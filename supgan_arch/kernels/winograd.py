"""3×3 and 5×5 convolutions on a CPU, in float32, with a fifth of the multiplications.

oneDNN's direct convolution already runs at the processor's peak, so only less arithmetic is faster.
`winograd_llvm.py` has the method. A *map* here is (H, W, C), with each pixel's channels adjacent, or a stack of such.
"""

import math
import threading
from collections.abc import Sequence
from contextvars import Context
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import llvm
from .allocation import CACHE_LINE, empty
from .constants import RESIDUAL_GAIN, SLOPE
from .endings import Ending, leaky
from .winograd_llvm import POINTS, SIDE, Convolution, Job, Spreading, kernel_transform

_BATCH = 24  # patches: a multiple of every kernel's rows
_CACHED_WEIGHTS = 2**21  # floats
_GRADIENT_PATCHES = 144  # for each thread at a time, so that their points stay in the last cache
_BAND_PIXELS = 32768  # for each thread: enough to repay starting it, and transforming the weights
_LAG = 5  # each convolution of a dense block stays a row behind the one before it, whose next row it needs
_workspaces = threading.local()


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def as_maps(images: Tensor) -> Tensor:
    """Of (B, C, H, W): a view if it is channels-last."""
    view = images.permute(0, 2, 3, 1)
    return view if view.stride(3) == 1 else empty(*view.shape).copy_(view)


def as_map(image: Tensor) -> Tensor:
    return as_maps(image)[0]


def _stack(pixels: Tensor) -> Tensor:
    return pixels if pixels.dim() == 4 else pixels[None]


def as_image(pixels: Tensor) -> Tensor:
    return _stack(pixels).permute(0, 3, 1, 2)


def count_patches(samples: int, height: int, width: int, size: int) -> int:
    step = SIDE + 1 - size
    return samples * math.ceil(height / step) * math.ceil(width / step)


def _place(name: str, maps: Tensor) -> dict[str, int]:
    """The fields of a `Job` that say where a stack of maps is."""
    keys = (name, f"{name}_sample", f"{name}_row", f"{name}_pixel")
    return dict(zip(keys, (maps.data_ptr(), *maps.stride()[:3]), strict=True))


def _as_vectors(pixels: Tensor) -> Tensor:
    return pixels if _is_vectors(pixels) else F.pad(pixels, (0, max(_lanes() - pixels.shape[-1], 0))).contiguous()


def _is_vectors(pixels: Tensor) -> bool:
    return pixels.shape[-1] >= _lanes() and pixels.stride(-1) == 1


def _lanes() -> int:
    return llvm.host().lanes


def _check(pixels: Tensor, shape: Sequence[int]) -> None:
    """The kernels trust this, and would write anywhere if it were wrong."""
    if (pixels.shape, pixels.dtype, pixels.is_cpu) != (shape, torch.float32, True):
        raise ValueError(f"expected a float32 map of {tuple(shape)}, not {pixels.dtype} {tuple(pixels.shape)}")


def _workspace(name: str, count: int) -> Tensor:
    """Memory that the calling thread uses again and again."""
    if len(getattr(_workspaces, name, ())) < count:
        with torch.inference_mode(False):
            setattr(_workspaces, name, Context().run(empty, count).zero_())  # no recycler's
    return getattr(_workspaces, name)[:count]


@cache
def _kernel(size: int, vectors: int, ending: Ending, processor: llvm.Processor) -> Any:
    rows = processor.registers * 3 // 4 // vectors
    return llvm.compile_kernel(lambda code: Convolution(code, size, vectors, rows, ending), processor)


@cache
def _spreading_kernel(size: int, gradient: bool, processor: llvm.Processor) -> Any:
    return llvm.compile_kernel(lambda code: Spreading(code, size, gradient), processor)


def plain_size(conv: nn.Module) -> int | None:
    """The side of its kernel, if it is a square, dense convolution that keeps the size."""
    if type(conv) is not nn.Conv2d or conv.kernel_size != (size := conv.kernel_size[0] | 1, size):
        return None
    keeps_size = conv.padding in ("same", (size // 2,) * 2) and conv.padding_mode == "zeros"
    return size if keeps_size and conv.stride == conv.dilation == (1, 1) and conv.groups == 1 else None


def takes(conv: nn.Module) -> bool:
    return plain_size(conv) in (3, 5)


class Conv:
    """A convolution that keeps the size, then its `ending`: a leaky ReLU with these slopes, if any, or another."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, slopes: Tensor | None = None, ending: Ending = leaky
    ) -> None:
        processor = llvm.host()
        self.outputs, self.inputs, self.size, _ = weight.shape
        lanes = processor.lanes
        choices = (1,) if self.outputs <= lanes else (4, 3, 2) if processor.registers > 16 else (2, 3)
        vectors = min(choices, key=lambda count: _round_up(self.outputs, count * lanes))
        self.ending, self._kernel = ending, _kernel(self.size, vectors, ending, processor)
        self._columns = _round_up(self.outputs, vectors * lanes)
        spare = self._columns - self.outputs
        taps = F.pad(weight.detach().flatten(2), (0, 0, 0, max(lanes - self.inputs, 0), 0, spare))
        self._taps = taps.unflatten(0, (-1, vectors * lanes)).permute(3, 0, 2, 1).flatten(1).contiguous()
        self._bias = torch.zeros(self._columns) if bias is None else F.pad(bias.detach(), (0, spare))
        self._slopes = torch.ones(self._columns) if slopes is None else F.pad(slopes, (0, spare))
        self._zeros = torch.zeros(max(self.inputs, self._columns))
        self._kept: Tensor | None = None

    def keep_transformed(self) -> None:
        """Spend seven times the weights' memory. That repays wide layers on small pictures."""
        self._kept = torch.mm(kernel_transform(self.size), self._taps, out=empty(POINTS, self._taps.shape[1]))
        del self._taps

    def __call__(
        self,
        source: Tensor,
        target: Tensor | None = None,
        addend: Tensor | None = None,
        top: int = 0,
        double: bool = False,
    ) -> Tensor:
        """Convolve the map `source`, with each pixel repeated 2×2 if `double`, into the map `target`.

        That may be only some rows, from `top` on. `addend`, which is not `target`, is the ending's other map.
        """
        *samples, height, width = source.shape[:-1]
        height, width = (side * (2 if double else 1) for side in (height, width))
        shape = (*samples, height if target is None else target.shape[-3], width, self.outputs)
        for pixels, expected in ((source, (*source.shape[:-1], self.inputs)), (target, shape), (addend, shape)):
            if pixels is not None:
                _check(pixels, expected)
        result = target
        if result is None or not _is_vectors(result):
            result = empty(*shape[:-1], max(self.outputs, _lanes()))
        addend = self._zeros.expand(*shape[:-1], -1) if addend is None else _as_vectors(addend)
        if result.numel():
            self._launch(_stack(_as_vectors(source)), _stack(result), _stack(addend), top, int(double))
        if target is None:
            return result[..., : self.outputs]
        return target if target is result else target.copy_(result[..., : self.outputs])

    def _launch(self, source: Tensor, target: Tensor, addend: Tensor, top: int, doublings: int) -> None:
        if (weights := self._kept) is None:
            weights = _workspace("weights", POINTS * self._taps.shape[1]).view(POINTS, -1)
            torch.mm(kernel_transform(self.size), self._taps, out=weights)

        samples, height, width, outputs = target.shape
        patches = count_patches(samples, height, width, self.size)
        batch = _BATCH
        if weights.numel() > _CACHED_WEIGHTS:  # each batch fetches them from memory, so there are few
            batch = min(_round_up(math.ceil(patches / torch.get_num_threads()), _BATCH), 4 * _BATCH)
        threads = min(torch.get_num_threads(), math.ceil(patches / batch))
        spread_patch = _round_up(source.shape[3], CACHE_LINE)
        # The extra cache line keeps the points from competing for the same places in the cache.
        spread_point = batch * max(spread_patch, self._columns) + CACHE_LINE
        scratch_thread = (POINTS + 1) * spread_point + _round_up(self._columns, CACHE_LINE)
        # Rows beyond the taps' reach may not be filled yet, and whatever is in a patch reaches all of its pixels.
        source_height = min(source.shape[1] << doublings, top + height + self.size // 2)
        job = Job(
            next_batch=0, next_thread=0, batch=batch, patches=patches,
            **_place("source", source), **_place("target", target), **_place("addend", addend),
            weights=weights.data_ptr(), bias=self._bias.data_ptr(), slopes=self._slopes.data_ptr(),
            zeros=self._zeros.data_ptr(),
            scratch=_workspace("scratch", threads * scratch_thread).data_ptr(), scratch_thread=scratch_thread,
            spread_point=spread_point, spread_patch=spread_patch, product_patch=self._columns,
            inputs=source.shape[3], outputs=outputs, height=height, width=width,
            source_height=source_height, top=top, doublings=doublings,
        )  # fmt: skip
        llvm.run_on_threads(self._kernel, job, threads)


def _spread(maps: Tensor, size: int, gradient: bool, first: int, patches: int) -> Tensor:
    """(64, patches, C): that many patches of a stack of maps, at the points."""
    vectors = _as_vectors(maps)
    _, height, width, channels = vectors.shape
    spread_patch = _round_up(channels, CACHE_LINE)
    spread_point = patches * spread_patch + CACHE_LINE
    points, zeros = _workspace("gradient" if gradient else "scratch", POINTS * spread_point), torch.zeros(channels)
    job = Job(
        next_batch=0, next_thread=0, batch=_BATCH, patches=patches, first_patch=first, **_place("source", vectors),
        inputs=channels, height=height, width=width, source_height=height, zeros=zeros.data_ptr(),
        scratch=points.data_ptr(), spread_point=spread_point, spread_patch=spread_patch,
    )  # fmt: skip
    threads = min(torch.get_num_threads(), math.ceil(patches / _BATCH))
    llvm.run_on_threads(_spreading_kernel(size, gradient, llvm.host()), job, threads)
    return points.as_strided((POINTS, patches, maps.shape[3]), (spread_point, spread_patch, 1))


def weight_gradient(source: Tensor, gradient: Tensor, size: int) -> Tensor:
    """(outputs, inputs, size, size), from stacks of maps: a convolution's input, and its output's gradient."""
    samples, height, width, inputs = source.shape
    _check(source, source.shape)
    _check(gradient, (samples, height, width, outputs := gradient.shape[3]))
    patches, most = count_patches(samples, height, width, size), _GRADIENT_PATCHES * torch.get_num_threads()
    total = _workspace("weights", POINTS * outputs * inputs).view(POINTS, outputs, inputs)
    for first in range(0, patches, most):
        part = (first, min(most, patches - first))
        total.baddbmm_(_spread(gradient, size, True, *part).mT, _spread(source, size, False, *part), beta=min(first, 1))
    return (kernel_transform(size).T @ total.flatten(1)).view(size, size, outputs, inputs).permute(2, 3, 0, 1)


class Chain(nn.Module):
    """Convolutions in a row, each followed by a leaky ReLU with these slopes, one for each channel, if any.

    With `double`, each pixel of the input is first repeated 2×2.
    """

    def __init__(self, layers: Sequence[tuple[nn.Conv2d, Tensor | None]], double: bool = False) -> None:
        super().__init__()
        self.convs = [Conv(conv.weight, conv.bias, slopes) for conv, slopes in layers]
        self.double_first = double

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.convs
        source, spare = first(as_maps(x), double=self.double_first), None
        for conv in others:
            fits = spare is not None and spare.shape[3] == conv.outputs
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
