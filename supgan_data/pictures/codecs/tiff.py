"""TIFF, with its pages, slices and bands, in any depth."""

import io
import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin

from supgan_data.errors import UserError

from ..levels import shown_range, to_16_bits
from ..metadata import (
    ORIENTATION,
    SIDEWAYS,
    TEXT_TAGS,
    describe,
    exif_in,
    resized_exif,
    upright,
    upright_size,
    verbatim,
)
from ..picture import MAX_PIXELS, Picture, to_depth
from ..profiles import apply_profile
from . import geotiff
from .common import SizeCheck, pillow_pixels, unpremultiplied

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_EXIF_POINTERS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_XMP, _ICC = 700, 34675
_KIND = tifffile.PHOTOMETRIC
_COLOURS: dict[int, int] = {_KIND.MINISBLACK: 1, _KIND.MINISWHITE: 1, _KIND.RGB: 3, _KIND.SEPARATED: 4}
_OWN_TYPES = (np.uint8, np.uint16, np.float32)
_LARGEST_FLOAT = np.finfo(np.float32).max


def read(data: bytes, first_only: bool, check: SizeCheck) -> Picture:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        if file.pages and file.pages.first.is_dng:
            raise UserError("is a camera's raw file. Develop it first.")
        pages = _full_size_pages(file, data, first_only)
        first, has_more = pages[0], first_only and len(pages) > 1
        pages = [first] if first_only else pages
        # ImageJ lists only the first slice of a stack above 4 GB, and tifffile can too.
        series = file.series[0] if not first_only and len(file.series) == 1 else None
        unlisted = series is not None and series.is_truncated
        slices = series.size // first.size if series is not None and unlisted else sum(p.imagedepth for p in pages)
        sizes = [upright_size(p.imagewidth, p.imagelength, p.tags.valueof(ORIENTATION)) for p in pages]
        check("TIFF", max(size[0] for size in sizes), max(size[1] for size in sizes), slices)
        if sum(page.size for page in pages) > 4 * MAX_PIXELS:
            raise UserError(f"has more than the limit of {4 * MAX_PIXELS:,} values over all its bands.")

        picture, image = Picture([], "TIFF", has_more=has_more, map_tags=geotiff.read_tags(first)), None
        first_info = _info(first)
        for page in pages:
            if page is not first:
                info = _info(page)
                # Programs often state these on the first page alone.
                own = {
                    key: info[key] for key in ("icc_profile", "dpi") if info.get(key) not in (None, first_info.get(key))
                }
                if own:
                    picture.own_info[len(picture.frames)] = own
            if _is_plain(page):
                _add_slices(picture, page, series.asarray() if series is not None and unlisted else page.asarray())
            elif page.bitspersample > 8 or page.is_subifd or page.imagedepth > 1:
                kind = getattr(page.photometric, "name", page.photometric)
                raise UserError(f"{page.bitspersample}-bit {kind} TIFF is not supported. Save it as RGB.")
            else:
                image = image or Image.open(io.BytesIO(data), formats=["TIFF"])
                image.seek(page.index)
                picture.frames.append(pillow_pixels(image))  # Pillow turns TIFF pages upright as it loads them
        if series is not None:
            stack = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YXS"}
            if (len(stack) > 1 or "".join(stack) in ("T", "Z", "C")) and math.prod(stack.values()) == len(
                picture.frames
            ):
                picture.stack = stack
        if len({page.dtype for page in pages}) == 1 and first.bitspersample >= 8 and first.dtype not in _OWN_TYPES:
            picture.stored_type = first.dtype
        recoloured = first.photometric in (_KIND.SEPARATED, _KIND.CIELAB)
        return describe(picture, first_info, _exif(first, data), turned=True, recoloured=recoloured)


