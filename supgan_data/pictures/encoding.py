"""From a `Picture` to a file, keeping all that the format can hold."""

import io
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path

from .decoding import EXIF_POINTERS, TIFF_TEXT_TAGS, exif_bytes, png_chunks
from .formats import FORMATS, check_fits, format_of
from .picture import Picture, over_white, to_depth, to_pil, to_srgb

QUALITY = 95
_JPEG_SEGMENT = 65500


def write_picture(path: str | Path, picture: Picture, format: str | None = None, quality: int | None = None) -> None:
    """Write the file whole or not at all, in `format` or else as its suffix says. `quality` is for lossy formats."""
    format = format or format_of(path)
    height, width = picture.frames[0].shape[:2]
    try:
        check_fits(format, width, height, len(picture.frames))
        if format not in ("TIFF", "HEIF") and len({frame.shape[:2] for frame in picture.frames}) > 1:
            raise UserError(f"{format} cannot hold pages of different sizes. Choose TIFF.")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    picture = _fitted(picture, format)
    with atomic_path(path) as partial:
        try:
            _write(partial, picture, format, quality)
        except (ValueError, RuntimeError, struct.error) as error:  # an encoder refuses some metadata, for example
            raise UserError(f"{path}: cannot write it as {format} ({str(error).strip()}).") from error


def _write(path: Path, picture: Picture, format: str, quality: int | None) -> None:
    if format == "TIFF":
        _write_tiff(path, picture)
    elif format == "HEIF":
        _write_heif(path, picture, quality or QUALITY)
    elif picture.frames[0].dtype == np.uint16:
        path.write_bytes(_encode_16_bit(picture, format))
    else:
        images = [_to_palette(frame) if format == "GIF" else to_pil(frame) for frame in picture.frames]
        options = _metadata(picture, format) | _codec_options(picture, format, quality)
        if len(images) > 1:
            options |= _animation_options(picture, format) | {"append_images": images[1:]}
        images[0].save(path, format, **options)


def _fitted(picture: Picture, format: str) -> Picture:
    """`picture` with only the depth, channels and colour spaces that the format has."""
    limits = FORMATS[format]
    frames, icc = picture.frames, picture.icc
    if icc and (3 if frames[0].shape[2] > 2 else 1) not in limits.profiles:
        frames, icc = [to_srgb(frame, icc) for frame in frames], None
    if limits.bits < 32:
        deep = limits.bits == 16 and frames[0].dtype != np.uint8 and (len(frames) == 1 or format == "HEIF")
        frames = [to_depth(frame, np.uint16 if deep else np.uint8) for frame in frames]
    if not limits.alpha:
        frames = [over_white(frame) for frame in frames]
    return replace(picture, frames=frames, icc=icc, blocks=picture.blocks if format == picture.format else [])


def _resized_exif(picture: Picture) -> bytes | None:
    if not picture.exif:
        return None
    height, width = picture.frames[0].shape[:2]
    exif = Image.Exif()
    exif.load(exif_bytes(picture.exif))
    for tags, names in ((exif, (256, 257)), (exif.get_ifd(ExifTags.IFD.Exif), (40962, 40963))):
        tags.update({name: size for name, size in zip(names, (width, height), strict=True) if name in tags})
    return exif_bytes(exif)


def pil_metadata(picture: Picture) -> dict[str, Any]:
    """The metadata that the picture has, under Pillow's names."""
    options = {
        "icc_profile": picture.icc,
        "exif": _resized_exif(picture),
        "xmp": picture.xmp,
        "dpi": picture.dpi,
        "comment": picture.comment,
    }
    return {key: value for key, value in options.items() if value}


def _metadata(picture: Picture, format: str) -> dict[str, Any]:
    options = pil_metadata(picture)
    if format == "JPEG":
        too_long = [key for key in ("exif", "xmp", "comment") if len(options.get(key, b"")) > _JPEG_SEGMENT]
        options = {key: value for key, value in options.items() if key not in too_long}
        options["extra"] = b"".join(name + struct.pack(">H", len(body) + 2) + body for name, body in picture.blocks)
    elif format == "PNG":
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        for name, body in picture.blocks:
            chunks.add(name, body)
        if picture.xmp:
            chunks.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + picture.xmp)
    return options


def _codec_options(picture: Picture, format: str, quality: int | None) -> dict[str, Any]:
    if format == "PNG":
        return {"compress_level": 2}
    if format == "WEBP" and quality is None and not picture.lossy:
        return {"lossless": True, "quality": 25, "method": 1}
    options: dict[str, Any] = {"quality": quality or QUALITY}
    if format == "JPEG" and not picture.lossy:
        options["subsampling"] = "4:4:4"
    return options | {"speed": 8} if format == "AVIF" else options


