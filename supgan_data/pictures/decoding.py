"""From a file's bytes to a `Picture`. Pillow reads most; the others read the depths that it would cut to 8 bits."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from supgan_data.errors import UserError

from .picture import MAX_PIXELS, Picture, apply_profile, split_alpha, value_range

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "JPEG2000", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PNG_BLOCKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tEXt", b"zTXt", b"iTXt")
_XMP_ORIENTATION = re.compile(rb'(tiff:Orientation(?:="|=\'|>))\d')
# The tags of a TIFF page that describe the photo, not the layout of its pixels.
TIFF_TEXT_TAGS = (269, 270, 271, 272, 285, 305, 306, 315, 316, 33432)
EXIF_POINTERS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo or a large scan

SizeCheck = Callable[[str, int, int, int], None]
"""Called with (format, width, height, frames) before any pixel is decoded; raises to refuse the file."""


def read_picture(source: str | Path | bytes, *, first_only: bool = False, check: SizeCheck | None = None) -> Picture:
    """Every frame of a file, upright and at its own depth. The content decides the format, never the name."""
    name = "picture" if isinstance(source, bytes) else source

    def check_size(format: str, width: int, height: int, frames: int) -> None:
        if width * height * frames > MAX_PIXELS:
            raise UserError(f"has more than the limit of {MAX_PIXELS:,} pixels.")
        if check:
            check(format, width, height, frames)

    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise UserError(f"{name}: cannot read: {error.strerror}.") from error
    try:
        if not data:
            raise UserError("the file is empty.")
        if data.startswith(_TIFF_STARTS):
            return _read_tiff(data, first_only, check_size)
        if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[12:40]:
            return _read_heif(data, first_only, check_size)
        return _read_common(data, first_only, check_size)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name}: not a picture in a known format, or its header is damaged.") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name}: has more than the limit of {MAX_PIXELS:,} pixels.") from error
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds of errors on damaged data
        raise UserError(f"{name}: damaged or truncated ({str(error).strip() or type(error).__name__}).") from error


def from_pil(image: Image.Image) -> Picture:
    """The current frame of a Pillow image."""
    picture = Picture([_pixels(image)])
    exif = Image.Exif()
    exif.load(exif_bytes(_exif(image)))  # a copy, since the caller's image keeps its own orientation
    return _describe(picture, image.info, exif, recoloured=image.mode in ("CMYK", "LAB"))


def _read_common(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    if data[8:16] == b"WEBPVP8X" and data[20] & 2:
        # An animation's canvas is transparent where no frame covers it, even if the header announces no alpha.
        data = data[:20] + bytes([data[20] | 16]) + data[21:]
    image = Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    # The further frames of a phone's JPEG are its depth and gain maps.
    format = "JPEG" if image.format == "MPO" else str(image.format)
    count = 1 if first_only or format == "JPEG" else getattr(image, "n_frames", 1)
    check(format, *image.size, count)
    picture = Picture([], format, lossy=format in ("JPEG", "AVIF") or (format == "WEBP" and _is_lossy_webp(data)))
    if format == "PNG":
        picture.blocks = [(n, body) for n, body in png_chunks(data) if n in _PNG_BLOCKS and body[:7] != b"XML:com"]
    elif format == "JPEG":  # APP13 holds IPTC captions and credits
        picture.blocks = [(b"\xff\xed", body) for n, body in getattr(image, "applist", ()) if n == "APP13"]
    if "loop" in image.info or format == "GIF":
        loop = image.info.get("loop")  # a GIF counts repeats, the others count plays
        picture.plays = 1 if loop is None else loop + (format == "GIF" and loop > 0)

    if count == 1 and (pixels := _pixels_without_pillow(image, data)) is not None:
        picture.frames.append(pixels)
        if format == "PNG":  # Pillow would decode the file again to look for EXIF after the pixels
            image.info["exif"] = dict(png_chunks(data)).get(b"eXIf", b"")
    else:
        for index in range(int(count > 1 and image.info.get("default_image", False)), count):
            image.seek(index)
            picture.frames.append(_pixels(image))
            if count > 1:
                picture.durations.append(image.info.get("duration", 100))
        if count > 1 or format == "WEBP":
            picture.frames = _alike(picture.frames)
    return _describe(picture, image.info, _exif(image), recoloured=image.mode == "CMYK")


def _is_lossy_webp(data: bytes) -> bool:
    first_frame = re.search(rb"VP8[ L]", data)
    return first_frame is not None and first_frame[0] == b"VP8 "


def png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The (name, content) of a PNG file's chunks, other than its pixels."""
    start = 8
    while start + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"IEND":
            return
        if name not in (b"IDAT", b"fdAT"):
            yield name, data[start + 8 : start + 8 + length]
        start += length + 12