def _full_size_pages(file: tifffile.TiffFile, data: bytes, first_only: bool) -> list[Any]:
    """Thumbnails, the smaller levels of a pyramid and masks are no content. With `first_only`, two will do."""
    pages: list[Any] = []
    for page in file.pages:
        page = page.aspage()
        family = [member.aspage() for member in (page, *(page.pages or ()))]
        pages += [member for member in family if not (member.is_reduced or member.is_mask)]
        if len(pages) > 1 and first_only:
            break
    if not pages:
        raise ValueError("no page in it")
    # tifffile stops without an error where the link to the next page leads nowhere.
    if not first_only and struct.unpack_from(file.tiff.offsetformat, data, file.pages.next_page_offset or 0)[0]:
        raise ValueError(f"the pages after the first {len(pages)} are missing")
    return pages


def _is_plain(page: Any) -> bool:
    """Whether the samples are the colours. Pillow converts the rest: palettes, fax, YCbCr and Lab."""
    return page.photometric in _COLOURS and page.bitspersample >= 8


def _add_slices(picture: Picture, page: Any, samples: np.ndarray) -> None:
    if samples.dtype.kind == "c":
        raise UserError("holds complex numbers, which are no picture. Save their magnitude.")
    separate, _, height, width, together = page.shaped
    samples = samples.reshape(-1, *page.shaped).transpose(0, 2, 3, 4, 1, 5)
    for pixels in samples.reshape(-1, height, width, separate * together):
        frame, bands = _split(page, upright(_as_own_type(pixels, page.bitspersample), page.tags.valueof(ORIENTATION)))
        if bands.size:
            picture.bands[len(picture.frames)] = bands
        picture.frames.append(frame)


def _as_own_type(pixels: np.ndarray, bits: int) -> np.ndarray:
    if pixels.dtype == np.uint16 and bits < 16:
        return to_16_bits(pixels, 2**bits - 1)
    if pixels.dtype == np.float64:
        pixels = pixels.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT)
    return pixels if pixels.dtype in _OWN_TYPES else pixels.astype(np.float32)


