"""From a `Picture` to a file, keeping all that the format can hold."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
from PIL import Image

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path

from .codecs import dds, heif, jpeg, png, tiff
from .codecs.common import alike, pillow_unguarded
from .formats import FORMATS, check_fits, format_of
from .levels import used_range
from .metadata import pil_metadata
from .picture import Picture, over_white, split_alpha, to_depth, to_pil, to_srgb, without_floats

QUALITY = 95
_OF_PAGES = ("TIFF", "HEIF")  # their frames may differ, unlike an animation's


@pillow_unguarded()
def write_picture(path: str | Path, picture: Picture, format: str | None = None, quality: int | None = None) -> None:
    """Write the file whole or not at all, in `format` or else as its suffix says. `quality` is for lossy formats."""
    format = format or format_of(path)
    height, width = picture.frames[0].shape[:2]
    try:
        check_fits(format, width, height, len(picture.frames))
        if picture.bands and format != "TIFF":
            raise UserError(f"{format} cannot hold bands other than colour and alpha. Choose TIFF.")
        if Path(path).suffix.lower() == ".pgm" and picture.format != "PPM" and picture.frames[0].shape[2] > 2:
            raise UserError("PGM is for grey pictures. Choose PPM.")
        if format not in _OF_PAGES and len({frame.shape[:2] for frame in picture.frames}) > 1:
            raise UserError(f"{format} cannot hold pages of different sizes. Choose TIFF.")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    picture = _fitted(picture, format)
    with atomic_path(path) as partial:
        try:
            _write(partial, picture, format, quality)
        except (ValueError, TypeError, RuntimeError, struct.error) as error:  # as for metadata that an encoder refuses
            raise UserError(f"{path}: cannot write it as {format} ({str(error).strip()}).") from error


def _write(path: Path, picture: Picture, format: str, quality: int | None) -> None:
    if format == "TIFF":
        tiff.write(path, picture)
    elif format == "HEIF":
        heif.write(path, picture, quality or QUALITY)
    elif format == "DDS":
        dds.write(path, picture)
    elif format == "PNG" and len(picture.frames) == 1:
        png.write_still(path, picture)
    elif picture.frames[0].dtype == np.uint16:
        path.write_bytes(_encode_16_bits(picture, format))
    else:
        images = [_to_palette(frame) if format == "GIF" else to_pil(frame) for frame in picture.frames]
        options = _save_options(picture, format, quality)
        if len(images) > 1:
            options |= _animation_options(picture, format) | {"append_images": images[1:]}
        images[0].save(path, format, **options)
        if format == "AVIF" and picture.nclx and picture.icc_is_implied:
            path.write_bytes(heif.with_nclx(path.read_bytes(), picture.nclx))


def _keeps_depth(format: str, frames: int) -> bool:
    return FORMATS[format].bits > 8 and (frames == 1 or format in _OF_PAGES)


def would_be_black(picture: Picture, format: str) -> bool:
    """Whether it has 10 or 12 bits stored in 16, of which `format` would keep little but the empty upper ones."""
    keeps_all = FORMATS[format].bits >= 16 and _keeps_depth(format, len(picture.frames))
    if picture.icc or picture.frames[0].dtype != np.uint16 or keeps_all or format == picture.format:
        return False
    return all(used_range(split_alpha(frame)[0])[1] < 2**12 for frame in picture.frames)


def _fitted(picture: Picture, format: str) -> Picture:
    """`picture` with only the depth, channels and colour spaces that the format has."""
    limits, own_format = FORMATS[format], format == picture.format
    frames, icc = picture.frames, picture.icc
    if limits.bits < 32:
        frames = [without_floats(frame, picture.levels) for frame in frames]
    if own_format and picture.icc_is_implied:
        icc = None
    if icc and (3 if frames[0].shape[2] > 2 else 1) not in limits.profiles:
        frames, icc = [to_srgb(frame, icc) for frame in frames], None
    if limits.bits < 32:
        deep = frames[0].dtype != np.uint8 and _keeps_depth(format, len(frames))
        frames = [to_depth(frame, np.uint16 if deep else np.uint8) for frame in frames]
    if not (limits.alpha or own_format):  # few programs show a BMP's alpha, but one that had it keeps it
        frames = [over_white(frame) for frame in frames]
    if len(frames) > 1 and format not in _OF_PAGES:
        frames = alike(frames)
    picture = replace(picture, frames=frames, icc=icc)
    return picture if own_format else replace(picture, blocks=[], nclx=None)


def _save_options(picture: Picture, format: str, quality: int | None) -> dict[str, Any]:
    if format == "PNG":
        return png.save_options(picture)
    options = jpeg.save_options(picture) if format == "JPEG" else pil_metadata(picture)
    if format == "WEBP" and quality is None and not picture.lossy:
        return options | {"lossless": True, "quality": 25, "method": 1}
    if format == "AVIF":
        options["speed"] = 8
    return options | {"quality": quality or QUALITY}


def _animation_options(picture: Picture, format: str) -> dict[str, Any]:
    options: dict[str, Any] = {"save_all": True, "duration": picture.durations or 1000, "loop": picture.plays}
    if format == "GIF":
        options["disposal"] = 1 if picture.frames[0].shape[2] % 2 else 2
        if picture.durations and picture.format != "GIF":
            options["duration"] = _in_hundredths(picture.durations)
        options["loop"] = None if picture.plays == 1 else max(picture.plays - 1, 0)
    elif format != "PNG" and picture.durations:
        options["duration"] = [round(duration) for duration in picture.durations]
    if format == "WEBP" and picture.frames[0].shape[2] % 2 == 0:
        options |= {"kmin": 0, "kmax": 1}  # libwebp can lose the transparency around cropped frames
    return options


def _in_hundredths(durations: list[float]) -> list[int]:
    """GIF's unit, with the error carried on so that the whole keeps its length. Browsers play 10 ms as 100."""
    rounded: list[int] = []
    owed = 0.0
    for duration in durations:
        rounded.append(max(20, 10 * round((duration + owed) / 10)))
        owed += duration - rounded[-1]
    return rounded


def _to_palette(pixels: np.ndarray) -> Image.Image:
    """A GIF frame: 256 colours, or 255 and an entry for the pixels that are more than half transparent."""
    has_alpha = pixels.shape[2] % 2 == 0
    image = _quantized(to_pil(pixels).convert("RGB"), 255 if has_alpha else 256)
    if has_alpha:
        image.putpalette([*(image.getpalette() or []), *[0] * 768][:768])
        image.paste(255, mask=Image.fromarray(pixels[..., -1] < 128))
        image.info["transparency"] = 255
    return image


def _quantized(image: Image.Image, count: int) -> Image.Image:
    if image.getcolors(count) is None:
        return image.quantize(count)
    # Pillow would move even these few colours.
    colours, indices = np.unique(np.asarray(image.convert("RGBX")).view(np.uint32), return_inverse=True)
    exact = Image.fromarray(indices.reshape(image.height, image.width).astype(np.uint8))
    exact.putpalette(colours.tobytes(), "RGBX")
    return exact


def _encode_16_bits(picture: Picture, format: str) -> bytes:
    frame = picture.frames[0]
    if format == "PPM":
        return cv2.imencode(".pnm", frame[..., ::-1])[1].tobytes()
    pixels = np.ascontiguousarray(frame[..., 0] if frame.shape[2] == 1 else frame)
    return bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="jp2", reversible=True))