def _pixels_without_pillow(image: ImageFile.ImageFile, data: bytes) -> np.ndarray | None:
    """The pixels of the files that another library reads faster (plain RGB) or deeper (16 bits) than Pillow."""
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
        import imagecodecs

        if (samples := imagecodecs.jpeg2k_decode(data)).dtype == np.uint16:
            bits = (data[data.index(b"\xff\x4f\xff\x51") + 42] & 127) + 1  # in the header of the code stream
            return _full_range(samples, 2**bits - 1)
    arguments = image.tile[0].args if image.format == "PPM" else None
    peak = arguments[-1] if isinstance(arguments, tuple) else 255
    deep = (image.format == "PNG" and data[24] == 16) or (image.format == "PPM" and image.mode == "RGB" and peak > 255)
    if not deep and not (image.format in ("JPEG", "MPO", "BMP") and image.mode == "RGB"):
        return None
    flags = cv2.IMREAD_UNCHANGED if deep else cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None or not deep:
        return pixels  # for None, Pillow names the cause
    if pixels.ndim == 2:
        return _with_colour_key(pixels[..., None], image.info.get("transparency"))
    if image.format == "PNG" and data[25] == 4:
        return pixels[..., 2:]  # OpenCV spreads the grey of grey-and-alpha over three channels
    if peak > 255:
        pixels = _full_range(pixels, peak)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=pixels)


def _full_range(pixels: np.ndarray, white: int) -> np.ndarray:
    return np.rint(pixels * np.float32(65535 / white)).astype(np.uint16)


def _with_colour_key(grey: np.ndarray, key: int | None) -> np.ndarray:
    return grey if key is None else np.dstack((grey, np.where(grey == key, 0, 65535).astype(np.uint16)))


def _pixels(image: Image.Image) -> np.ndarray:
    image.load()
    if image.mode == "F":
        return _finite(np.array(image)[..., None])
    if image.mode.startswith("I"):
        values = np.array(image)[..., None]
        return values.astype(np.uint16 if values.min() >= 0 and values.max() < 65536 else np.float32)
    if image.mode == "CMYK":
        return np.array(apply_profile(image, image.info.get("icc_profile")))
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))


def _finite(pixels: np.ndarray) -> np.ndarray:
    if not np.isfinite(pixels).all():
        raise UserError("some pixels are NaN or infinite. Fill them in first.")
    return pixels


def _alike(frames: list[np.ndarray]) -> list[np.ndarray]:
    """An animation's frames with one set of channels, and with alpha only if some pixel needs it."""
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