def _split(page: Any, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours with any alpha, and the other bands."""
    colours = _COLOURS[page.photometric]
    marks = list(page.extrasamples)
    if page.photometric == _KIND.MINISBLACK and pixels.shape[2] == 3 and not any(marks):
        colours, marks = 3, []  # RGB, from a program that did not say so
    if page.photometric == _KIND.RGB and pixels.shape[2] == 4 and not marks:
        marks = [tifffile.EXTRASAMPLE.UNASSALPHA]
    alpha = marks[0] if marks and pixels.shape[2] > colours else 0
    frame, bands = np.split(pixels, [colours + bool(alpha)], axis=2)
    if alpha == tifffile.EXTRASAMPLE.ASSOCALPHA:
        frame = unpremultiplied(frame)
    if page.photometric == _KIND.MINISWHITE:
        frame[..., 0] = shown_range(frame)[1] - frame[..., 0]
    if page.photometric == _KIND.SEPARATED:
        inks = np.dstack([to_depth(frame[..., ink : ink + 1], np.uint8) for ink in range(frame.shape[2])])
        image = Image.frombytes("CMYK", inks.shape[1::-1], inks[..., :4].tobytes())
        frame = np.dstack((np.asarray(apply_profile(image, page.tags.valueof(_ICC))), inks[..., 4:]))
    return frame, bands


def _info(page: Any) -> dict[str, Any]:
    info = {"icc_profile": page.tags.valueof(_ICC), "xmp": page.tags.valueof(_XMP)}
    if 282 in page.tags and 283 in page.tags and page.resolutionunit != tifffile.RESUNIT.NONE:
        dpi = page.get_resolution(tifffile.RESUNIT.INCH)
        info["dpi"] = dpi[::-1] if page.tags.valueof(ORIENTATION) in SIDEWAYS else dpi
    return info


def _exif(page: Any, data: bytes) -> Image.Exif:
    exif = Image.Exif()
    texts = {tag: text for tag in TEXT_TAGS if isinstance(text := page.tags.valueof(tag), str)}
    exif.update({tag: text.encode().decode("latin-1") for tag, text in texts.items()})  # as Pillow reads them
    if not page.parent.is_bigtiff and any(pointer in page.tags for pointer in _EXIF_POINTERS):
        stored = exif_in({"exif": data})
        exif.update({pointer: stored.get_ifd(pointer) for pointer in _EXIF_POINTERS if pointer in stored})
    if page.is_shaped or page.is_imagej or page.is_ome:
        exif.pop(ExifTags.Base.ImageDescription, None)  # it states the old size
    return verbatim(exif)


def write(path: Path, picture: Picture) -> None:
    text = {tag: value.encode() for tag in TEXT_TAGS if isinstance(value := picture.exif.get(tag), str)}
    description, software = text.pop(270, None), text.pop(305, False)
    tags: list[Any] = [(tag, "s", 0, value, True) for tag, value in text.items()]
    if picture.xmp:
        tags.append((_XMP, "B", len(picture.xmp), picture.xmp, True))
    tags += geotiff.resized_tags(picture.map_tags, *picture.frames[0].shape[1::-1])
    pages = [_page(picture, index) for index in range(len(picture.frames))]
    big = sum(page.nbytes for page in pages) > 4e9
    exif = exif_in({"exif": resized_exif(picture)})
    groups = {pointer: exif.get_ifd(pointer) for pointer in _EXIF_POINTERS if pointer in exif and not big}
    placeholders = [(pointer + 1, "I", 1, 0, True) for pointer in groups]
    with tifffile.TiffWriter(path, bigtiff=big) as file:
        for index, (frame, page) in enumerate(zip(picture.frames, pages, strict=True)):
            own = picture.own_info.get(index, {})
            icc, dpi = own.get("icc_profile", picture.icc), own.get("dpi", picture.dpi)
            channels = frame.shape[2]
            extras = ["unassalpha"] * (channels % 2 == 0) + ["unspecified"] * (page.shape[2] - channels)
            fits = icc and icc[16:20] == (b"RGB " if channels > 2 else b"GRAY")
            file.write(
                page[..., 0] if page.shape[2] == 1 else page,
                photometric="rgb" if channels > 2 else "minisblack",
                planarconfig="contig" if page.shape[2] > 1 else None,
                extrasamples=extras or None,
                compression="zlib",
                compressionargs={"level": 2},
                predictor=page.dtype in (np.uint8, np.uint16),
                resolution=dpi,
                resolutionunit="inch" if dpi else None,
                iccprofile=icc if fits else None,
                description=(_stack_description(picture.stack, page) or description) if page is pages[0] else None,
                software=software,
                extratags=tags + placeholders if page is pages[0] else tags,
                metadata=None,
            )
    for pointer, group in groups.items():
        _append_exif_group(path, pointer, group)


def _page(picture: Picture, index: int) -> np.ndarray:
    """A frame with its further bands, in the type that its file had."""
    page = picture.frames[index]
    if index in picture.bands:
        bands = picture.bands[index]
        page = np.dstack((to_depth(page, bands.dtype.type), bands))
    if picture.stored_type is None or page.dtype.kind != "f":
        return page
    if picture.stored_type.kind != "f":
        limits = np.iinfo(picture.stored_type)
        page = np.rint(page, dtype=np.float64).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return page.astype(picture.stored_type)


def _stack_description(stack: dict[str, int], page: np.ndarray) -> str | None:
    """What makes the pages time points, slices and channels again: for ImageJ where it can, or else for tifffile."""
    if not stack:
        return None
    axes, shape = "".join(stack) + "YX", [*stack.values(), *page.shape[:2]]
    if page.shape[2] > 1:
        axes, shape = f"{axes}S", [*shape, page.shape[2]]
    if axes in ("TYX", "ZYX", "CYX", "TZYX", "TCYX", "ZCYX", "TZCYX"):
        return tifffile.imagej_description(shape, axes)
    return json.dumps({"shape": shape, "axes": axes})


def _append_exif_group(path: Path, pointer: int, group: dict[int, Any]) -> None:
    """tifffile writes no EXIF or GPS directory. Append one, and make the placeholder tag `pointer + 1` point at it."""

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
