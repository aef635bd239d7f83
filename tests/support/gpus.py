"""CUDA's answers, faked, for back ends whose arithmetic then runs on the CPU."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch


@pytest.fixture
def fake_gpus(monkeypatch):
    """`free` is the bytes that a GPU reports, and `captures` holds the stream that each capture was given."""
    state = SimpleNamespace(free=24e9, captures=[])

    def stays_on_the_cpu(move):
        def to(self, *given, **named):
            given = [torch.device("cpu") if isinstance(item, torch.device) else item for item in given]
            return move(self, *given, **named)

        return to

    @contextmanager
    def graph(graph, pool=None, stream=None, capture_error_mode=None):
        state.captures.append(stream)
        yield

    for owner in (torch.Tensor, torch.nn.Module):
        monkeypatch.setattr(owner, "to", stays_on_the_cpu(owner.to))
    answers = {
        "get_device_capability": lambda device: (7, 5),
        "mem_get_info": lambda device: (state.free, 24e9),
        "memory_reserved": lambda device: 0,
        "memory_allocated": lambda device: 0,
        "device": nullcontext,
        "Stream": lambda device: SimpleNamespace(device=device),
        "CUDAGraph": lambda: SimpleNamespace(replay=lambda: None, pool=lambda: None),
        "graph": graph,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    return state