def _animation_options(picture: Picture, format: str) -> dict[str, Any]:
    options: dict[str, Any] = {"save_all": True, "duration": picture.durations or 1000, "loop": picture.plays}
    if format == "GIF":
        options["disposal"] = 1 if picture.frames[0].shape[2] % 2 else 2
        options["loop"] = None if picture.plays == 1 else max(picture.plays - 1, 0)
    elif format != "PNG" and picture.durations:
        options["duration"] = [round(duration) for duration in picture.durations]
    if format == "WEBP" and picture.frames[0].shape[2] % 2 == 0:
        options |= {"kmin": 0, "kmax": 1}  # libwebp can lose the transparency around cropped frames
    return options


def _to_palette(pixels: np.ndarray) -> Image.Image:
    """A GIF frame: 255 colours, and one entry for the pixels that are more than half transparent."""
    image = to_pil(pixels).convert("RGB").quantize(255)
    if pixels.shape[2] % 2 == 0:
        image.putpalette([*(image.getpalette() or []), *[0] * 768][:768])
        image.paste(255, mask=Image.fromarray(pixels[..., -1] < 128))
        image.info["transparency"] = 255
    return image


def _encode_16_bit(picture: Picture, format: str) -> bytes:
    frame = picture.frames[0]
    pixels = np.ascontiguousarray(frame[..., 0] if frame.shape[2] == 1 else frame)
    if format == "PPM":
        return cv2.imencode(".pnm", frame[..., ::-1])[1].tobytes()
    import imagecodecs

    if format == "JPEG2000":
        return bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="jp2", reversible=True))
    # Pillow writes the metadata into a stand-in picture, from which it moves to just after the real header.
    stand_in = io.BytesIO()
    Image.new("L", (1, 1)).save(stand_in, "PNG", **_metadata(picture, "PNG"))
    chunks = b"".join(
        struct.pack(">I4s", len(body), name) + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in png_chunks(stand_in.getvalue())
        if name != b"IHDR"
    )
    data = memoryview(imagecodecs.png_encode(pixels, level=2))
    return b"".join((data[:33], chunks, data[33:]))


def _write_tiff(path: Path, picture: Picture) -> None:
    import tifffile

    text = {tag: value.encode() for tag in TIFF_TEXT_TAGS if isinstance(value := picture.exif.get(tag), str)}
    description, software = text.pop(270, None), text.pop(305, False)
    tags: list[Any] = [(tag, "s", 0, value, True) for tag, value in text.items()]
    if picture.xmp:
        tags.append((700, "B", len(picture.xmp), picture.xmp, True))
    big = sum(frame.nbytes for frame in picture.frames) > 4e9
    exif = Image.Exif()
    exif.load(_resized_exif(picture) or b"")
    groups = {pointer: exif.get_ifd(pointer) for pointer in EXIF_POINTERS if pointer in exif and not big}
    tags += [(pointer + 1, "I", 1, 0, True) for pointer in groups]
    with tifffile.TiffWriter(path, bigtiff=big) as file:
        for frame in picture.frames:
            channels = frame.shape[2]
            fits = picture.icc and picture.icc[16:20] == (b"RGB " if channels > 2 else b"GRAY")
            file.write(
                frame[..., 0] if channels == 1 else frame,
                photometric="rgb" if channels > 2 else "minisblack",
                planarconfig="contig" if channels > 1 else None,
                extrasamples=None if channels % 2 else ["unassalpha"],
                compression="zlib",
                compressionargs={"level": 2},
                predictor=frame.dtype.kind == "u",
                resolution=picture.dpi,
                resolutionunit="inch" if picture.dpi else None,
                iccprofile=picture.icc if fits else None,
                description=description,
                software=software,
                extratags=tags,
                metadata=None,
            )
    for pointer, group in groups.items():
        _append_exif_group(path, pointer, group)


def _append_exif_group(path: Path, pointer: int, group: dict[int, Any]) -> None:
    """tifffile writes no EXIF or GPS directory. Append one, and make the placeholder tag `pointer + 1` point at it."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        entry, order = tiff.pages.first.tags[pointer + 1].offset, tiff.byteorder
    directory = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II" if order == "<" else b"MM", group=pointer)
    directory.update({tag: value for tag, value in group.items() if tag != ExifTags.IFD.Interop})
    with open(path, "r+b") as file:
        file.write(bytes(file.seek(0, io.SEEK_END) % 2))
        start = file.tell()
        file.write(directory.tobytes(start))
        file.seek(entry)
        file.write(struct.pack(f"{order}HHII", pointer, 4, 1, start))


def _write_heif(path: Path, picture: Picture, quality: int) -> None:
    try:
        import pillow_heif
    except ImportError as error:
        raise UserError("writing HEIC needs the pillow-heif package: pip install pillow-heif") from error

    file = pillow_heif.HeifFile()
    for frame in picture.frames:
        mode = ("L", "LA", "RGB", "RGBA")[frame.shape[2] - 1] + ";16" * (frame.dtype == np.uint16)
        image = file.add_frombytes(mode, frame.shape[1::-1], frame.tobytes())
        image.info |= _metadata(picture, "HEIF") | ({"nclx_profile": picture.nclx} if picture.nclx else {})
    # Phones store a grid of small tiles too; their decoders refuse one large frame.
    file.save(path, quality=quality, tile_size=1024, enc_params={"preset": "fast"})
