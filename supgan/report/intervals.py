"""How far a difference between two arms could be from its value over all seeds and all pictures of the kind."""

import math

import numpy as np
from scipy.special import stdtrit


def interval(ours: np.ndarray, base: np.ndarray, *, same_seeds: bool) -> tuple[float, float] | None:
    """The 95% interval of the mean of `ours` less that of `base`: scores (seeds, pictures) on the same pictures.

    Seeds and pictures each give a Student's interval, and the half-widths add in quadrature (Banerjee 1961). Unlike a
    bootstrap or Welch's approximation, that keeps its level with two or three seeds. A source of which there is only
    one sample is not covered, and with none there is no interval.
    """
    by_seed = [ours.mean(1) - base.mean(1)] if same_seeds else [ours.mean(1), base.mean(1)]
    by_picture = ours.mean(0) - base.mean(0)
    samples = [sample for sample in (*by_seed, by_picture) if len(sample) > 1]
    if not samples:
        return None
    middle, reach = float(by_picture.mean()), math.hypot(*map(_half_width, samples))
    return middle - reach, middle + reach


def _half_width(sample: np.ndarray) -> float:
    return float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / math.sqrt(len(sample)))
