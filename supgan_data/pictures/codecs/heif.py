"""HEIC files, and the container that AVIF shares with them."""

import io
import struct
from pathlib import Path

import numpy as np
import pillow_heif

from ..levels import to_16_bits
from ..metadata import describe, exif_in, pil_metadata
from ..picture import Picture
from ..profiles import profile_of_codes
from .common import SizeCheck, check_zero_tail, unpremultiplied

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_NCLX, _CODES = b"colrnclx", ("color_primaries", "transfer_characteristics")


def is_heic(data: bytes) -> bool:
    return data[4:8] == b"ftyp" and data[8:12] in _BRANDS and b"avif" not in data[12:40]


def box(data: bytes, wanted: bytes) -> bytes:
    """The content of the last outermost box of that name, or nothing."""
    found, start = b"", 0
    while start + 16 <= len(data):
        size, name, long_size = struct.unpack_from(">I4sQ", data, start)
        end = start + max(8, {0: len(data) - start, 1: long_size}.get(size, size))
        if name == wanted:
            found = data[start + 8 : end]
        start = end
    return found


def avif_nclx(data: bytes) -> dict[str, int] | None:
    """By the first nclx box, which Pillow does not report."""
    codes = box(data, b"meta").partition(_NCLX)[2][:4]
    return dict(zip(_CODES, struct.unpack(">HH", codes), strict=True)) if len(codes) == 4 else None


def with_nclx(avif: bytes, nclx: dict[str, int]) -> bytes:
    """Pillow marks as sRGB whatever has no profile."""
    before, name, after = avif.partition(_NCLX)
    return before + name + struct.pack(">HH", *map(nclx.get, _CODES)) + after[4:] if name else avif


def avif_bits(data: bytes) -> int:
    flags = int.from_bytes(box(data, b"meta").partition(b"av1C")[2][2:3], "big")
    if not flags & 0x40:
        return 8
    return 12 if flags & 0x20 else 10


def add_implied_profile(picture: Picture) -> None:
    if picture.nclx and not picture.icc:
        primaries, transfer = (picture.nclx[code] for code in _CODES)
        picture.icc = profile_of_codes(primaries, transfer, grey=picture.frames[0].shape[2] < 3)
        picture.icc_is_implied = not picture.durations  # an animation has further nclx boxes, so it takes the profile


def read(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    others = [] if first_only else [image for image in file if not image.info["primary"]]
    images = [file[file.primary_index], *others]
    width, height = (max(image.size[axis] for image in images) for axis in (0, 1))
    check("HEIF", width, height, len(images))
    check_zero_tail(box(data, b"mdat"), width * height, file.info.get("exif"))
    picture = Picture([], "HEIF", has_more=len(file) > len(images), lossy=True, nclx=file.info.get("nclx_profile"))
    for image in images:
        frame = np.atleast_3d(np.array(image))
        if frame.dtype == np.uint16:
            frame = to_16_bits(frame, 2 ** image.info["bit_depth"] - 1)
        picture.frames.append(unpremultiplied(frame) if image.premultiplied_alpha else frame)
    describe(picture, file.info, exif_in({"exif": file.info.get("exif")}), turned=True)
    add_implied_profile(picture)
    return picture


def write(path: Path, picture: Picture, quality: int) -> None:
    file = pillow_heif.HeifFile()
    for frame in picture.frames:
        mode = ("L", "LA", "RGB", "RGBA")[frame.shape[2] - 1] + ";16" * (frame.dtype == np.uint16)
        image = file.add_frombytes(mode, frame.shape[1::-1], frame.tobytes())
        image.info |= pil_metadata(picture) | ({"nclx_profile": picture.nclx} if picture.nclx else {})
    # Phones store a grid of small tiles too; their decoders refuse one large frame.
    file.save(path, quality=quality, tile_size=1024, enc_params={"preset": "fast"})
