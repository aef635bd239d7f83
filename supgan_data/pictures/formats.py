"""The picture formats: their suffixes, and what each can hold."""

from dataclasses import dataclass
from pathlib import Path

from supgan_data.errors import UserError

from .picture import MAX_PIXELS


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    max_side: int = 2**31 - 1
    max_pixels: int = MAX_PIXELS
    bits: int = 8
    alpha: bool = True
    frames: bool = True
    profiles: tuple[int, ...] = (1, 3)
    """The numbers of colour channels for which the format holds a colour profile."""
    texture: bool = False
    """Its alpha often holds gloss or a mask, so the colours under an alpha of 0 matter too."""


FORMATS = {
    "PNG": Format((".png", ".apng"), max_side=1_000_000, bits=16),  # libpng reads no longer side
    "JPEG": Format((".jpg", ".jpeg", ".jpe", ".jfif"), max_side=65500, alpha=False, frames=False),
    "WEBP": Format((".webp",), max_side=16383, profiles=(3,)),
    "TIFF": Format((".tif", ".tiff"), bits=32),
    "BMP": Format((".bmp",), alpha=False, frames=False, profiles=()),
    "GIF": Format((".gif",), max_side=65535, profiles=()),
    "AVIF": Format((".avif",), max_side=32768, max_pixels=16384**2),
    "HEIF": Format((".heic", ".heif"), max_side=32768, bits=10),
    "JPEG2000": Format((".jp2",), bits=16, frames=False, profiles=()),
    "TGA": Format((".tga",), max_side=65535, frames=False, profiles=(), texture=True),
    "DDS": Format((".dds",), frames=False, profiles=(), texture=True),
    "PPM": Format((".ppm", ".pgm"), bits=16, alpha=False, frames=False, profiles=()),
}


def format_of(path: str | Path) -> str:
    for name, format in FORMATS.items():
        if Path(path).suffix.lower() in format.suffixes:
            return name
    known = ", ".join(format.suffixes[0] for format in FORMATS.values())
    raise UserError(f"{path}: not the name of a picture. End it in one of {known}.")


def check_fits(format: str, width: int, height: int, frames: int) -> None:
    """Refuse a result that `format` cannot hold. The caller adds the file's name to the message."""
    limits = FORMATS[format]
    size = f"the result, {width}×{height}" + (f" in {frames} frames" if frames > 1 else "")
    if width * height * frames > MAX_PIXELS:
        raise UserError(f"{size}, is over the limit of {MAX_PIXELS:,} pixels.")
    if max(width, height) > limits.max_side or width * height > limits.max_pixels:
        raise UserError(f"{size}, is larger than {format} can hold. Choose TIFF, or a smaller scale.")
    if frames > 1 and not limits.frames:
        raise UserError(
            f"{format} cannot hold its {frames} frames. Choose TIFF or, for an animation, PNG, WebP or GIF."
        )


IMAGE_SUFFIXES = frozenset(suffix for format in FORMATS.values() for suffix in format.suffixes)
COMPARISON_SUFFIX = ".compare.png"
"""Of the sheets that `supgan upscale --compare` leaves beside its results."""
LEFT_OUT_SHEET = "supgan_left_out.png"
"""The sheet that `supgan prepare` leaves beside its sub-images."""
CONTACT_SHEET = "contact_sheet.jpg"
"""The sheet that `supgan faces extract` leaves beside its crops."""
