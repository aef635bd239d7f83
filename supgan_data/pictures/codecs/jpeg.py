"""JPEG's pixels and metadata. Other decoders paint over damage; this one reports it."""

import struct
from typing import Any

import numpy as np
import simplejpeg

from ..metadata import pil_metadata
from ..picture import Picture

_END = b"\xff\xd9"
_SEGMENT = 65500
_COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
# libjpeg's warnings that pixels are missing or wrong. Its others are about headers that viewers accept.
_DAMAGE = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")


def decode(data: bytes, mode: str, scan_start: int) -> np.ndarray | None:
    """The pixels, or None for a sound file that is left to Pillow."""
    try:
        pixels = simplejpeg.decode_jpeg(data + _END, _COLOUR_SPACES[mode], strict=True)
    except ValueError as error:
        warning = str(error).lower()
        if any(sign in warning for sign in _DAMAGE):
            raise
        if "extraneous bytes" in warning and _has_hole(data[scan_start:].partition(_END)[0]):
            raise ValueError("a part of it is zeros") from error
        return None
    return None if mode == "CMYK" else pixels


def _has_hole(scans: bytes) -> bool:
    """Zeros amid the coded pixels. Some cameras pad with zeros too, but only up to a marker."""
    after = scans.partition(bytes(512))[2].lstrip(b"\0")
    return after[:1] not in (b"", b"\xff")


def save_options(picture: Picture) -> dict[str, Any]:
    options = pil_metadata(picture)
    for key in ("exif", "xmp", "comment"):
        if len(options.get(key, b"")) > _SEGMENT:
            del options[key]
    options["extra"] = b"".join(name + struct.pack(">H", len(body) + 2) + body for name, body in picture.blocks)
    if not picture.lossy:
        options["subsampling"] = "4:4:4"
    return options
