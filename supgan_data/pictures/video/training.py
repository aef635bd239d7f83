"""Training data from videos: their distinct, sharp frames, and the damage that video codecs do."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from supgan_data.errors import UserError
from supgan_data.pictures.resize import resize

from .colour import Colour, Converter
from .frames import Frame, read_frames
from .scanning import scan
from .source import read_header
from .timeline import Damage, Span

_MEASURED_SIDE = 512  # reduced to this, noise and grain no longer pass for detail
_THUMBNAIL = 32, 32
_LEAST_CONTRAST = 8.0  # standard deviation, in levels of 255: below it lie fades and blank screens
_LEAST_CHANGE = 0.3  # root mean square, between thumbnails of contrast 1
_LEAST_SHARPNESS = 0.5  # of the video's median
_REMEMBERED = 2000

# The option that sets the amount of damage, from barely visible to that of a poor stream.
_DAMAGE = {
    "libx264": ("crf", 20, 36),
    "libx265": ("crf", 22, 38),
    "libvpx-vp9": ("crf", 28, 55),
    "mpeg4": ("q", 3, 16),
    "mpeg2video": ("q", 3, 16),
}
_OPTIONS = {
    "libx264": {"x264-params": "cpu-independent=1"},  # with AVX-512, its result depends on what was in its memory
    "libx265": {"x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"cpu-used": "4"},
}
_LONGEST_CLIP = 8
_FASTEST_PAN = 2.0  # pixels a frame


class Still(NamedTuple):
    time: Fraction
    """In seconds, as a player shows them."""
    pixels: np.ndarray
    """(H, W, 3) uint8 RGB, upright, with square pixels."""


class _Measures(NamedTuple):
    time: Fraction
    sharpness: float
    contrast: float
    thumbnail: np.ndarray


def distinct_frames(path: str | Path) -> Iterator[Still]:
    """The sharpest frame of each second, unless it is blank, blurred, damaged or much like one taken before.

    The video is decoded twice, so that no frame has to be held. Raises `UserError`, with the file's name, if it
    cannot be read; for one that is damaged, after its sound frames.
    """
    try:
        video = read_header(Path(path))
        if video.colour.is_hdr:
            raise UserError("is HDR, whose frames look washed out as ordinary pictures.")
        index = scan(video, Span())
        damage = index.damage
        measured = map(_measure, read_frames(video, index, Span(), damage))
        seconds = groupby(measured, lambda measures: int(measures.time - video.origin))
        sharpest = [max(second, key=lambda measures: measures.sharpness) for _, second in seconds]
        spoiled = _spoiled(damage, [time for time, _ in index.key_frames])
        chosen = _distinct([best for best in sharpest if not any(best.time in span for span in spoiled)])
        if chosen:
            for frame in read_frames(video, index, Span(min(chosen), max(chosen) + 1), Damage()):
                if frame.time in chosen:
                    yield Still(frame.time - video.origin, resize(_rgb(frame), height=video.height, width=video.width))
        if damage.stretches:
            raise UserError(f"damaged at {damage.describe(video.origin)}; its frames there are left out.")
        if not chosen:
            raise UserError("has only blank frames.")
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _rgb(frame: Frame) -> np.ndarray:
    colour = frame.pixels[..., :3]
    return np.ascontiguousarray(colour) if colour.dtype == np.uint8 else cv2.convertScaleAbs(colour, alpha=1 / 257)


def _measure(frame: Frame) -> _Measures:
    grey = cv2.cvtColor(_rgb(frame), cv2.COLOR_RGB2GRAY)
    if (factor := max(grey.shape) // _MEASURED_SIDE) > 1:
        grey = cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    contrast = float(grey.std())
    thumbnail = cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    thumbnail = (thumbnail - thumbnail.mean()) / max(contrast, _LEAST_CONTRAST)  # a fade is no new picture
    return _Measures(frame.time, float(cv2.Laplacian(grey, cv2.CV_32F).std()), contrast, thumbnail.ravel())


def _spoiled(damage: Damage, key_times: list[Fraction]) -> list[Span]:
    """Frames are predicted from each other, so damage shows until the next key frame."""
    return [Span(start, next((time for time in key_times if time > end), None)) for start, end in damage.stretches]


def _distinct(candidates: list[_Measures]) -> set[Fraction]:
    """Of frames that look alike, the sharpest is taken."""
    candidates = [frame for frame in candidates if frame.contrast >= _LEAST_CONTRAST]
    if not candidates:
        return set()
    least = _LEAST_SHARPNESS * np.median([frame.sharpness for frame in candidates])
    thumbnails = np.empty((len(candidates), candidates[0].thumbnail.size), np.float32)
    times: list[Fraction] = []
    for frame in sorted(candidates, key=lambda frame: -frame.sharpness):
        recent = thumbnails[max(0, len(times) - _REMEMBERED) : len(times)]
        changes = np.sqrt(np.mean((recent - frame.thumbnail) ** 2, 1))
        if frame.sharpness >= least and (changes >= _LEAST_CHANGE).all():
            thumbnails[len(times)] = frame.thumbnail
            times.append(frame.time)
    return set(times)


def video_damage(pixels: np.ndarray, seed: int) -> np.ndarray:
    """(H, W, 3) uint8 RGB as it comes out of a video codec. `seed` draws the codec, its quality and the clip.

    The picture is the last frame of a short pan that ends on it, so it is mostly predicted from earlier frames, as
    most frames of a video are, and it stays aligned with the original.
    """
    random = np.random.default_rng(seed)
    name = list(_DAMAGE)[random.integers(len(_DAMAGE))]
    option, least, most = _DAMAGE[name]
    amount, length = int(random.integers(least, most + 1)), int(random.integers(1, _LONGEST_CLIP + 1))
    pan = random.uniform(-_FASTEST_PAN, _FASTEST_PAN, 2)

    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(0, max(64 - side, side % 2)) for side in (height, width)] + [(0, 0)], "edge")
    encoder = av.CodecContext.create(name, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = padded.shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, 25), Fraction(25)
    encoder.thread_count = 1  # more would make the result depend on the machine
    if option == "q":
        encoder.qmin = encoder.qmax = amount
    else:
        encoder.bit_rate = 0
        encoder.options = {option: str(amount), **_OPTIONS.get(name, {})}

    converter, colour, encoded = Converter(), Colour(), []
    for number in range(length):
        shift = np.column_stack([np.eye(2), pan * (length - 1 - number)])
        moved = cv2.warpAffine(padded, shift, padded.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        frame = converter.to_frame(moved, "yuv420p", colour)
        frame.pts = number
        encoded += encoder.encode(frame)
    encoded += encoder.encode(None)
    decoder = av.CodecContext.create(encoder.codec.canonical_name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    last = [frame for packet in [*encoded, None] for frame in decoder.decode(packet)][-1]
    last.colorspace = colour.matrix
    return np.ascontiguousarray(Converter().to_rgb(last)[:height, :width])
