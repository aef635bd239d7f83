"""What a convolution's kernel does to each vector before it stores it, while that is still in a register."""

import math
from collections.abc import Callable

from .llvm import Code, Value

Ending = Callable[[Code, Value, Value, Value], Value]
"""Of the convolution's result, another map at the same place, and the channels' slopes."""
_FARTHEST = 32.0  # from 0. Beyond that, a sigmoid is 0 or 1 to 13 digits


def _sigmoid(code: Code, x: Value) -> Value:
    """To six digits. e^-|x| is the series at a 32nd of the way, squared five times."""
    small = code.minimum(code.where(x < 0.0, x * -1.0, x), _FARTHEST) * (-1 / 32)
    decay = small * (1 / math.factorial(6))
    for power in range(5, 0, -1):
        decay = (decay + 1 / math.factorial(power)) * small
    decay = decay + 1.0
    for _ in range(5):
        decay = decay * decay
    share = (decay + 1.0).reciprocal()
    return code.where(x < 0.0, decay * share, share)


def leaky(code: Code, x: Value, other: Value, slopes: Value) -> Value:
    total = x + other
    return code.where(total < 0.0, total * slopes, total)


def silu(code: Code, x: Value, other: Value, slopes: Value) -> Value:
    return x * _sigmoid(code, x)


def mish(code: Code, x: Value, other: Value, slopes: Value) -> Value:
    """tanh(softplus x) is 2 / (1 + σ(−x)²) − 1."""
    rest = _sigmoid(code, x) - 1.0
    return x * ((rest * rest + 1.0).reciprocal() * 2.0 - 1.0)


def gate(code: Code, x: Value, other: Value, slopes: Value) -> Value:
    return other * _sigmoid(code, x)


def span_attention(code: Code, x: Value, other: Value, slopes: Value) -> Value:
    return (x + other) * (_sigmoid(code, x) - 0.5)
