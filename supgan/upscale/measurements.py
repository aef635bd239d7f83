"""Dark and narrow-range pictures: scans, microscopy, height maps and HDR, whose values are data.

A network that learnt from photos takes them for black. It sees them stretched, and supplies only the detail inside
each input pixel, so that the result, averaged down, is the input again.
"""

import cv2
import numpy as np

from supgan_data.pictures.levels import sample

_HEADROOM = 0.1  # of the network's range, at each end, so that it need not clip its edges
_ROUNDS = 3  # of smooth corrections. What is left after them is corrected block by block, and would show
_STRIP, _CONTEXT = 64, 4


def stretched(colour: np.ndarray) -> tuple[np.ndarray, float]:
    """Nearly all of the values spread over [0, 1], as float32, and how much of the input a step of 1 there is."""
    low, high = np.quantile(sample(colour).astype(np.float64), (0.001, 0.999))
    if low == high:
        low, high = float(colour.min()), float(colour.max())
    span = float(high - low) / (1 - 2 * _HEADROOM) or 1.0
    return ((colour.astype(np.float64) - low) / span + _HEADROOM).clip(0, 1).astype(np.float32), span


def add_detail(colour: np.ndarray, unit: np.ndarray, span: float, target: np.ndarray) -> None:
    """Fill `target` with the enlargement of `colour`, given the network's result, `unit`, for `stretched(colour)`."""
    scale = len(unit) // len(colour)
    if colour.dtype.kind == "f":
        largest = float(np.finfo(colour.dtype).max)
        floor, ceiling = 0 if colour.min() >= 0 else -largest, 1 if colour.max() <= 1 else largest
    else:
        floor, ceiling = 0, np.iinfo(colour.dtype).max
    for top in range(0, len(colour), _STRIP):
        start, stop = max(0, top - _CONTEXT), top + _STRIP + _CONTEXT
        guess = unit[start * scale : stop * scale].astype(np.float64) * span
        strip = _consistent(colour[start:stop].astype(np.float64), guess, floor, ceiling)
        strip = strip[(top - start) * scale :][: _STRIP * scale]
        target[top * scale : (top + _STRIP) * scale] = strip if target.dtype.kind == "f" else np.rint(strip)


def _consistent(values: np.ndarray, guess: np.ndarray, floor: float, ceiling: float) -> np.ndarray:
    """`guess` corrected so that each input pixel is the mean of its block, which varies no more than its neighbours."""
    height, width, channels = values.shape
    scale = len(guess) // height
    for _ in range(_ROUNDS):
        missing = values - np.atleast_3d(cv2.resize(guess, (width, height), interpolation=cv2.INTER_AREA))
        guess += np.atleast_3d(cv2.resize(missing, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC))
    # (scale², H, W, C): each place in a block as a picture of its own
    detail = guess.reshape(height, scale, width, scale, channels).transpose(1, 3, 0, 2, 4).reshape(-1, *values.shape)
    detail -= detail.mean(0)
    reach = np.atleast_3d(cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        up = np.minimum(reach, ceiling - values) / np.abs(detail.max(0))
        down = np.minimum(reach, values - floor) / np.abs(detail.min(0))
    detail *= np.fmin(1, np.fmin(up, down))
    detail += values
    return detail.reshape(scale, scale, *values.shape).transpose(2, 0, 3, 1, 4).reshape(guess.shape)


def put_back(colour: np.ndarray, outliers: np.ndarray, target: np.ndarray) -> None:
    """Give `target`, of any size, the outliers of `colour` unblended: half of "no data" would pass for a value."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(target.shape[:2], colour.shape[:2], strict=True)
    )
    for row, source in enumerate(rows):
        if outliers[source].any():
            np.copyto(target[row], colour[source, columns], where=outliers[source, columns])
