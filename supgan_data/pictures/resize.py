"""Resizing one picture."""

import cv2
import numpy as np


def resize(pixels: np.ndarray, *, height: int, width: int) -> np.ndarray:
    """(H, W, C) at another size, within the range of values that it had."""
    if pixels.shape[:2] == (height, width):
        return pixels
    method = cv2.INTER_AREA if width * height < pixels.shape[0] * pixels.shape[1] else cv2.INTER_CUBIC
    result = np.atleast_3d(cv2.resize(pixels, (width, height), interpolation=method))
    return result.clip(pixels.min(), pixels.max(), out=result)
