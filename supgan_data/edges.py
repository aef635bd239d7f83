"""The edge detection module (§3.3)."""

import cv2
import numpy as np


def edge_map(rgb: np.ndarray, thresholds: tuple[float, float] = (100, 200), blur: float = 0) -> np.ndarray:
    """Canny's edges, (H, W) uint8, of an (H, W, 3) uint8 picture. `blur` is the σ of a Gaussian applied first."""
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    return cv2.Canny(cv2.GaussianBlur(grey, (0, 0), blur) if blur else grey, *thresholds)


def edge_share(rgb: np.ndarray, thresholds: tuple[float, float] = (100, 200), blur: float = 0) -> float:
    """p of Algorithm 1: the share of the pixels that lie on an edge."""
    edges = edge_map(rgb, thresholds, blur)
    return cv2.countNonZero(edges) / edges.size
