"""Building an optimiser from its block, and Muon for networks of convolutions."""

import inspect
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from supgan_data.options import Probability, Size
from supgan_model.hardware import computes_in_bfloat16
from supgan_model.options.components import Optimiser
from supgan_model.options.registry import OPTIMISER_REGISTRY

_SMALLEST_MATRIX = 16


def build_optimiser(block: Optimiser, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    found = block.find([])
    settings: dict[str, object] = {"lr": block.lr}
    if "weight_decay" in inspect.signature(found).parameters:
        settings["weight_decay"] = block.weight_decay
    if block.type in ("Adam", "AdamW", "SGD") and not block.arguments.get("foreach"):
        settings["fused"] = True
    return found(parameters, **settings | block.arguments)


def _as_matrix(weight: Tensor) -> Tensor:
    """A row for each output channel, and the columns in the order of a channels-last weight."""
    return weight.movedim(1, -1).flatten(1)


def _is_matrix(weight: Tensor) -> bool:
    """Not biases and gains, nor the thin layers that make pixels or filter single channels."""
    return weight.dim() >= 2 and min(len(weight), weight[0].numel()) >= _SMALLEST_MATRIX


def orthogonalised(matrices: Tensor, steps: int) -> Tensor:
    """(N, R, C) with each singular value brought near 1, by Jordan's quintic Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, steps).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if computes_in_bfloat16(x.device) else x
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


@OPTIMISER_REGISTRY.register()
class Muon(torch.optim.AdamW):
    """Muon on each convolution and matrix, with steps of AdamW's size, and AdamW on the other weights.

    PyTorch's takes only matrices, one at a time, and always computes in bfloat16. On a processor without that, it
    takes as long as the rest of a step.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        momentum: Probability = 0.95,
        nesterov: bool = True,
        ns_steps: Size = 5,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, fused=True)
        self.momentum, self.nesterov, self.ns_steps = momentum, nesterov, ns_steps
        self.by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in filter(_is_matrix, self.param_groups[0]["params"]):
            self.by_shape[weight.shape].append(weight)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weights in self.by_shape.values():
            self._step_matrices(weights, group["lr"], group["weight_decay"])
        everything = group["params"]
        group["params"] = [weight for weight in everything if weight.shape not in self.by_shape]
        try:
            super().step()
        finally:
            group["params"] = everything

    def _step_matrices(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        """Weights of one shape share a stack of momenta, kept as the first one's state."""
        gradients = torch.stack([_as_matrix(torch.zeros_like(w) if w.grad is None else w.grad) for w in weights])
        state = self.state[weights[0]]
        if not state:
            state.update(
                step=torch.zeros(()), momenta=torch.zeros_like(gradients)
            )  # AdamW loads no state without a step
        momenta = state["momenta"].lerp_(gradients, 1 - self.momentum)
        updates = orthogonalised(gradients.lerp_(momenta, self.momentum) if self.nesterov else momenta, self.ns_steps)
        shaped = updates.reshape(-1, *weights[0].movedim(1, -1).shape).movedim(-1, 2)
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_add_(weights, shaped.unbind(), alpha=-lr * 0.2 * max(updates.shape[1:]) ** 0.5)
