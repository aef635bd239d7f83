"""A picture in memory with what its file says about it, and conversions between kinds of pixels."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageCms

MAX_PIXELS = 1_000_000_000
"""The most pixels that one file, read or written, may have over all its frames."""


@dataclass
class Picture:
    frames: list[np.ndarray]
    """Upright (H, W, C) arrays of uint8, uint16 or float32. C is 1 to 4: grey or RGB, then any straight alpha."""
    format: str = "PNG"
    """Pillow's name for the kind of file."""
    icc: bytes | None = None
    exif: Image.Exif = field(default_factory=Image.Exif)
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    comment: bytes | None = None
    durations: list[float] = field(default_factory=list)
    """Of an animation's frames, in milliseconds."""
    plays: int = 0
    """How often an animation runs; 0 is for ever."""
    lossy: bool = False
    blocks: list[tuple[bytes, bytes]] = field(default_factory=list)
    """Further metadata that only its own format can hold, as (name, content): PNG chunks, JPEG segments."""
    nclx: dict[str, int] | None = None
    """A HEIF file's colour space, where it has no profile."""


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Views of the colour, (H, W, 1 or 3), and of the alpha, (H, W, 1)."""
    return (pixels, None) if pixels.shape[2] % 2 else (pixels[..., :-1], pixels[..., -1:])


def value_range(pixels: np.ndarray) -> tuple[float, float]:
    """The values of black and white. For floats they are 0 and 1, widened to take in every value."""
    if pixels.dtype.kind == "f":
        return min(0.0, float(pixels.min())), max(1.0, float(pixels.max()))
    return 0.0, float(np.iinfo(pixels.dtype).max)


def to_float(pixels: np.ndarray) -> np.ndarray:
    """A float32 copy in [0, 1]."""
    black, white = value_range(pixels)
    unit = np.subtract(pixels, black, dtype=np.float32)
    unit /= white - black
    return unit


def to_depth(pixels: np.ndarray, dtype: type[np.uint8] | type[np.uint16]) -> np.ndarray:
    if pixels.dtype == dtype:
        return pixels
    result = np.empty(pixels.shape, dtype)
    for source, target in zip(split_alpha(pixels), split_alpha(result), strict=True):
        if source is not None and target is not None:
            black, white = value_range(source)
            gain = np.iinfo(dtype).max / (white - black)
            for top in range(0, len(source), 64):  # a float copy of a whole enlargement would take gigabytes
                target[top : top + 64] = np.rint((source[top : top + 64].astype(np.float32) - black) * gain)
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


def apply_profile(image: Image.Image, icc: bytes | None) -> Image.Image:
    """An L, RGB or CMYK image in sRGB. Like viewers, this passes over a profile that is broken or does not fit."""
    if icc:
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
            if image.mode == "RGB" and (profile.profile.profile_description or "").startswith("sRGB IEC61966"):
                return image
            converted = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
            if converted is not None:
                converted.info.clear()
                return converted
        except (ImageCms.PyCMSError, OSError):
            pass
    return image.convert("RGB")


def to_srgb(pixels: np.ndarray, icc: bytes | None) -> np.ndarray:
    """8-bit pixels with the same channels, which need no profile to look right."""
    pixels = to_depth(pixels, np.uint8)
    if not icc:
        return pixels
    colour, alpha = split_alpha(pixels)
    colour = np.array(apply_profile(to_pil(colour), icc))[..., : colour.shape[2]]
    return colour if alpha is None else np.dstack((colour, alpha))


def as_seen(pixels: np.ndarray, icc: bytes | None = None) -> np.ndarray:
    """(H, W, 3) uint8 sRGB: what a viewer shows on a white page."""
    colour = over_white(to_srgb(pixels, icc))
    return colour.repeat(3, 2) if colour.shape[2] == 1 else colour
