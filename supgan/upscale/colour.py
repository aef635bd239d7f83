"""What happens to pixels before and after the network."""

import cv2
import numpy as np

from supgan_data.pictures.levels import sample
from supgan_data.pictures.resize import resize

_COLOUR_BLUR = 3.0  # in input pixels: wide enough to leave the network's detail alone
_STRIP = 64
_GREY_TINT = 3.5 / 255  # what lossy formats leave between the channels of a black-and-white picture


def fill_from_nearest(pixels: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Give each pixel where `hidden`, (H, W), the value of the nearest one that is not."""
    if hidden.all():
        return np.zeros_like(pixels)
    if not hidden.any():
        return pixels
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(hidden, return_distances=False, return_indices=True)
    return pixels[rows, columns]


def store(unit: np.ndarray, target: np.ndarray, black: float, white: float) -> None:
    """Write values in [0, 1], which are used up, into `target` in its own type and range."""
    np.clip(unit, 0, 1, out=unit)
    unit *= white - black
    unit += black
    target[...] = unit if target.dtype.kind == "f" else np.rint(unit, out=unit)


def bicubic_part(unit: np.ndarray, rows: slice, columns: slice, scale: int) -> np.ndarray:
    """These rows and columns of the bicubic enlargement of `unit`, which is in [0, 1]."""
    top, left = (max(0, span.start // scale - 2) for span in (rows, columns))  # the kernel reaches two pixels
    seen = unit[top : rows.stop // scale + 2, left : columns.stop // scale + 2]
    part = np.atleast_3d(cv2.resize(seen, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC))
    part = part[rows.start - top * scale : rows.stop - top * scale]
    return part[:, columns.start - left * scale : columns.stop - left * scale].clip(0, 1)


def store_bicubic(unit: np.ndarray, target: np.ndarray, black: float, white: float) -> None:
    scale = len(target) // len(unit)
    for top in range(0, len(target), _STRIP * scale):
        rows = slice(top, top + _STRIP * scale)
        store(bicubic_part(unit, rows, slice(0, target.shape[1]), scale), target[rows], black, white)


def match_colour(enlarged: np.ndarray, original: np.ndarray, black: float, white: float) -> None:
    """Give `enlarged`, in place, the broad colours and brightness of `original`, which is in [0, 1]."""
    height, width = original.shape[:2]
    scale = len(enlarged) // height

    def unit(top: int) -> np.ndarray:
        return (enlarged[top * scale : (top + _STRIP) * scale].astype(np.float32) - black) / np.float32(white - black)

    reduced = [resize(strip, height=len(strip) // scale, width=width) for strip in map(unit, range(0, height, _STRIP))]
    drift = cv2.GaussianBlur(original - np.concatenate(reduced), (0, 0), _COLOUR_BLUR)
    for top in range(0, height, _STRIP):
        above = min(top, 1)  # a row more on each side, so that the strips join smoothly
        shift = np.atleast_3d(cv2.resize(drift[top - above : top + _STRIP + 1], None, fx=scale, fy=scale))
        strip = unit(top)
        strip += shift[above * scale :][: len(strip)]
        store(strip, enlarged[top * scale : (top + _STRIP) * scale], black, white)


def _tint(unit: np.ndarray) -> float:
    """The largest difference between two channels of a pixel."""
    return max(float(np.abs(unit[..., n] - unit[..., n - 1]).max()) for n in range(3))


def is_grey_in_rgb(original: np.ndarray) -> bool:
    return original.shape[2] == 3 and _tint(sample(original)) < _GREY_TINT and _tint(original) < _GREY_TINT


def keep_grey(enlarged: np.ndarray, original: np.ndarray, black: float, white: float) -> None:
    """Take from `enlarged`, in place, any colour that `original`, which is in [0, 1], does not have."""
    scale, tinted = len(enlarged) // len(original), _tint(original) > 0
    to_grey = np.full((3, 3), 1 / 3)
    for top in range(0, len(enlarged), _STRIP * scale):
        rows = slice(top, top + _STRIP * scale)
        enlarged[rows] = cv2.transform(enlarged[rows], to_grey)
        if tinted:
            unit = (enlarged[rows].astype(np.float32) - black) / np.float32(white - black)
            unit += cv2.transform(bicubic_part(original, rows, slice(0, enlarged.shape[1]), scale), np.eye(3) - to_grey)
            store(unit, enlarged[rows], black, white)


def as_rgb(colour: np.ndarray) -> np.ndarray:
    return colour.repeat(3, 2) if colour.shape[2] == 1 else colour
