"""Where a GeoTIFF lies on the map. At any size, it must cover the same ground."""

from typing import Any

import numpy as np

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS = 33550, 33922, 34264, 34735
_TYPES = {_PIXEL_SCALE: "d", _TIE_POINTS: "d", _TRANSFORMATION: "d", _KEYS: "H", 34736: "d", 34737: "s"}
_WIDTH, _HEIGHT = 256, 257
_PIXEL_IS_POINT = [1025, 0, 1, 2]


def read_tags(page: Any) -> dict[int, Any]:
    """With the size that they were written for."""
    tags = {code: page.tags[code].value for code in _TYPES if code in page.tags}
    return tags and tags | {_WIDTH: page.imagewidth, _HEIGHT: page.imagelength}


def resized_tags(tags: dict[int, Any], width: int, height: int) -> list[tuple[int, str, int, Any, bool]]:
    """As tifffile's `extratags`."""
    if not tags:
        return []
    step = np.array([tags[_WIDTH] / width, tags[_HEIGHT] / height, 1])  # of a new pixel, in old pixels
    counts_from_centre = _PIXEL_IS_POINT in np.reshape(tags.get(_KEYS, ()), (-1, 4)).tolist()
    origin = (step - 1) / 2 if counts_from_centre else np.zeros(3)
    new = {code: np.array(value) for code, value in tags.items() if _TYPES.get(code) in ("d", "H")}
    if _PIXEL_SCALE in new:
        new[_PIXEL_SCALE] *= step
    if _TIE_POINTS in new:
        places = new[_TIE_POINTS].reshape(-1, 6)[:, :3]
        places[:] = (places - origin) / step
    if _TRANSFORMATION in new:
        matrix = new[_TRANSFORMATION].reshape(4, 4)
        matrix[:, 3] += matrix[:, :3] @ origin
        matrix[:, :3] *= step
    numbers = [(code, _TYPES[code], value.size, value.ravel().tolist(), True) for code, value in new.items()]
    return numbers + [(code, "s", 0, text.encode(), True) for code, text in tags.items() if isinstance(text, str)]
