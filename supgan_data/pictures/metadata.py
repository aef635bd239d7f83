"""EXIF, XMP and the like: from a decoder's findings into a `Picture`, and from there to an encoder."""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from .picture import Picture
from .profiles import ADOBE_RGB_POINTS, profile_of_gamma

ORIENTATION = ExifTags.Base.Orientation
SIDEWAYS = (5, 6, 7, 8)
_NO_DATA = 42113
# The tags of a TIFF page that describe the photo, not the layout of its pixels.
TEXT_TAGS = (269, 270, 271, 272, 285, 305, 306, 315, 316, 33432, _NO_DATA)
_XMP_ORIENTATION = re.compile(rb'(tiff:Orientation(?:="|=\'|>))\d')
_EXIF_ERRORS = (SyntaxError, TypeError, ValueError, LookupError, ArithmeticError, AttributeError, OSError, struct.error)


class _Verbatim(str):
    """Pillow reads a tag's bytes as Latin-1, and would write all beyond ASCII, such as a ©, as question marks."""

    def encode(self, encoding: str = "", errors: str = "") -> bytes:
        return super().encode("latin-1" if max(self, default="") <= "\xff" else "utf-8")


def verbatim(exif: Image.Exif) -> Image.Exif:
    """`exif`, whose texts will now be written as they were read."""
    groups: list[Any] = [exif]
    for pointer in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        with suppress(*_EXIF_ERRORS):
            groups += [exif.get_ifd(pointer)] if pointer in exif else []
    for group in groups:
        group.update({tag: _Verbatim(text) for tag, text in group.items() if isinstance(text, str)})
    return exif


def exif_of(image: Image.Image) -> Image.Exif:
    """Damaged EXIF is no reason to refuse a picture that viewers show."""
    try:
        exif = Image.Image.getexif(image)
    except _EXIF_ERRORS:
        return Image.Exif()
    for tag in list(exif):
        try:
            exif[tag]  # decoded on first use
        except _EXIF_ERRORS:
            del exif[tag]
    return verbatim(exif)


def exif_in(info: Mapping[Any, Any]) -> Image.Exif:
    """`exif_of` for metadata under Pillow's names."""
    holder = Image.new("L", (1, 1))
    holder.info.update(info)
    return exif_of(holder)


def copied(exif: Image.Exif) -> Image.Exif:
    return exif_in({"exif": _exif_bytes(exif)})


def _exif_bytes(exif: Image.Exif) -> bytes:
    try:
        return exif.tobytes()
    except _EXIF_ERRORS:  # a camera's tag of the wrong type
        plain = Image.Exif()
        plain.update({tag: exif[tag] for tag in TEXT_TAGS if isinstance(exif.get(tag), str)})
        if exif.get(ORIENTATION) in range(1, 9):
            plain[ORIENTATION] = int(exif[ORIENTATION])
        return plain.tobytes()


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def upright_size(width: int, height: int, orientation: object) -> tuple[int, int]:
    return (height, width) if orientation in SIDEWAYS else (width, height)


def describe(
    picture: Picture, info: Mapping[Any, Any], exif: Image.Exif, *, turned: bool = False, recoloured: bool = False
) -> Picture:
    """Add the metadata, and turn the frames as it says unless the decoder has `turned` them."""
    orientation = 1 if turned else exif.get(ORIENTATION)
    picture.frames = [upright(frame, orientation) for frame in picture.frames]
    if ORIENTATION in exif:
        exif[ORIENTATION] = 1
    picture.exif = exif
    icc, xmp, comment = (_as_bytes(info.get(key)) for key in ("icc_profile", "xmp", "comment"))
    picture.icc = None if recoloured else icc
    picture.xmp = xmp and _XMP_ORIENTATION.sub(rb"\g<1>1", xmp)
    picture.comment = comment
    across, down = map(float, info.get("dpi", (0, 0)))
    if 0 < across < 65536 and 0 < down < 65536:
        picture.dpi = (down, across) if orientation in SIDEWAYS else (across, down)
    return picture


def _as_bytes(value: object) -> bytes | None:
    if isinstance(value, str):
        value = value.encode()
    return value if isinstance(value, bytes) and value else None


def camera_profile(exif: Image.Exif) -> bytes | None:
    """Cameras that are set to Adobe RGB embed no profile, and say so only by the index R03."""
    if ExifTags.IFD.Exif not in exif:
        return None
    try:
        index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    except _EXIF_ERRORS:
        return None
    return profile_of_gamma(563 / 256, ADOBE_RGB_POINTS) if index == "R03" else None


def no_data_value(picture: Picture) -> float | None:
    """What marks a pixel without data, where the file says so in GDAL's tag."""
    try:
        return float(picture.exif[_NO_DATA])
    except (KeyError, TypeError, ValueError):
        return None


def resized_exif(picture: Picture) -> bytes | None:
    if not picture.exif:
        return None
    height, width = picture.frames[0].shape[:2]
    exif = copied(picture.exif)
    details = exif.get_ifd(ExifTags.IFD.Exif) if ExifTags.IFD.Exif in exif else {}
    for tags, names in ((exif, (256, 257)), (details, (40962, 40963))):
        tags.update({name: size for name, size in zip(names, (width, height), strict=True) if name in tags})
    return _exif_bytes(exif)


def pil_metadata(picture: Picture) -> dict[str, Any]:
    """The metadata that the picture has, under Pillow's names."""
    options = {
        "icc_profile": picture.icc,
        "exif": resized_exif(picture),
        "xmp": picture.xmp,
        "dpi": picture.dpi,
        "comment": picture.comment,
    }
    return {key: value for key, value in options.items() if value}
