"""What a convolution's kernel does to each vector before it stores it, while that is still in a register."""

import math
from collections.abc import Callable

from .llvm import Code, Value

Ending = Callable[[Code, Value, Value, Value], Value]
"""Of the convolution's result, another map at the same place, and the channels' slopes."""
_FARTHEST = 32.0  # beyond that, e^-x is 0 to 13 digits
_NORMAL_TAIL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)  # Abramowitz and Stegun, 7.1.26


def _size(code: Code, x: Value) -> Value:
    return code.where(x < 0.0, x * -1.0, x)


def decay(code: Code, x: Value) -> Value:
    """e^-x for x ≥ 0, to six digits: the series at a 32nd of the way, squared five times."""
    small = code.minimum(x, _FARTHEST) * (-1 / 32)
    result = small * (1 / math.factorial(6))
    for power in range(5, 0, -1):
        result = (result + 1 / math.factorial(power)) * small
    result = result + 1.0
    for _ in range(5):
        result = result * result
    return result


def _sigmoid(code: Code, x: Value) -> Value:
    odds = decay(code, _size(code, x))
    share = (odds + 1.0).reciprocal()
    return code.where(x < 0.0, odds * share, share)


def gelu(code: Code, x: Value) -> Value:
    size = _size(code, x)
    t = (size * (0.3275911 / math.sqrt(2)) + 1.0).reciprocal()
    tail = t * (_NORMAL_TAIL[0] / 2)
    for factor in _NORMAL_TAIL[1:]:
        tail = (tail + factor / 2) * t
    return code.where(x >= 0.0, x, 0.0) - size * tail * decay(code, x * x * 0.5)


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
