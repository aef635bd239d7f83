"""A step that fails for want of memory, or in a speed-up that nobody asked for, is tried again another way."""

import gc
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from basicsr.utils import get_root_logger
from torch import Tensor, nn

from supgan_arch.layers.dense_block import Trunk
from supgan_data.errors import UserError
from supgan_model import ranks
from supgan_model.hardware import plain_convolutions
from supgan_model.inference.devices import is_out_of_memory

from .gradients import Batch, Gradients

_STEPS_OF_SETTING_UP = 3  # the compiler runs in the first, and a graph is recorded in the third


class Fallbacks:
    """Each rank falls back by itself, before the ranks average their gradients."""

    def __init__(self, gradients: Gradients, compiled: Sequence[nn.Module] = (), asked: Collection[str] = ()) -> None:
        """`asked` has "compile" or "precision" if the options chose that. Then its failure ends the run."""
        self.gradients, self.compiled, self.asked = gradients, compiled, asked
        self.eager, self.steps = False, 0
        on_gpu = gradients.buffer.is_cuda
        self.split = {
            "asked": gradients.parts,
            "parts": gradients.parts,
            "memory": torch.cuda.get_device_properties(gradients.buffer.device).total_memory if on_gpu else 0,
        }
        """For the checkpoint: the parts of a batch that the options asked for, those in use, and on what GPU."""
        if sys.platform == "win32" and on_gpu:
            # The driver would spill into RAM, many times slower, and never say that memory is out.
            free, total = torch.cuda.mem_get_info()
            torch.cuda.set_per_process_memory_fraction(min(1.0, (free + torch.cuda.memory_reserved()) / total))

    def take_over(self, split: Mapping[str, int]) -> None:
        """Go on with a checkpoint's `split`, unless the options ask for another or the GPU is larger."""
        same_wish = split["asked"] == self.split["asked"]
        if same_wish and split["parts"] > split["asked"] and split["memory"] >= self.split["memory"]:
            self.gradients.parts = self.split["parts"] = split["parts"]
            get_root_logger().info(f"Each batch still runs in {split['parts']} parts, to fit in memory.")

    def compute(self, batch: Batch) -> Tensor:
        self.steps += 1
        remedy = partial(self._fall_back, batch_size=len(next(iter(batch.values()))))
        return self._retried(partial(self._compute, batch), remedy)

    def make_batch(self, make: Callable[[], Batch], batch_size: int) -> Batch:
        """A recorded graph keeps its memory between steps, and may leave too little for degrading the pictures."""

        def with_smaller_graph(error: Exception) -> str | None:
            return self._save_memory(error, batch_size) if self.gradients.graphed and is_out_of_memory(error) else None

        return self._retried(make, with_smaller_graph)

    def _compute(self, batch: Batch) -> Tensor:
        with torch.compiler.set_stance("force_eager") if self.eager else nullcontext():
            return self.gradients.compute(batch)

    def _retried[T](self, job: Callable[[], T], remedy: Callable[[Exception], str | None]) -> T:
        while True:
            try:
                return job()
            except Exception as error:  # the compiler and its tools can raise anything
                if (news := remedy(error)) is None:
                    raise
            # Only here has the exception let go of the failed step's activations.
            self.gradients.restart_graph()
            gc.collect()
            torch.cuda.empty_cache()
            self.steps = 1
            if rank := ranks.rank():  # its log shows only errors
                print(f"Process {rank}: {news}", file=sys.stderr)
            else:
                get_root_logger().warning(news)

    def _fall_back(self, error: Exception, batch_size: int) -> str | None:
        """Change how steps run and say how, or return None if that cannot help."""
        gradients = self.gradients
        if any(map(is_out_of_memory, _with_causes(error))):
            return self._save_memory(error, batch_size)
        if isinstance(error, UserError) or self.steps > _STEPS_OF_SETTING_UP:
            return None
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]
        if gradients.graphed and gradients.graphed.recording:
            gradients.cuda_graph = False
            return f"Going on without a CUDA graph, which could not be recorded ({cause})."
        if gradients.low_precision and "precision" not in self.asked and re.search("(?i)bfloat16|half", str(error)):
            gradients.low_precision = None
            self._uncompile()  # the fused kernels are for bfloat16
            return f"Going on in float32, since a network or a loss cannot take 16 bits ({cause})."
        if getattr(gradients.kernels, "used", False):  # as when a network recomputes its activations for the gradient
            gradients.kernels = plain_convolutions(gradients.buffer.device)
            return f"Going on without the fast convolutions, which may be what failed ({cause})."
        if self.compiled and not self.eager and "compile" not in self.asked:
            self._uncompile()
            return f"Going on without the compiler, which failed ({cause})."
        return None

    def _uncompile(self) -> None:
        self.eager = bool(self.compiled)
        for trunk in (part for network in self.compiled for part in network.modules() if isinstance(part, Trunk)):
            trunk.fused = False

    def _save_memory(self, error: Exception, batch_size: int) -> str:
        gradients = self.gradients
        if (largest := -(-batch_size // gradients.parts)) > 1:
            gradients.parts = self.split["parts"] = -(-batch_size // (largest - 1))
            return f"Out of memory, so each batch now runs in {gradients.parts} parts, as with train:accumulate."
        if gradients.graphed:
            gradients.cuda_graph = False
            return "Out of memory, so steps now run without a CUDA graph."
        raise UserError(
            "Out of memory, even for one sample at a time. Lower datasets:train:gt_size, or use smaller networks."
        ) from error


def _with_causes(error: BaseException | None) -> Iterator[Exception]:
    """A failure while a graph is recorded comes out as a second error, from ending the recording."""
    while error is not None:
        if isinstance(error, Exception):
            yield error
        error = error.__context__
