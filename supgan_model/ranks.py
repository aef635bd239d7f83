"""Agreeing with the other processes of a run. With one process, all of it is trivial."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from supgan_data.errors import UserError


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def on_first[T](job: Callable[[], T]) -> T:
    """Run `job` on rank 0 alone. Every rank gets its result, or fails with it, so that none is left waiting."""
    if not distributed.is_initialized():
        return job()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome[0] = job()
        except (UserError, OSError) as error:
            outcome[0] = UserError(str(error))
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def gather[T](value: T) -> list[T]:
    """Every rank's value on rank 0, and an empty list on the others."""
    if not distributed.is_initialized():
        return [value]
    values: list[Any] | None = [None] * world_size() if rank() == 0 else None
    distributed.gather_object(value, values)
    return values or []


def mean(values: Tensor) -> Tensor:
    if not distributed.is_initialized():
        return values
    values = values / world_size()
    distributed.all_reduce(values)
    return values


def copy_from_first(network: torch.nn.Module) -> None:
    if distributed.is_initialized():
        for tensor in network.state_dict().values():
            shared = tensor.contiguous()
            distributed.broadcast(shared, 0)
            tensor.copy_(shared)
