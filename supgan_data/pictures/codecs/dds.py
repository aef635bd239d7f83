"""DDS textures. They are written uncompressed, since block compression would undo much of an enlargement."""

import io
import struct
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from supgan_data.errors import UserError

from ..picture import Picture
from ..resize import resize
from .common import SizeCheck, alike, pillow_pixels

START = b"DDS "
_PIXELS_START = 128
# Flags of the header, of its pixel format, and of its two fields of capabilities.
_BASIC, _PITCH, _MIPMAP_COUNT = 0x1007, 0x8, 0x20000
_ALPHA, _FOURCC, _RGB = 0x1, 0x4, 0x40
_TEXTURE, _MIPMAPPED = 0x1000, 0x400008
_CUBE_OR_VOLUME = 0x200200
_RGBA_SRGB = 29
_BGRA_MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_ORDERS = {_BGRA_MASKS[:3]: "BGR", _BGRA_MASKS[2::-1]: "RGB"}


def read(data: bytes, check: SizeCheck) -> Picture:
    mipmaps, flags, fourcc, bits, *masks, capabilities = struct.unpack_from("<28xI48xI4s4I8xI", data)
    cube, layers = struct.unpack_from("<2I", data, _PIXELS_START + 8) if fourcc == b"DX10" else (0, 1)
    if capabilities & _CUBE_OR_VOLUME or cube & 4 or layers > 1:
        raise UserError("is a cube map, volume or array of textures. Save each face as a file of its own.")
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=["DDS"])
    except NotImplementedError as error:
        raise UserError(f"this kind of DDS is not supported ({error}). Save it as RGBA.") from error
    if (kind := getattr(image, "pixel_format", "")) in ("BC5S", "BC6H", "BC6HS"):
        raise UserError(f"holds signed or HDR values ({kind}), which are not supported in DDS. Save it as TIFF.")
    check("DDS", *image.size, 1)
    if flags & _RGB and bits == 32 and tuple(masks) in _ORDERS:  # Pillow is slow at some of these, and misreads one
        order = _ORDERS[tuple(masks)] + ("A" if flags & _ALPHA else "X")
        image = Image.frombytes(image.mode, image.size, data[_PIXELS_START:], "raw", order)
    frames = alike([pillow_pixels(image)])
    return Picture(frames, "DDS", mipmaps=mipmaps > 1, srgb_texture="gamma" in image.info)


def write(path: Path, picture: Picture) -> None:
    """As 32-bit pixels, which every version of Direct3D loads."""
    frame = picture.frames[0]
    if frame.shape[2] < 3:
        frame = np.dstack((frame[..., :1], frame[..., :1], frame))
    level = cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA) if frame.shape[2] == 3 else frame
    height, width = level.shape[:2]
    count = max(height, width).bit_length() if picture.mipmaps else 1
    flags, capabilities = (_MIPMAP_COUNT, _MIPMAPPED) if picture.mipmaps else (0, 0)
    if picture.srgb_texture:  # only the newer header can say so
        layout, extension = (_FOURCC, b"DX10", 0, 0, 0, 0, 0), struct.pack("<5I", _RGBA_SRGB, 3, 0, 1, 0)
    else:
        layout, extension = (_RGB | _ALPHA, b"", 32, *_BGRA_MASKS), b""
        level = cv2.cvtColor(level, cv2.COLOR_RGBA2BGRA)
    with open(path, "wb") as file:
        file.write(struct.pack("<4s7I44x", START, 124, _BASIC | _PITCH | flags, height, width, 4 * width, 0, count))
        file.write(struct.pack("<2I4s6I16x", 32, *layout, _TEXTURE | capabilities) + extension)
        for _ in range(count):
            file.write(np.ascontiguousarray(level).data)
            level = resize(level, height=max(1, level.shape[0] // 2), width=max(1, level.shape[1] // 2))
