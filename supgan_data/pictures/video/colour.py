"""What a video's numbers mean as colours. The codes are those of ITU-T H.273, which FFmpeg uses."""

import struct
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from av import VideoFrame
from av.video.reformatter import ChromaLocation, ColorRange, ColorTrc, Interpolation, VideoReformatter

from supgan_data.errors import UserError

BT709, UNSPECIFIED, BT601, BT2020 = 1, 2, 6, 9
_MATRICES = {BT709: "ITU709", 4: "FCC", 5: "ITU601", BT601: "ITU601", 7: "SMPTE240M", BT2020: "BT2020"}
_UNTAGGED = (0, UNSPECIFIED, 3)  # 3 is reserved, as is 0 except as the matrix of RGB
# Without these flags, the way to RGB darkens every frame by more than a level.
_EXACT = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)
_RGB_FORMATS = {(1, 3): "rgb24", (1, 4): "rgba", (2, 3): "rgb48le", (2, 4): "rgba64le"}


def _is_hd(width: int, height: int) -> bool:
    """Players take untagged video for BT.709 if so, and for BT.601 if not."""
    return width >= 1280 or height > 576


def _matrix(frame: VideoFrame) -> int:
    if frame.colorspace in _UNTAGGED:
        return BT709 if _is_hd(frame.width, frame.height) else BT601
    if frame.colorspace not in _MATRICES:
        raise UserError(f"its colour matrix, number {frame.colorspace} of H.273, cannot be converted.")
    return frame.colorspace


@dataclass(frozen=True)
class Mastering:
    """The display that HDR video was graded on: (x, y) of its primaries and white, and its range in cd/m²."""

    red: tuple[Fraction, Fraction]
    green: tuple[Fraction, Fraction]
    blue: tuple[Fraction, Fraction]
    white: tuple[Fraction, Fraction]
    darkest: Fraction
    brightest: Fraction


@dataclass(frozen=True)
class Colour:
    matrix: int = BT709
    primaries: int = BT709
    transfer: int = BT709
    mastering: Mastering | None = None
    light_levels: tuple[int, int] | None = None
    """Of the brightest pixel and of the brightest frame's mean, in cd/m²."""

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)

    def for_size(self, width: int, height: int) -> "Colour":
        """With the matrix that even a player which ignores tags takes for an HD result."""
        return replace(self, matrix=BT709) if self.matrix != BT2020 and _is_hd(width, height) else self


def colour_of(frame: VideoFrame) -> Colour:
    """The frame's tags, completed as players complete them."""
    matrix = _matrix(frame)
    primaries, transfer = frame.color_primaries, frame.color_trc
    if primaries in _UNTAGGED:
        primaries = BT2020 if matrix == BT2020 else BT709
    if transfer in _UNTAGGED:
        transfer = BT709
    mastering = light_levels = None
    if data := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        *numbers, has_primaries, has_luminance = struct.unpack_from("22i", bytes(data))
        if has_primaries and has_luminance:
            values = [Fraction(*numbers[index : index + 2]) for index in range(0, 20, 2)]
            red, green, blue, white = zip(values[0:8:2], values[1:8:2], strict=True)
            mastering = Mastering(red, green, blue, white, darkest=values[8], brightest=values[9])
    if data := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        light_levels = struct.unpack_from("2I", bytes(data))
    return Colour(matrix, primaries, transfer, mastering, light_levels)


class Converter:
    """Between frames and RGB arrays. The transfer curve and the primaries are left as they are."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def to_rgb(self, frame: VideoFrame, *, deep: bool = False, alpha: bool = False) -> np.ndarray:
        """(H, W, 3 or 4), uint16 if `deep` and else uint8."""
        format = _RGB_FORMATS[2 if deep else 1, 4 if alpha else 3]
        matrix = _MATRICES[_matrix(frame)]
        return self._reformatter.reformat(
            frame, format=format, src_colorspace=matrix, interpolation=_EXACT
        ).to_ndarray()

    def to_frame(self, pixels: np.ndarray, pixel_format: str, colour: Colour) -> VideoFrame:
        """In limited range, with chroma sited on the left, which is what players take when they read no tags."""
        rgb = VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), _RGB_FORMATS[pixels.itemsize, pixels.shape[2]])
        rgb.chroma_location = ChromaLocation.LEFT
        frame = self._reformatter.reformat(
            rgb,
            format=pixel_format,
            dst_colorspace=_MATRICES[colour.matrix],
            dst_color_range=ColorRange.MPEG,
            interpolation=_EXACT,
        )
        frame.colorspace, frame.color_primaries, frame.color_trc = colour.matrix, colour.primaries, colour.transfer
        return frame
