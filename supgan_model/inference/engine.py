"""One generator made ready to run many pictures fast on one device."""

import logging
import math
import time
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from supgan_data.errors import UserError
from supgan_model.networks.generator import LoadedGenerator

from . import memory
from .backends import BACKENDS, Backend, Plain, Work
from .backends.base import Precision as Precision
from .backends.plain import frozen_copy
from .backends.trial import objection
from .devices import is_out_of_memory
from .tiling import Tiler, pixels_seen, tiles

_RACE_SIDES = (64, 448)
_log = logging.getLogger(__name__)


class NotFinite(UserError):
    """The network gave NaN or infinite values, even in float32."""


class Engine:
    """`tiler` enlarges (1, C, H, W) float32 tensors from any device. `generator` is left as it is.

    It starts with the plain network, and moves to a faster back end once there is enough work to repay the move.
    """

    backend: Backend
    _work: Work

    def __init__(
        self, generator: LoadedGenerator, device: torch.device, precision: Precision = "auto", tile: int | None = None
    ) -> None:
        if precision not in ("auto", "float32", "float16"):
            raise UserError(f"precision must be auto, float32 or float16, not {precision}.")
        if tile is not None and tile < 1:
            raise UserError(f"the tile size must be positive, not {tile}.")
        self.generator, self.device = generator, device
        traits = generator.traits
        self._tile = tile
        side = memory.usual_side(traits, device) if tile is None else tile + 2 * traits.margin
        self.tiler = Tiler(self.forward, traits.scale, side, traits.margin, traits.tile_multiple, self._prepare)
        half = precision == "float16" or (precision == "auto" and traits.supports_half and _half_is_fast(device))
        self._start(Work(generator, device, torch.float16 if half else torch.float32, precision))

    @property
    def dtype(self) -> torch.dtype:
        return self._work.dtype

    def enlarge(self, image: Tensor) -> Tensor:
        """(1, C, H, W) in [0, 1] to float32 (1, C, scale·H, scale·W), on the device that `image` is on.

        A grey model takes the colours one by one.
        """
        if self.generator.channels == 1 and image.shape[1] > 1:
            return torch.cat([self.tiler.whole(colour) for colour in image.split(1, 1)], 1)
        return self.tiler.whole(image)

    def tune(self, height: int = 512, width: int = 512) -> None:
        """Move now to the back end that a long job on pictures of this size would come to by itself."""
        self._try_backends(replace(self._work, pixels=math.inf, seconds=math.inf), height, width)

    @torch.inference_mode()
    def forward(self, tile: Tensor) -> Tensor:
        """One tile, whole: a new, finite float32 tensor on the device, not yet clamped."""
        work, start = self._work, time.perf_counter()
        try:
            result = self.backend(tile)
            if result.shape[2:] != tuple(side * self.tiler.scale for side in tile.shape[2:]):
                raise RuntimeError(f"{tuple(tile.shape)} became {tuple(result.shape)}")
        except Exception as error:
            if type(self.backend) is Plain or is_out_of_memory(error):
                raise
            _log.info("going on without %s: %r", type(self.backend).__name__, error)
            self.backend = Plain(work)
            return self.forward(tile)
        if result.sum().isfinite():
            seconds = time.perf_counter() - start
            self._work = replace(work, pixels=work.pixels + tile[0, 0].numel(), seconds=work.seconds + seconds)
            return result
        if work.dtype == torch.float32:
            raise NotFinite("the model gives NaN or infinite values. Its weights are damaged, or training diverged.")
        self._start(Work(self.generator, self.device, torch.float32, "float32"))
        return self.forward(tile)

    def _start(self, work: Work) -> None:
        self._work = work
        self.backend = Plain(work)
        self._untried = list(BACKENDS)
        self._sized_for: object = ()

    @torch.inference_mode()
    def _prepare(self, image: Tensor) -> None:
        height, width = image.shape[-2:]
        self._try_backends(replace(self._work, pixels=max(self._work.pixels, height * width)), height, width)
        # Only when the need changes, so that tiles which had to shrink stay small.
        if self._sized_for != self.backend.bytes_per_pixel and self._must_size(height, width):
            self.tiler.side = self._side(self.backend)
            self._sized_for = self.backend.bytes_per_pixel

    def _must_size(self, height: int, width: int) -> bool:
        return self._tile is None and height * width > memory.safe_side(self.generator.traits, self.device) ** 2

    def _side(self, backend: Backend) -> int:
        need = backend.bytes_per_pixel or self._plain_bytes_per_pixel * self.dtype.itemsize / 4
        return memory.fitting_side(self.generator.traits, self.device, need)

    @cached_property
    def _plain_bytes_per_pixel(self) -> float:
        return memory.bytes_per_pixel(frozen_copy(self.generator), self.device)

    @torch.inference_mode()
    def _try_backends(self, work: Work, height: int, width: int) -> None:
        for kind in list(self._untried):
            if not kind.is_due(work, self.backend):
                continue
            self._untried.remove(kind)
            try:
                candidate = kind(work)
                fault = self._objection(candidate, height, width)
            except Exception as error:  # a missing library, a compiler, or a network that it cannot convert
                fault = repr(error)
            if fault:
                _log.info("running without %s: %s", kind.__name__, fault)
            else:
                self.backend = candidate

    def _objection(self, candidate: Backend, height: int, width: int) -> str | None:
        work, handicap = self._work, 1.0
        pixels = height * width
        if candidate.race_seconds:
            pixels = min(pixels, int(candidate.race_seconds * work.pixels / work.seconds) if work.seconds else 0)
            if self._must_size(height, width):
                handicap = self._pixels_seen(candidate, height, width) / self._pixels_seen(self.backend, height, width)
        side = min(max(math.isqrt(pixels), _RACE_SIDES[0]), _RACE_SIDES[1], self.tiler.side)
        return objection(candidate, self.backend, self.generator.channels, side, handicap)

    def _pixels_seen(self, backend: Backend, height: int, width: int) -> int:
        """A back end that needs more memory gets smaller tiles, and so more margins."""
        return pixels_seen(tiles(height, width, self._side(backend), self.tiler.margin, self.tiler.multiple))


def _half_is_fast(device: torch.device) -> bool:
    return device.type == "mps" or (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0))
