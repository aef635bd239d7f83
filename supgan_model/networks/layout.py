"""Channels-last memory, which is faster for convolutions, for the networks that can take it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def place(network: nn.Module, device: torch.device, layout: torch.memory_format = torch.channels_last) -> nn.Module:
    """As `network.to`, which fails on weights of five dimensions."""
    for parameter in network.to(device).parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=layout)
    return network


@torch.no_grad()
def settle_layout(network: nn.Module, call: Callable[[Tensor], object], shape: tuple[int, ...]) -> torch.memory_format:
    """The layout of the inputs for a placed network. One that calls `view` goes back to the plain layout."""
    weight = next(network.parameters(), None)
    if weight is None or type(network).__module__.startswith("supgan_arch."):
        return torch.channels_last
    training = network.training
    try:
        network.eval()
        call(weight.new_zeros(shape).contiguous(memory_format=torch.channels_last))
    except RuntimeError:
        place(network, weight.device, torch.contiguous_format)
        return torch.contiguous_format
    finally:
        network.train(training)
    return torch.channels_last
