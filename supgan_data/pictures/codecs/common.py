"""What the codecs share."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ..levels import value_range
from ..picture import MAX_PIXELS, split_alpha
from ..profiles import apply_profile

SizeCheck = Callable[[str, int, int, int], None]
"""Called with (format, width, height, frames), as shown, before any pixel is decoded; raises to refuse the file."""

_QUIET = ("ignore", None, Warning, re.compile(r"PIL\."), 0)
_lock = threading.Lock()
_users = 0
_own_limits = (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK)


@contextmanager
def pillow_unguarded() -> Iterator[None]:
    """While any thread is inside, Pillow has our limits, and keeps its warnings about metadata to itself.

    Its own limits refuse a 200-megapixel phone photo, and a PNG with a long editing history.
    """
    global _users, _own_limits
    filters: Any = warnings.filters  # catch_warnings would put back another thread's filters
    with _lock:
        if not _users:
            _own_limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = MAX_PIXELS, PngImagePlugin.MAX_TEXT_MEMORY
        _users += 1
        filters.insert(0, _QUIET)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = _own_limits
            if _QUIET in filters:
                filters.remove(_QUIET)


def pillow_pixels(image: Image.Image) -> np.ndarray:
    """The current frame, as a `Picture` holds it."""
    image.load()
    if image.mode == "F":
        return np.array(image)[..., None]
    if image.mode.startswith("I"):
        values = np.array(image)[..., None]
        return values.astype(np.uint16 if values.min() >= 0 and values.max() < 65536 else np.float32)
    if image.mode == "CMYK":
        return np.array(apply_profile(image, image.info.get("icc_profile")))
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))


def alike(frames: list[np.ndarray]) -> list[np.ndarray]:
    """Frames with one set of channels, and with alpha only if some pixel needs it."""
    parts = [split_alpha(frame) for frame in frames]
    channels = max(colour.shape[2] for colour, _ in parts)
    clear = any(alpha is not None and alpha.min() < value_range(alpha)[1] for _, alpha in parts)
    result = []
    for colour, alpha in parts:
        frame = np.empty((*colour.shape[:2], channels + clear), colour.dtype)
        frame[..., :channels] = colour
        frame[..., channels:] = value_range(colour)[1] if alpha is None else alpha
        result.append(frame)
    return result


def unpremultiplied(pixels: np.ndarray) -> np.ndarray:
    opaque = value_range(pixels[..., -1:])[1]
    colour = pixels[..., :-1] / np.maximum(pixels[..., -1:] / np.float32(opaque), 1e-6)
    pixels[..., :-1] = colour if pixels.dtype.kind == "f" else np.rint(colour).clip(0, opaque)
    return pixels


def check_zero_tail(coded: bytes, pixels: int, exif: bytes | None) -> None:
    """A download that stopped leaves zeros, which the decoders of WebP, AVIF and HEIC turn into pixels.

    A few zeros are sound: a flat area codes to them, and EXIF, which may come last, is padded with them.
    """
    zeros = bytes(256 + pixels // 1000)
    if coded.endswith(zeros) and not (exif or b"").endswith(zeros):
        raise ValueError("it ends in zeros")
