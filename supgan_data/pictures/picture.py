"""A picture in memory with what its file says about it, and conversions between kinds of pixels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from .levels import shown_range, value_range
from .profiles import colour_to_srgb

MAX_PIXELS = 1_000_000_000
"""The most pixels that one file, read or written, may have over all its frames."""


@dataclass
class Picture:
    frames: list[np.ndarray]
    """Upright (H, W, C) arrays of uint8, uint16 or float32. C is 1 to 4: grey or RGB, then any straight alpha."""
    format: str = "PNG"
    """Pillow's name for the kind of file."""
    icc: bytes | None = None
    icc_is_implied: bool = False
    """The profile only restates `blocks` or `nclx`, so the file's own format does not need it."""
    exif: Image.Exif = field(default_factory=Image.Exif)
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    comment: bytes | None = None
    durations: list[float] = field(default_factory=list)
    """Of an animation's frames, in milliseconds."""
    plays: int = 0
    """How often an animation runs; 0 is for ever."""
    has_more: bool = False
    """Whether the file has further frames, which were not asked for."""
    lossy: bool = False
    blocks: list[tuple[bytes, bytes]] = field(default_factory=list)
    """Further metadata that only its own format can hold, as (name, content): PNG chunks, JPEG segments."""
    nclx: dict[str, int] | None = None
    """A HEIC or AVIF file's colour space, where it has no profile."""
    bands: dict[int, np.ndarray] = field(default_factory=dict)
    """By frame, the (H, W, N) bands of a TIFF that are neither colour nor alpha."""
    stack: dict[str, int] = field(default_factory=dict)
    """The axes that a TIFF's frames run along, if it names them: {"T": 5, "Z": 9}."""
    stored_type: np.dtype | None = None
    """The type of a TIFF's samples, where the frames hold them as float32: int16, for example."""
    map_tags: dict[int, Any] = field(default_factory=dict)
    """A GeoTIFF's place on the map."""
    levels: tuple[float, float] | None = None
    """The black and white of float frames, where they are to be those of another picture and not their own."""
    own_info: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By frame, the "icc_profile" and "dpi" of a TIFF's pages that differ from the first."""
    mipmaps: bool = False
    """Whether a DDS texture has smaller copies of itself."""
    srgb_texture: bool = False
    """Whether a DDS texture tells the GPU that it is sRGB."""


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Views of the colour, (H, W, 1 or 3), and of the alpha, (H, W, 1)."""
    return (pixels, None) if pixels.shape[2] % 2 else (pixels[..., :-1], pixels[..., -1:])


def to_float(pixels: np.ndarray) -> np.ndarray:
    """A float32 copy in [0, 1]."""
    black, white = value_range(pixels)
    unit = np.subtract(pixels, black, dtype=np.float32)
    unit /= white - black
    return unit


def float_levels(picture: Picture) -> tuple[float, float] | None:
    """One black and white for all float frames. An enlargement's own would be wider, by its overshoot."""
    ranges = [shown_range(split_alpha(frame)[0]) for frame in picture.frames if frame.dtype.kind == "f"]
    return (min(black for black, _ in ranges), max(white for _, white in ranges)) if ranges else None


def without_floats(pixels: np.ndarray, levels: tuple[float, float] | None) -> np.ndarray:
    return to_depth(pixels, np.uint16, levels) if pixels.dtype.kind == "f" else pixels


def to_depth(
    pixels: np.ndarray, dtype: type[np.uint8] | type[np.uint16], levels: tuple[float, float] | None = None
) -> np.ndarray:
    """`levels` are the colours' black and white; by default those that show the pixels best."""
    if pixels.dtype == dtype and levels is None:
        return pixels
    result = np.empty(pixels.shape, dtype)
    for source, target, given in zip(split_alpha(pixels), split_alpha(result), (levels, None), strict=True):
        if source is not None and target is not None:
            black, white = given or shown_range(source)
            gain = np.iinfo(dtype).max / (white - black)
            for top in range(0, len(source), 64):  # a float copy of a whole enlargement would take gigabytes
                strip = source[top : top + 64].astype(np.float32)
                if given or source.dtype.kind == "f":
                    strip = np.nan_to_num(strip, nan=black).clip(black, white)
                target[top : top + 64] = np.rint(strip * gain - black * gain)
    return result


def over_white(pixels: np.ndarray) -> np.ndarray:
    """Integer pixels without their alpha, as they look on a white page."""
    colour, alpha = split_alpha(pixels)
    if alpha is None:
        return pixels
    white = value_range(pixels)[1]
    result = np.empty(colour.shape, colour.dtype)
    for top in range(0, len(colour), 64):
        rows = slice(top, top + 64)
        result[rows] = np.rint(white - (white - colour[rows].astype(np.float32)) * (alpha[rows] / np.float32(white)))
    return result


def to_pil(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_srgb(pixels: np.ndarray, icc: bytes | None) -> np.ndarray:
    """Pixels with the same channels, which need no profile to look right. Floats become 16 bits."""
    if not icc:
        return pixels
    colour, alpha = split_alpha(pixels if pixels.dtype == np.uint8 else to_depth(pixels, np.uint16))
    colour = colour_to_srgb(colour, icc)
    return colour if alpha is None else np.dstack((colour, alpha))


def as_seen(pixels: np.ndarray, icc: bytes | None = None) -> np.ndarray:
    """(H, W, 3) uint8 sRGB: what a viewer shows on a white page."""
    colour = over_white(to_depth(to_srgb(pixels, icc), np.uint8))
    return colour.repeat(3, 2) if colour.shape[2] == 1 else colour
