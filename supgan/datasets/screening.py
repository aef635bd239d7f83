"""Which tiles are not worth training on. A network learns whatever softness and blocks its ground truth has."""

from collections import defaultdict

import cv2
import numpy as np

FAULTS = ("flat", "blurred", "badly compressed", "duplicate")
FLAT, BLURRED, COMPRESSED, DUPLICATE = FAULTS

_LEAST_CONTRAST = 2.5
_LEAST_SHARPNESS = 0.55
_LEAST_SHAPES = 5.0  # steps of a thumbnail, in levels: what tells a blurred scene from a sky
_MOST_BLOCKINESS = 1.1
_CELL = 16
_BEST_CELLS = 0.1  # a tile is judged by this share of itself, so a sharp subject on a soft background stays
_MOST_NOISE = 3.0  # in levels. Anything stronger that covers a whole tile is texture
_BLOCK = 8
_BLOCKS_SEEN = 256  # pixels: over fewer, the picture's own lines pass for a grid
_THUMBNAIL = 16
_LEAST_DIFFERENCE = 0.2
_COMPARED = 256  # of the tiles that share a part of a hash, the latest


def fault_of(tile: np.ndarray, photo: np.ndarray, top: int, left: int, scale: float) -> str | None:
    """`tile` was cut at (`top`, `left`) from `photo` reduced by `scale`. Both are grey."""
    contrast, sharpness = _contrast_and_sharpness(tile)
    if contrast < _LEAST_CONTRAST:
        has_shapes = _steps(thumbnail(tile)[None].astype(np.float32))[0] > _LEAST_SHAPES
        return BLURRED if has_shapes and sharpness < _LEAST_SHARPNESS else FLAT
    side = max(_BLOCKS_SEEN, round(len(tile) / scale))
    top, left = (max(0, min(round(at / scale), end - side)) for at, end in zip((top, left), photo.shape, strict=True))
    if _blockiness(photo[top : top + side, left : left + side]) * scale > _MOST_BLOCKINESS:  # reducing hides blocks
        return COMPRESSED
    return BLURRED if sharpness < _LEAST_SHARPNESS else None


def _cell_energies(values: np.ndarray) -> np.ndarray:
    count = max(1, len(values) // _CELL)
    return cv2.resize(values * values, (count, count), interpolation=cv2.INTER_AREA).ravel()


def _contrast_and_sharpness(grey: np.ndarray) -> tuple[float, float]:
    """Of the cells with the most detail: its strength in levels, and how strong the finest is beside the next."""
    grey = grey.astype(np.float32)
    soft = cv2.GaussianBlur(grey, (5, 5), 1)
    fine, coarse = _cell_energies(grey - soft), _cell_energies(soft - cv2.GaussianBlur(soft, (11, 11), 2))
    count = max(1, round(_BEST_CELLS * fine.size))
    order = np.argsort(fine)
    noise = min(fine[order[count // 2]], _MOST_NOISE**2)
    fine = np.maximum(fine - noise, 0)
    contrast = np.sqrt(np.sort(fine + coarse)[-count:].mean())
    sharpest = order[-count:]
    return float(contrast), float(np.sqrt(fine[sharpest].sum() / max(coarse[sharpest].sum(), 1e-6)))


def _blockiness(grey: np.ndarray) -> float:
    """How much larger, in levels, the steps across a grid of 8 pixels are than the others, wherever the grid starts."""
    if min(grey.shape) < 8 * _BLOCK:
        return 0
    excess = []
    for axis, steps in enumerate((cv2.absdiff(grey[:, 1:], grey[:, :-1]), cv2.absdiff(grey[1:], grey[:-1]))):
        capped = cv2.threshold(steps, 32, 0, cv2.THRESH_TRUNC)[1]  # so that the picture's own edges count little
        lines = capped.sum(axis, np.uint32) / capped.shape[axis]
        phases = lines[: len(lines) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
        excess.append(np.median(phases - np.median(phases, 1, keepdims=True), 0).max())
    return float(min(excess))


def thumbnail(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)


class Duplicates:
    """Knows a tile again after it was saved anew or resized. Only tiles that share a part of a hash are compared."""

    def __init__(self) -> None:
        self._by_part: dict[tuple[int, int, bytes], list[np.ndarray]] = defaultdict(list)

    def is_new(self, thumbnail: np.ndarray, variant: int = 0) -> bool:
        """Remembers the tile if so. Tiles of different `variant` are never duplicates."""
        signs = cv2.dct(thumbnail.astype(np.float32))[:8, :8] > 0
        parts = [(variant, n, np.packbits(signs[n // 2 :: 2, n % 2 :: 2]).tobytes()) for n in range(4)]
        if alike := [other for part in parts for other in self._by_part.get(part, ())[-_COMPARED:]]:
            own = thumbnail[None].astype(np.float32)
            if _steps(np.stack(alike) - own).min() <= _LEAST_DIFFERENCE * _steps(own)[0]:
                return False
        for part in parts:
            self._by_part[part].append(thumbnail)
        return True


def _steps(thumbnails: np.ndarray) -> np.ndarray:
    """How much neighbouring pixels differ in each. Skies have the same broad tones, but not the same steps."""
    return np.sqrt(sum(np.square(np.diff(thumbnails, axis=axis)).mean((1, 2)) for axis in (1, 2)) / 2)
