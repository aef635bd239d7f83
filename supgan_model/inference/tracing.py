"""Recording a network's arithmetic for another runtime."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class weights_held_still(TorchFunctionMode):
    """Inside it, a tensor's `data` is the tensor, detached, and assigning to it does nothing.

    SPAN and its kind merge their branches into one weight at every call. Through `data`, a tracer's stand-ins escape
    it, and crash the process. After one ordinary call the weight is already right.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            return None
        if function == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        return function(*args, **(kwargs or {}))
