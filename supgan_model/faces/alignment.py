"""Aligned face crops. A transform is a (3, 3) matrix on coordinates measured from a picture's top left corner."""

import math

import cv2
import numpy as np

from supgan_data.pictures.resize import resize

# Where FFHQ's faces have their five landmarks, as shares of the crop. Published face models expect this framing.
TEMPLATE = np.array([[192.98, 239.95], [318.90, 240.19], [256.63, 314.02], [201.26, 371.41], [313.09, 371.15]]) / 512


def alignment(landmarks: np.ndarray, size: float) -> np.ndarray:
    """The rotation, zoom and shift that best lay landmarks, (5, 2), on the template of a crop `size` pixels wide."""
    source, target = landmarks @ np.array([1, 1j]), size * TEMPLATE @ np.array([1, 1j])
    (turn, shift), *_ = np.linalg.lstsq(np.stack([source, np.ones(5)], 1), target, rcond=None)
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]])


def zoom_of(transform: np.ndarray) -> float:
    return math.hypot(*transform[0, :2])


def scaling(x: float, y: float) -> np.ndarray:
    return np.diag([x, y, 1.0])


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def warp(image: np.ndarray, transform: np.ndarray, height: int, width: int) -> np.ndarray:
    """`image` through `transform`, without aliasing. What lies outside the picture is its mirror image."""
    fine = max(1, math.ceil(1 / zoom_of(transform) - 1e-6))
    between_centres = translation(-0.5, -0.5) @ scaling(fine, fine) @ transform @ translation(0.5, 0.5)
    size = (fine * width, fine * height)
    warped = cv2.warpAffine(image, between_centres[:2], size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return resize(warped, height=height, width=width)
