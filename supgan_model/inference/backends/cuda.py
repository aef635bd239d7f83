"""CUDA graphs and fused kernels for the networks that `rewriting` knows, and the compiler for the others."""

import math
import time
from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor

from supgan_model.hardware import can_compile
from supgan_model.inference.devices import is_out_of_memory

from .base import Backend, Work
from .plain import Plain
from .rewriting import is_known, rewrite
from .trial import psnr

_DUE_AFTER_SECONDS = 2.0  # about what compiling the kernels takes, so waiting for it at most doubles a job
_COMPILE_AFTER_SECONDS = 60.0  # likewise, for one size of tile
_GRAPH_PIXELS = 512**2  # beyond this the GPU, not launching its kernels, sets the pace
_MAX_GRAPHS = 8


class Graphs(Plain):
    """Records the kernels for a size of tile that keeps coming, and then launches them all with one call."""

    least_psnr = 46.0  # both sides round to float16
    warm_ups = 3

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._seen: Counter[torch.Size] = Counter()
        # PyTorch's default stream for captures is one for the process, on whichever GPU captured first.
        self._stream = torch.cuda.Stream(self.device)

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return work.device.type == "cuda" and work.seconds > _DUE_AFTER_SECONDS and is_known(work.generator.net)

    def run(self, tile: Tensor) -> Tensor:
        shape = tile.shape
        if shape not in self.graphs and shape[2] * shape[3] <= _GRAPH_PIXELS:
            self._seen[shape] += 1
            if self._seen[shape] == self.warm_ups and len(self.graphs) < _MAX_GRAPHS:
                self._capture(tile)
        if shape not in self.graphs:
            return super().run(tile)
        graph, source, result = self.graphs[shape]
        source.copy_(tile)
        graph.replay()
        return result.to(torch.float32, copy=True)

    @torch.inference_mode(False)  # else the random state that a capture allocates breaks any later capture
    @torch.no_grad()
    def _capture(self, tile: Tensor) -> None:
        # The graphs share their memory, which is safe because each result is copied before the next replay.
        pool = next(iter(self.graphs.values()))[0].pool() if self.graphs else None
        graph, source = torch.cuda.CUDAGraph(), tile.clone()
        try:
            with torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"):
                result = self.model(source)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        else:
            self.graphs[tile.shape] = graph, source, result


class FusedKernels(Graphs):
    """Triton's, in graphs. They race, since Triton uses no tensor cores below compute capability 8.0."""

    race_seconds = 0.25

    def __init__(self, work: Work) -> None:
        from supgan_arch.kernels import conv_triton  # Triton is missing on Windows, and elsewhere needs a C compiler

        super().__init__(work)
        generator: Any = self.model
        self.model = rewrite(generator, conv_triton, on_cpu=False)


class Compiled(Plain):
    """`torch.compile`, for each size of tile that has taken as long as compiling it will."""

    least_psnr = Graphs.least_psnr

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        generator: Any = self.model
        self.net, self.plain = generator.net, generator.net.forward
        self.compiled = torch.compile(self.plain, mode="reduce-overhead", dynamic=False)
        self.patience = 0 if math.isinf(work.seconds) else _COMPILE_AFTER_SECONDS
        self.seconds: dict[torch.Size, float] = defaultdict(float)
        self.checked: set[torch.Size] = set()

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return work.seconds > _DUE_AFTER_SECONDS and not is_known(work.generator.net) and can_compile(work.device)

    def run(self, tile: Tensor) -> Tensor:
        if tile.shape in self.checked:
            return self._with(self.compiled, tile)
        start = time.perf_counter()
        result = self._with(self.plain, tile.clone())
        if self.seconds[tile.shape] > self.patience:
            if (agreement := psnr(self._with(self.compiled, tile), result)) < self.least_psnr:
                raise RuntimeError(f"it agrees only to {agreement:.0f} dB")
            self.checked.add(tile.shape)
        result.sum().item()  # waits for the device
        self.seconds[tile.shape] += time.perf_counter() - start
        return result

    def _with(self, forward: Any, tile: Tensor) -> Tensor:
        self.net.forward = forward
        return self.model(tile).to(torch.float32, copy=True)  # a graph's result lasts only until its next replay
