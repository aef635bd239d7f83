"""From a file's bytes to a `Picture`. Pillow reads most; `codecs` has what it would read less well."""

import io
import re
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from supgan_data.errors import UserError
from supgan_data.storage.files import read_bytes

from .codecs import dds, heif, jpeg, png, tiff
from .codecs.common import SizeCheck, alike, check_zero_tail, pillow_pixels, pillow_unguarded
from .levels import to_16_bits
from .metadata import ORIENTATION, camera_profile, copied, describe, exif_in, exif_of, upright_size
from .picture import MAX_PIXELS, Picture

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "JPEG2000", "AVIF", "TGA")  # TGA has no signature


@pillow_unguarded()
def read_picture(
    source: str | Path | bytes, *, name: str = "", first_only: bool = False, check: SizeCheck | None = None
) -> Picture:
    """Every frame of a file, upright and at its own depth. The content decides the format, never the name.

    With `first_only`, the frame that a viewer shows. `name` is for the messages about bytes.
    """
    name = name or ("picture" if isinstance(source, bytes) else str(source))

    def check_size(format: str, width: int, height: int, frames: int) -> None:
        if width * height * frames > MAX_PIXELS:
            raise UserError(f"has more than the limit of {MAX_PIXELS:,} pixels.")
        if check:
            check(format, width, height, frames)

    data = source if isinstance(source, bytes) else read_bytes(source)
    try:
        return _decode(data, first_only, check_size)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name}: not a picture in a known format, or its header is damaged.") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name}: has more than the limit of {MAX_PIXELS:,} pixels.") from error
    except MemoryError as error:
        raise UserError(f"{name}: its pixels do not fit in the free memory.") from error
    except Exception as error:  # decoders raise all kinds of errors on damaged data
        raise UserError(f"{name}: damaged or truncated ({str(error).strip() or type(error).__name__}).") from error


@pillow_unguarded()
def from_pil(image: Image.Image) -> Picture:
    """The current frame of a Pillow image."""
    picture = Picture([pillow_pixels(image)])
    exif = copied(exif_of(image))  # the caller's image keeps its own orientation
    return describe(picture, image.info, exif, recoloured=image.mode in ("CMYK", "LAB"))


