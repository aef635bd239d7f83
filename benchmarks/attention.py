"""Pyramid attention against a direct form with two convolutions for each sample, forward and backward.

python benchmarks/attention.py [cpu|cuda] also times each kernel, and larger inputs.
"""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from supgan_arch.layers.pyramid_attention import NORM_FLOOR, OUTPUT_GAIN, SHARPNESS, PyramidAttention

SHAPE = (16, 64, 32, 32)


def per_sample_convolutions(module: PyramidAttention, x: Tensor) -> Tensor:
    """Each sample's key patches are the filters of a convolution, and its value patches those of a transposed one."""
    pyramid = [x if s == 1 else F.interpolate(x, scale_factor=s, mode="bicubic") for s in module.scales]
    keys, values = (
        torch.cat([F.unfold(embed(level), 3, padding=1) for level in pyramid], 2).mT
        for embed in (module.key, module.value)
    )
    gathered = []
    for query, key, value in zip(module.query(x), F.normalize(keys, dim=2, eps=NORM_FLOOR), values, strict=True):
        weights = (SHARPNESS * F.conv2d(query[None], key.unflatten(1, (-1, 3, 3)), padding=1)).softmax(1)
        gathered.append(F.conv_transpose2d(weights, value.unflatten(1, (-1, 3, 3)), padding=1))
    return x + OUTPUT_GAIN * torch.cat(gathered)


def _seconds(form: Callable[[Tensor], Tensor], x: Tensor) -> float:
    start = time.perf_counter()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda):
        output = form(x)
    if output.requires_grad:
        output.square().mean().backward()
    if x.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _medians(forms: Mapping[str, Callable[[Tensor], Tensor]], device: torch.device | str) -> dict[str, float]:
    """The forms run in turn for about ten seconds, after a warm-up."""
    x = torch.randn(SHAPE, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
    for form in forms.values():
        _seconds(form, x if x.is_cuda else x[:1])
    times: dict[str, list[float]] = {name: [] for name in forms}
    for _ in range(15):
        for name, form in forms.items():
            times[name].append(_seconds(form, x))
        if sum(map(sum, times.values())) > 10:
            break
    return {name: median(seconds) for name, seconds in times.items()}


def attention_case(device: torch.device | str) -> dict[str, Any]:
    torch.manual_seed(0)
    module = PyramidAttention().to(device)
    times = _medians({"ours": module, "stock": partial(per_sample_convolutions, module)}, device)
    return {"work": "pyramid attention, forward and backward, 16 maps of 64×32×32", **times}


def main(device: str) -> None:
    torch.manual_seed(0)
    module = PyramidAttention().to(device)
    forms: dict[str, Callable[[Tensor], Tensor]] = {
        "per-sample convolutions": partial(per_sample_convolutions, module),
        "sdpa": PyramidAttention(kernel="sdpa").to(device),
        "diagonal": PyramidAttention(kernel="diagonal").to(device),
    }
    for name, seconds in _medians(forms, device).items():
        print(f"{name}, forward and backward, {SHAPE}: {1000 * seconds:.1f} ms")
    with torch.no_grad():
        for side in (64, 128, 256):
            x = torch.randn(1, 64, side, side, device=device)
            seconds = min(_seconds(module, x) for _ in range(2))
            print(f"forward, {side}×{side}: {1000 * seconds:.1f} ms, {1e6 * seconds / side**2:.1f} µs a pixel")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cuda" if torch.cuda.is_available() else "cpu")
