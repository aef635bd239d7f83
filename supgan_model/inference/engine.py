"""One generator made ready to run many pictures fast on one device."""

import copy
import logging
import time
from collections import Counter
from typing import Any, Literal

import torch
from torch import Tensor

from supgan_arch.kernels import winograd
from supgan_arch.traits import MARGIN
from supgan_data.errors import UserError
from supgan_model.networks.generator import LoadedGenerator

from .backends import rewriting
from .devices import arithmetic, is_out_of_memory
from .tiling import Tiler

Precision = Literal["auto", "float32", "float16"]

_SIDES = {"cpu": 512, "mps": 640, "cuda": 1024}
# Rewritten networks take about 2 kB a pixel. The deep ones need large tiles to make up for their margins.
_CPU_SIDE_SHALLOW, _CPU_SIDE_DEEP = 576, 768
_TUNE_AFTER_SECONDS = 2.0  # about what compiling the GPU kernels takes, so waiting for it at most doubles a job
_GRAPH_PIXELS = 512**2  # beyond this the GPU, not launching its kernels, sets the pace
_MAX_GRAPHS = 8


class NotFinite(UserError):
    """The network gave NaN or infinite values, even in float32."""


class Engine:
    """`tiler` enlarges (1, C, H, W) float32 tensors from any device. `generator` is left as it is."""

    def __init__(
        self, generator: LoadedGenerator, device: torch.device, precision: Precision = "auto", tile: int | None = None
    ) -> None:
        if precision not in ("auto", "float32", "float16"):
            raise UserError(f"precision must be auto, float32 or float16, not {precision}.")
        self.generator = generator
        self.device = device
        half = precision == "float16" or (
            precision == "auto" and generator.traits.supports_half and _half_is_fast(device)
        )
        self._load(torch.float16 if half else torch.float32)

        if tile is not None and tile < 1:
            raise UserError(f"the tile size must be positive, not {tile}.")
        traits = generator.traits
        side = self._tile_side() if tile is None else tile + 2 * traits.margin
        self.tiler = Tiler(self.forward, traits.scale, side, traits.margin, traits.tile_multiple)

    def _tile_side(self) -> int:
        traits = self.generator.traits
        side = _SIDES.get(self.device.type, _SIDES["mps"])
        if self._known and self.device.type == "cpu":
            side = _CPU_SIDE_SHALLOW if traits.margin < MARGIN * traits.fold else _CPU_SIDE_DEEP
        return side * traits.fold * (1 if traits.suits_tiles else 2)

    def enlarge(self, image: Tensor) -> Tensor:
        """(1, C, H, W) in [0, 1] to float32 (1, C, scale·H, scale·W), on the device that `image` is on."""
        return self.tiler.whole(image)

    def _load(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        model = copy.deepcopy(self.generator).to(self.device, dtype)
        self._model: Any = model
        self._known = rewriting.is_known(model.net)
        for parameter in self._model.parameters():
            if self._known and parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._shapes_seen: Counter[torch.Size] = Counter()
        self._seconds_run = 0.0
        self._tuned = self.rewritten = False
        if self._known and self.device.type == "cpu":
            kernels = winograd if dtype == torch.float32 and _has_onednn() else None
            self._model = rewriting.rewrite(model, kernels, on_cpu=True)
            self.rewritten = True

    @torch.inference_mode()
    def tune(self) -> None:
        """Switch to fused kernels and CUDA graphs now. A long job does so by itself."""
        if self._tuned or not self._known or self.device.type != "cuda":
            return
        self._tuned = True
        try:
            from supgan_arch.kernels import conv_triton

            model = rewriting.rewrite(copy.deepcopy(self._model), conv_triton, on_cpu=False)
            trial = torch.rand(1, self.generator.channels, 24, 20, generator=torch.Generator().manual_seed(0))
            trial = trial.to(self.device, self.dtype, memory_format=torch.channels_last)
            with torch.cuda.device(self.device):  # kernels are compiled for each GPU, so each checks its own
                torch.testing.assert_close(model(trial), self._model(trial), atol=0.02, rtol=0.02)
        except Exception as error:  # Triton is missing on Windows, and elsewhere needs a C compiler
            logging.getLogger(__name__).info("running without fused kernels: %s", error)
        else:
            self._model, self.rewritten = model, True

    @torch.inference_mode()
    def forward(self, tile: Tensor) -> Tensor:
        """One tile, whole: a new, finite float32 tensor on the device, not yet clamped."""
        if self._seconds_run > _TUNE_AFTER_SECONDS:
            self.tune()
        start = time.perf_counter()
        source = tile.to(self.device, self.dtype, memory_format=torch.channels_last, copy=True)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device), arithmetic(tf32=torch.backends.cudnn.allow_tf32):
                result = self._on_cuda(source)
        else:
            result = self._model(source).float()
        if result.sum().isfinite():
            self._seconds_run += time.perf_counter() - start
            return result
        if self.dtype == torch.float32:
            raise NotFinite("the model gives NaN or infinite values. Its weights are damaged, or training diverged.")
        self._load(torch.float32)
        return self.forward(tile)

    def _on_cuda(self, tile: Tensor) -> Tensor:
        shape = tile.shape
        if self._tuned and shape not in self._graphs and shape[2] * shape[3] <= _GRAPH_PIXELS:
            self._shapes_seen[shape] += 1
            if self._shapes_seen[shape] == 3 and len(self._graphs) < _MAX_GRAPHS:
                self._capture(tile)
        if shape not in self._graphs:
            return self._model(tile).float()
        graph, source, result = self._graphs[shape]
        source.copy_(tile)
        graph.replay()
        return result.to(torch.float32, copy=True)

    @torch.inference_mode(False)  # else the random state that a capture allocates breaks any later capture
    @torch.no_grad()
    def _capture(self, tile: Tensor) -> None:
        # The graphs share their memory, which is safe because each result is copied before the next replay.
        pool = next(iter(self._graphs.values()))[0].pool() if self._graphs else None
        graph, source = torch.cuda.CUDAGraph(), tile.clone()
        try:
            with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
                result = self._model(source)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        else:
            self._graphs[tile.shape] = graph, source, result


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _half_is_fast(device: torch.device) -> bool:
    return device.type == "mps" or (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0))