def _decode(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    if not data:
        raise UserError("the file is empty.")
    if data.startswith(tiff.STARTS):
        picture = tiff.read(data, first_only, check)
    elif data.startswith(dds.START):
        picture = dds.read(data, check)
    elif heif.is_heic(data):
        picture = heif.read(data, first_only, check)
    else:
        picture = _read_with_pillow(data, first_only, check)
    if not all(frame.size for frame in picture.frames):
        raise UserError("has no pixels.")
    if first_only and picture.bands and picture.frames[0].shape[2] < 3:
        count = picture.frames[0].shape[2] + picture.bands[0].shape[2]
        raise UserError(f"has {count} bands, and does not say which are its colours. Save it as RGB or grey.")
    if all(frame.dtype.kind == "f" and not np.isfinite(frame).any() for frame in picture.frames):
        raise UserError("all its pixels are NaN or infinite.")
    return picture


def _read_with_pillow(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    if data[8:16] == b"WEBPVP8X" and data[20] & 2:
        # An animation's canvas is transparent where no frame covers it, even if the header announces no alpha.
        data = data[:20] + bytes([data[20] | 16]) + data[21:]
    if data.startswith(b"\xff\xd8"):
        data = data.rstrip(b"\0")  # what an interrupted download leaves, and a JPEG decoder would take for pixels
    file = io.BytesIO(data)
    image = Image.open(file, formats=_PILLOW_FORMATS)
    header_end = file.tell()
    # The further frames of a phone's JPEG are its depth and gain maps.
    format = "JPEG" if image.format == "MPO" else str(image.format)
    count = 1 if first_only or format == "JPEG" else getattr(image, "n_frames", 1)
    chunks = png.chunks(data) if format == "PNG" else []
    text = png.read_text(chunks)
    exif = exif_in(text) if format == "PNG" else exif_of(image)
    check(format, *upright_size(*image.size, exif.get(ORIENTATION)), count)
    if format in ("WEBP", "AVIF"):
        coded = heif.box(data, b"mdat") if format == "AVIF" else data[: 8 + int.from_bytes(data[4:8], "little")]
        check_zero_tail(coded, image.width * image.height, image.info.get("exif"))

    picture = Picture([], format, lossy=format in ("JPEG", "AVIF") or (format == "WEBP" and _is_lossy_webp(data)))
    picture.has_more = first_only and format != "JPEG" and getattr(image, "is_animated", False)
    if format == "JPEG":  # APP13 holds IPTC captions and credits
        picture.blocks = [(b"\xff\xed", body) for n, body in getattr(image, "applist", ()) if n == "APP13"]
        pixels = jpeg.decode(data, image.mode, header_end)
    else:
        picture.blocks = png.kept_chunks(chunks)
        pixels = _deep_pixels(image, data) if count == 1 else None
    if pixels is None:
        _add_frames(picture, image, count)
    else:
        picture.frames = [pixels]
    if format == "TGA" and image.mode == "RGBA" and data[17] & 15 == 0 and not picture.frames[0][..., 3].any():
        picture.frames = [picture.frames[0][..., :3]]  # the fourth byte is only padding
    describe(picture, image.info | text, exif, recoloured=image.mode == "CMYK")

    if format == "PNG":
        picture.icc_is_implied = not picture.icc
        picture.icc = png.profile(chunks, picture.icc, grey=picture.frames[0].shape[2] < 3)
    elif format == "AVIF":
        picture.nclx = heif.avif_nclx(data)
        heif.add_implied_profile(picture)
    elif format == "JPEG" and image.mode == "RGB":
        picture.icc = picture.icc or camera_profile(exif)
    elif format in ("JPEG2000", "BMP"):
        picture.icc = _unreported_profile(data, format)
    return picture


def _unreported_profile(data: bytes, format: str) -> bytes | None:
    """Pillow passes over those of JPEG 2000 and BMP."""
    if format == "JPEG2000":
        colour = heif.box(heif.box(data, b"jp2h"), b"colr")
        return colour[3:] if colour[:1] in (b"\2", b"\3") else None
    if data[14] != 124 or data[70:74] != b"DEBM":  # a header of version 5, with "MBED" for its colour space
        return None
    start, size = struct.unpack_from("<II", data, 126)
    return data[14 + start :][:size] or None


def _add_frames(picture: Picture, image: ImageFile.ImageFile, count: int) -> None:
    if "loop" in image.info or picture.format == "GIF":
        loop = image.info.get("loop")  # a GIF counts repeats, the others count plays
        picture.plays = 1 if loop is None else loop + (picture.format == "GIF" and loop > 0)
    has_cover = count > 1 and image.info.get("default_image", False)  # what a PNG shows where it cannot play
    for index in range(1 if has_cover else 0, count):
        image.seek(index)
        picture.frames.append(pillow_pixels(image))
        if count > 1:
            picture.durations.append(image.info.get("duration", 100))
    if count > 1 or picture.format == "WEBP":
        picture.frames = alike(picture.frames)


def _is_lossy_webp(data: bytes) -> bool:
    first_frame = re.search(rb"VP8[ L]", data)
    return first_frame is not None and first_frame[0] == b"VP8 "


def _deep_pixels(image: ImageFile.ImageFile, data: bytes) -> np.ndarray | None:
    """The pixels of a file with more than 8 bits, if Pillow would cut them to that."""
    if image.format == "PNG" and data[24] == 16:
        return png.decode_16_bits(data, image.info.get("transparency"))
    if image.format == "AVIF" and getattr(image, "n_frames", 1) == 1 and (bits := heif.avif_bits(data)) > 8:
        return to_16_bits(np.atleast_3d(imagecodecs.avif_decode(data)), 2**bits - 1)
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
        samples = imagecodecs.jpeg2k_decode(data)
        if samples.dtype == np.uint16:
            bits = (data[data.index(b"\xff\x4f\xff\x51") + 42] & 127) + 1  # in the header of the code stream
            return to_16_bits(samples, 2**bits - 1)
    if image.format == "PPM" and image.mode == "RGB":
        arguments = image.tile[0].args
        white = arguments[-1] if isinstance(arguments, tuple) else 255
        if white > 255 and (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is not None:
            return to_16_bits(pixels[..., ::-1], white)
    return None
