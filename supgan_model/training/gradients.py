"""From a batch to gradients: precision, accumulation, CUDA graphs, and the mean over ranks."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from supgan_model.losses import Losses

Batch = dict[str, Tensor]
_ALIGNMENT = 16  # fused optimisers are slower on unaligned memory
_EAGER_STEPS = 2


class Gradients:
    """Sets each parameter's `grad` to the gradient of its network's loss, averaged over the batch and the ranks.

    `objective` maps a batch to a loss for each label of `networks`, and values to log. All gradients lie in one
    buffer, which the ranks average in one call. This replaces DDP, whose hooks fit neither a discriminator pass that
    serves two losses nor a CUDA graph. With `float16`, the gradients are those of losses that `scaler` has scaled.
    The objective runs in the context `kernels`.
    """

    def __init__(
        self,
        objective: Callable[[Batch], tuple[Losses, Losses]],
        networks: Mapping[str, nn.Module],
        parts: int = 1,
        bfloat16: bool = False,
        cuda_graph: bool = False,
        float16: bool = False,
        kernels: AbstractContextManager[object] | None = None,
    ) -> None:
        self.objective, self.parts, self.cuda_graph = objective, parts, cuda_graph
        self.kernels = kernels or nullcontext()
        self.low_precision = torch.float16 if float16 else torch.bfloat16 if bfloat16 else None
        self.parameters = {label: [p for p in net.parameters() if p.requires_grad] for label, net in networks.items()}
        trained = [parameter for parameters in self.parameters.values() for parameter in parameters]
        norms = [layer for net in networks.values() for layer in net.modules() if isinstance(layer, _BatchNorm)]
        self.statistics = [buffer for layer in norms for buffer in layer.buffers() if buffer.is_floating_point()]

        shared = [*trained, *self.statistics]
        sizes = [tensor.numel() + -tensor.numel() % _ALIGNMENT for tensor in shared]
        self.buffer = trained[0].new_zeros(sum(sizes))
        views = [part.as_strided(t.shape, t.stride()) for part, t in zip(self.buffer.split(sizes), shared, strict=True)]
        for parameter, view in zip(trained, views, strict=False):
            parameter.grad = view
        self.shared_statistics = views[len(trained) :]

        self.log_keys: list[str] = []
        self.scaler = torch.amp.GradScaler(self.buffer.device.type, enabled=float16)
        self.restart_graph()

    def restart_graph(self) -> None:
        self.graphed = _Graphed(self._compute) if self.cuda_graph and self.buffer.is_cuda else None

    def __call__(self, batch: Batch) -> Tensor:
        log = self.compute(batch)
        self.average()
        return log

    def compute(self, batch: Batch) -> Tensor:
        """This rank's gradients. Returns its values of `log_keys`, on the device."""
        return (self.graphed or self._compute)(batch)

    def average(self) -> None:
        """An overflow on one rank reaches all of them here, so all skip the same steps and keep the same scale."""
        if not distributed.is_initialized():
            return
        if self.statistics:  # BatchNorm's running means are averaged too, so that all ranks hold one network
            torch._foreach_copy_(self.shared_statistics, self.statistics)
        distributed.all_reduce(self.buffer)
        self.buffer /= distributed.get_world_size()
        if self.statistics:
            torch._foreach_copy_(self.statistics, self.shared_statistics)

    def _compute(self, batch: Batch) -> Tensor:
        self.buffer.zero_()
        size = len(next(iter(batch.values())))
        logs = []
        for values in zip(*(value.tensor_split(min(self.parts, size)) for value in batch.values()), strict=True):
            share = len(values[0]) / size
            with self._arithmetic(), self.kernels:
                losses, log = self.objective(dict(zip(batch, values, strict=True)))
            for remaining, (label, loss) in zip(reversed(range(len(losses))), losses.items(), strict=True):
                self._add(self.parameters[label], self.scaler.scale(loss * share), keep_graph=remaining > 0)
            self.log_keys = list(log)
            logs.append(torch.stack([value.detach().float() for value in log.values()]) * share)
        return torch.stack(logs).sum(0)

    def _arithmetic(self) -> AbstractContextManager[object]:
        return torch.autocast(self.buffer.device.type, self.low_precision) if self.low_precision else nullcontext()

    @staticmethod
    def _add(parameters: list[nn.Parameter], loss: Tensor, keep_graph: bool) -> None:
        grads = torch.autograd.grad(loss, parameters, retain_graph=keep_graph, allow_unused=True)
        # One odd layout in a list would send all of it down the slow path, a kernel for each tensor.
        for alike in (True, False):
            pairs = [
                (parameter.grad, grad)
                for parameter, grad in zip(parameters, grads, strict=True)
                if grad is not None and parameter.grad is not None and (grad.stride() == parameter.stride()) == alike
            ]
            if pairs:
                torch._foreach_add_([total for total, _ in pairs], [grad for _, grad in pairs])


class _Graphed:
    """Runs `compute` as it is for the first steps, then records its kernels once and replays them.

    A function that waits for the device cannot be recorded. The last plain step finds that out.
    """

    def __init__(self, compute: Callable[[Batch], Tensor]) -> None:
        self.compute = compute
        self.stream = torch.cuda.Stream()
        self.steps, self.recordable, self.recording = 0, True, False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Tensor:
        self.steps += 1
        if self.steps <= _EAGER_STEPS:
            return self._rehearse(batch)
        if self.graph is None and self.recordable:
            self.batch = {key: value.clone() for key, value in batch.items()}
            self.graph, self.recording = torch.cuda.CUDAGraph(), True
            # The loader's and NCCL's threads go on using CUDA meanwhile.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.log = self.compute(self.batch)
            self.recording = False
        if self.graph is None or any(value.shape != self.batch[key].shape for key, value in batch.items()):
            return self.compute(batch)
        for key, value in batch.items():
            self.batch[key].copy_(value)
        self.graph.replay()
        return self.log

    def _rehearse(self, batch: Batch) -> Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        mode = torch.cuda.get_sync_debug_mode()
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                log = self.compute(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize()
        self.recordable = not any("called a synchronizing" in str(warning.message) for warning in caught)
        return log
