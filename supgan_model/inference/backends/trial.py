"""Whether a back end is right, and faster than the one in use, on this device and with these weights."""

import math
import time

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Backend

_CHECK_SIZE = (14, 20)  # small, since the plain network runs it too
_RACE_ROUNDS = 2


def trial_picture(channels: int, height: int, width: int) -> Tensor:
    """Noise with the falling spectrum of a photo. The user's own picture may be blank, and so prove nothing."""
    random = torch.Generator().manual_seed(0)
    picture = torch.full((1, channels, height, width), 0.5)
    for cell in (1, 2, 4, 8, 16):
        noise = torch.rand(1, channels, height // cell + 1, width // cell + 1, generator=random) - 0.5
        picture += F.interpolate(noise, (height, width), mode="bilinear") * cell**0.5 / 8
    return picture.clamp_(0, 1)


def psnr(result: Tensor, expected: Tensor) -> float:
    """Of what would be stored; minus infinity for another shape, or for NaN."""
    if result.shape != expected.shape:
        return -math.inf
    error = (result.clamp(0, 1) - expected.clamp(0, 1)).square().mean()
    return float((-10 * error.log10()).nan_to_num(-math.inf, math.inf))


def _timed(backend: Backend, tile: Tensor) -> tuple[Tensor, float]:
    for _ in range(backend.warm_ups):
        backend(tile)
    times = []
    for _ in range(_RACE_ROUNDS):
        start = time.perf_counter()
        result = backend(tile)
        result.sum().item()  # waits for the device
        times.append(time.perf_counter() - start)
    return result, min(times)


def objection(candidate: Backend, current: Backend, channels: int, side: int, handicap: float) -> str | None:
    """Why `candidate` should not take over, if it should not.

    Any race is on about `side`² pixels, with the candidate's time multiplied by `handicap`.
    """
    small = trial_picture(channels, *_CHECK_SIZE)
    agreement = psnr(candidate(small), current(small))
    if candidate.race_seconds and agreement >= candidate.least_psnr:
        tile = trial_picture(channels, side + 3, side - 1)  # odd, and upright where the first is not
        (result, seconds), (expected, to_beat) = _timed(candidate, tile), _timed(current, tile)
        if seconds * handicap >= to_beat:
            return f"it takes {seconds * handicap / to_beat:.2f} times as long"
        agreement = psnr(result, expected)
    return None if agreement >= candidate.least_psnr else f"it agrees only to {agreement:.0f} dB"