def _read_heif(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    try:
        import pillow_heif
    except ImportError as error:
        raise UserError("reading HEIC needs the pillow-heif package: pip install pillow-heif") from error

    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    others = [] if first_only else [image for image in file if not image.info["primary"]]
    images = [file[file.primary_index], *others]
    check("HEIF", file.size[0], file.size[1], len(images))
    frames = [np.atleast_3d(np.array(image)) for image in images]
    if file.premultiplied_alpha:
        frames = [_unpremultiplied(frame) for frame in frames]
    picture = Picture(frames, "HEIF", lossy=True, nclx=file.info.get("nclx_profile"))
    holder = Image.new("L", (1, 1))
    holder.info["exif"] = file.info.get("exif") or b""
    return _describe(picture, file.info, _exif(holder), upright=True)


def _read_tiff(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        pages = [p for p in file.pages if isinstance(p, tifffile.TiffPage) and not (p.is_reduced or p.is_mask)]
        pages = pages[: 1 if first_only else None]
        if not pages:
            raise ValueError("no page in it")
        check("TIFF", max(p.imagewidth for p in pages), max(p.imagelength for p in pages), len(pages))
        frames, image = [], None
        for page in pages:
            if page.bitspersample > 8:
                frames.append(_upright(_deep_tiff_pixels(page), page.tags.valueof(ExifTags.Base.Orientation, 1)))
            else:
                image = image or Image.open(io.BytesIO(data), formats=["TIFF"])
                image.seek(page.index)
                frames.append(_pixels(image))  # Pillow turns TIFF pages upright as it loads them
        tags = pages[0].tags
        info = {"icc_profile": tags.valueof(34675), "xmp": tags.valueof(700)}
        if 282 in tags and 283 in tags and pages[0].resolutionunit != tifffile.RESUNIT.NONE:
            dpi = pages[0].get_resolution(tifffile.RESUNIT.INCH)
            info["dpi"] = dpi[::-1] if tags.valueof(ExifTags.Base.Orientation, 1) > 4 else dpi
        exif = Image.Exif()
        exif.update({tag: tags.valueof(tag) for tag in TIFF_TEXT_TAGS if isinstance(tags.valueof(tag), str)})
        if not file.is_bigtiff and any(pointer in tags for pointer in EXIF_POINTERS):
            stored = Image.Exif()
            stored.load(data)
            exif.update({pointer: stored.get_ifd(pointer) for pointer in EXIF_POINTERS if pointer in stored})
        if pages[0].is_shaped or pages[0].is_imagej or pages[0].is_ome:
            exif.pop(ExifTags.Base.ImageDescription, None)  # it states the old size
        recoloured = pages[0].photometric in (tifffile.PHOTOMETRIC.SEPARATED, tifffile.PHOTOMETRIC.CIELAB)
    return _describe(Picture(frames, "TIFF"), info, exif, upright=True, recoloured=recoloured)


def _deep_tiff_pixels(page: Any) -> np.ndarray:
    kind = page.photometric.name
    if kind not in ("MINISBLACK", "MINISWHITE", "RGB", "SEPARATED"):
        raise UserError(f"{page.bitspersample}-bit {kind} TIFF is not supported. Save it as RGB.")
    pixels = np.atleast_3d(page.asarray())
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.dtype != np.uint16:
        pixels = _finite(pixels.astype(np.float32))
    elif page.bitspersample < 16:
        pixels = _full_range(pixels, 2**page.bitspersample - 1)
    if kind == "SEPARATED":
        inks = Image.frombytes("CMYK", pixels.shape[1::-1], (pixels[..., :4] >> 8).astype(np.uint8).tobytes())
        return np.array(apply_profile(inks, page.tags.valueof(34675)))
    colours = 3 if kind == "RGB" or pixels.shape[2] == 3 else 1
    extra = page.extrasamples[0] if page.extrasamples and pixels.shape[2] > colours else 0
    pixels = pixels[..., : colours + bool(extra)]  # a channel that is not marked as alpha is not shown
    if kind == "MINISWHITE":
        pixels[..., 0] = value_range(pixels)[1] - pixels[..., 0]
    return _unpremultiplied(pixels) if extra == 1 else pixels


def _unpremultiplied(pixels: np.ndarray) -> np.ndarray:
    opaque = value_range(pixels[..., -1:])[1]
    colour = pixels[..., :-1] / np.maximum(pixels[..., -1:] / np.float32(opaque), 1e-6)
    pixels[..., :-1] = colour if pixels.dtype.kind == "f" else np.rint(colour).clip(0, opaque)
    return pixels


def _exif(image: Image.Image) -> Image.Exif:
    """Damaged EXIF is no reason to refuse a picture that viewers show."""
    try:
        return Image.Image.getexif(image)
    except (SyntaxError, ValueError, OSError, struct.error):
        return Image.Exif()


def exif_bytes(exif: Image.Exif) -> bytes:
    try:
        return exif.tobytes()
    except (TypeError, ValueError, KeyError, AttributeError, struct.error):  # a camera's tag of the wrong type
        plain = Image.Exif()
        plain.update({tag: exif[tag] for tag in TIFF_TEXT_TAGS if isinstance(exif.get(tag), str)})
        if exif.get(ExifTags.Base.Orientation) in range(1, 9):
            plain[ExifTags.Base.Orientation] = int(exif[ExifTags.Base.Orientation])
        return plain.tobytes()


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _describe(
    picture: Picture, info: dict[Any, Any], exif: Image.Exif, *, upright: bool = False, recoloured: bool = False
) -> Picture:
    """Add the metadata, and turn the frames as it says unless the decoder has left them `upright`."""
    orientation = 1 if upright else exif.get(ExifTags.Base.Orientation)
    picture.frames = [_upright(frame, orientation) for frame in picture.frames]
    if ExifTags.Base.Orientation in exif:
        exif[ExifTags.Base.Orientation] = 1
    picture.exif = exif
    picture.icc = None if recoloured else info.get("icc_profile") or None
    xmp, comment = (value.encode() if isinstance(value, str) else value for value in map(info.get, ("xmp", "comment")))
    picture.xmp = _XMP_ORIENTATION.sub(rb"\g<1>1", xmp) if xmp else None
    picture.comment = comment
    across, down = map(float, info.get("dpi", (0, 0)))
    if 0 < across < 65536 and 0 < down < 65536:
        picture.dpi = (down, across) if orientation in (5, 6, 7, 8) else (across, down)
    return picture
