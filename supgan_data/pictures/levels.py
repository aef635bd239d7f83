"""The values in 16-bit and float pictures, which are often measurements and not what a screen shows."""

import numpy as np

_SAMPLE = 256  # rows and columns that stand for a picture


def value_range(pixels: np.ndarray) -> tuple[float, float]:
    """The values of black and white. For floats they are 0 and 1, widened to take in every value."""
    if pixels.dtype.kind == "f":
        return min(0.0, float(pixels.min())), max(1.0, float(pixels.max()))
    return 0.0, float(np.iinfo(pixels.dtype).max)


def shown_range(pixels: np.ndarray) -> tuple[float, float]:
    """The values to show as black and white. No-data and a few highlights do not darken a float picture."""
    black, white = value_range(pixels)
    if pixels.dtype.kind != "f" or ((black, white) == (0, 1) and np.isfinite(pixels).all()):
        return black, white
    values = pixels[~find_outliers(pixels)]
    if not values.size:
        return 0.0, 1.0
    if np.count_nonzero((values < 0) | (values > 1)) <= values.size // 100:
        return 0.0, 1.0
    return value_range(values)


def used_range(colour: np.ndarray) -> tuple[float, float]:
    """Like `shown_range`, but 10 or 12 bits stored in 16 count as that, since 8 bits would leave nothing of them."""
    if colour.dtype == np.uint16 and (brightest := colour.max()) < 2**12 and not is_ordinary(colour):
        return 0.0, 2**10 - 1 if brightest < 2**10 else 2**12 - 1
    return shown_range(colour)


def sample(pixels: np.ndarray) -> np.ndarray:
    """An even choice of pixels. The steps are odd, so as not to fall in with a sensor's pattern."""
    down, across = (side // _SAMPLE | 1 for side in pixels.shape[:2])
    return pixels[::down, ::across]


def is_ordinary(colour: np.ndarray) -> bool:
    """Whether (H, W, C) pixels use their type's range as a photo does, so that a network can take them as they are."""
    if colour.dtype == np.uint8:
        return True
    is_float = colour.dtype.kind == "f"
    if is_float and not (colour.min() >= -0.1 and colour.max() <= 1.1):  # false for NaN too
        return False
    unit = sample(colour) / np.float32(1 if is_float else 65535)
    whole = np.rint(unit * 255)
    # 8 bits in a wider type. Black must be exact, or any picture of tiny values would pass for one.
    if unit.size < 64 or (np.abs(unit * 255 - whole) <= 1e-3 * (whole != 0)).all():
        return True
    low, median, high = np.quantile(_without_extremes(unit), (0.01, 0.5, 0.99))
    return bool(high - low > 1 / 3 and median > 0.08)


def find_outliers(pixels: np.ndarray) -> np.ndarray:
    """Where (H, W, C) pixels are not finite, or are cut off from the rest of their channel by a wide gap.

    Such values are hot pixels and marks for "no data". The highlights of a picture lead up to its brightest.
    """
    outliers = ~np.isfinite(pixels)
    for channel in range(pixels.shape[2]):
        band = pixels[..., channel]
        values = band[~outliers[..., channel]]
        if values.size < 64:
            continue
        bulk = _without_extremes(values)
        low, high = np.quantile(bulk[:: bulk.size // _SAMPLE**2 | 1], (0.01, 0.99), method="nearest").tolist()
        above, below = np.unique(values[values > high]), np.unique(values[values < low])
        if low < high or len(above) + len(below) <= 2:  # many values on a flat background are the picture
            highest = _last_before_gap(low, high, above.astype(np.float64))
            lowest = -_last_before_gap(-high, -low, -below[::-1].astype(np.float64))
            outliers[..., channel] |= (band < lowest) | (band > highest)
    return outliers


def _without_extremes(values: np.ndarray) -> np.ndarray:
    """The lowest or highest value may mark "no data" over any share of a picture."""
    inner = values[(values > values.min()) & (values < values.max())]
    return inner if inner.size else values.ravel()


def _last_before_gap(low: float, high: float, tail: np.ndarray) -> float:
    """Going up from `high` through `tail`: the last value before a gap that is wider than all the range below it."""
    values = np.concatenate(([high], tail))
    gaps = np.flatnonzero(np.diff(values) > values[:-1] - low)
    return float(values[gaps[0] if gaps.size else -1])


def to_16_bits(pixels: np.ndarray, white: int) -> np.ndarray:
    """Integers that run from 0 to `white`, spread over the whole range of uint16."""
    return np.rint(pixels * np.float32(65535 / white)).astype(np.uint16)
