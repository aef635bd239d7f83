"""PNG's chunks, its 16-bit pixels, which Pillow would cut to 8, and a fast way to write it."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from ..metadata import pil_metadata
from ..picture import Picture
from ..profiles import SRGB_POINTS, profile_of_codes, profile_of_gamma

Chunk = tuple[bytes, bytes]
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = 33  # the signature and IHDR
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_LESS_THE_ROW_ABOVE = 2
_IDAT_SIZE = 2**20
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_KEPT = (b"gAMA", b"cHRM", b"sRGB", b"cICP", *_TEXT)
# ImageMagick and GIMP store these as hexadecimal text.
_RAW_PROFILES = {"Raw profile type exif": "exif", "Raw profile type APP1": "exif", "Raw profile type xmp": "xmp"}
# Text that states the old orientation or size. EXIF and XMP are written anew, in their own chunks.
_STALE = (b"XML:com.adobe.xmp", b"exif:", *map(str.encode, _RAW_PROFILES))


def chunks(data: bytes) -> list[Chunk]:
    """The (name, content) of the sound chunks other than the header and the pixels. Raises if those are damaged."""
    found, start, view = [], _HEADER, memoryview(data)
    while start + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"IEND" or not name.isalpha():
            break
        end = start + 8 + length
        sound = struct.pack(">I", zlib.crc32(view[start + 4 : end])) == data[end : end + 4]
        if name in (b"IDAT", b"fdAT"):
            if not sound:
                raise ValueError("the checksum of its pixels is wrong")
        elif sound:
            found.append((name, data[start + 8 : end]))
        start = end + 4
    return found


def _packed(chunk: Chunk) -> bytes:
    name, body = chunk
    return struct.pack(">I4s", len(body), name) + body + struct.pack(">I", zlib.crc32(body, zlib.crc32(name)))


def _stand_in(**options: Any) -> bytes:
    """A PNG of one pixel, into which Pillow writes the metadata of another."""
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG", **options)
    return file.getvalue()


def read_text(found: list[Chunk]) -> dict[str, Any]:
    """EXIF and XMP under Pillow's names. Pillow would decode the whole file to find those after the pixels."""
    text = [(name, body) for name, body in found if name == b"eXIf" or (name in _TEXT and body.startswith(_STALE))]
    if not text:
        return {}
    info: dict[Any, Any] = Image.open(io.BytesIO(b"".join(encode(np.zeros((1, 1, 1), np.uint8), text)))).info
    for keyword, key in _RAW_PROFILES.items():
        try:
            info.setdefault(key, bytes.fromhex(info[keyword].split("\n", 3)[3]))
        except (LookupError, ValueError):  # absent, or damaged
            continue
    return {key: info[key] for key in ("exif", "xmp") if key in info}


def kept_chunks(found: list[Chunk]) -> list[Chunk]:
    return [(name, body) for name, body in found if name in _KEPT and not body.startswith(_STALE)]


def profile(found: list[Chunk], embedded: bytes | None, grey: bool) -> bytes | None:
    """The colour space by the chunk that counts: cICP, else the embedded profile, else sRGB, else gAMA and cHRM."""
    named = dict(found)
    if len(codes := named.get(b"cICP", b"")) == 4:
        return profile_of_codes(codes[0], codes[1], bool(codes[3]), grey)
    if embedded or b"sRGB" in named:
        return embedded
    gamma = int.from_bytes(named.get(b"gAMA", b""), "big") or 45455
    points = np.frombuffer(named[b"cHRM"], ">u4") / 1e5 if len(named.get(b"cHRM", b"")) == 32 else np.array(SRGB_POINTS)
    return profile_of_gamma(1e5 / gamma, points.tolist(), grey)


def decode_16_bits(data: bytes, colour_key: object) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels do not decode")
    if pixels.ndim == 2:
        if colour_key is None:
            return pixels[..., None]
        return np.dstack((pixels, np.where(pixels == colour_key, 0, 65535).astype(np.uint16)))
    if data[25] == 4:
        return pixels[..., 2:]  # OpenCV spreads the grey of grey-and-alpha over three channels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=pixels)


def save_options(picture: Picture) -> dict[str, Any]:
    text = PngImagePlugin.PngInfo()
    for name, body in picture.blocks:
        text.add(name, body)
    if picture.xmp:
        text.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + picture.xmp)
    return pil_metadata(picture) | {"pnginfo": text, "compress_level": 2}


def encode(pixels: np.ndarray, extra: Iterable[Chunk] = ()) -> Iterator[bytes]:
    """The parts of a file of (H, W, C) uint8 or uint16. libdeflate and one filter take a fraction of libpng's time."""
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _LESS_THE_ROW_ABOVE, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    del rows
    coded = imagecodecs.deflate_encode(filtered, level=1)  # type: ignore[arg-type]
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels])
    parts = ((b"IDAT", bytes(coded[start : start + _IDAT_SIZE])) for start in range(0, len(coded), _IDAT_SIZE))
    yield _SIGNATURE
    yield from map(_packed, chain([(b"IHDR", header)], extra, parts, [(b"IEND", b"")]))


def write_still(path: Path, picture: Picture) -> None:
    with open(path, "wb") as file:
        file.writelines(encode(picture.frames[0], chunks(_stand_in(**save_options(picture)))))
