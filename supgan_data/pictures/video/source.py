"""Opening a video file, and what its header says."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
from av import VideoFrame, VideoStream
from av.container import InputContainer
from av.stream import Disposition, Stream

from supgan_data.errors import UserError

from .colour import Colour, colour_of
from .formats import DEMUXERS
from .timeline import exact

_SEARCHED_PACKETS = 1000  # for a first frame: a recording may begin far from a key frame
_NOT_CARRIED = {
    "dovi_conf": "Dolby Vision data",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "spherical": "360° tag",
    "stereo_3d": "3D tag",
}


@dataclass(frozen=True)
class Video:
    path: Path
    demuxer: str
    stream: int
    width: int
    """As a player shows it: upright, with square pixels."""
    height: int
    crop: tuple[int, int, int, int]
    """Top, bottom, left, right."""
    turn: tuple[bool, bool, bool]
    """Whether to transpose a frame, then to mirror it left to right, then top to bottom."""
    depth: int
    alpha: bool
    colour: Colour
    interlaced: bool
    time_base: Fraction
    rate: Fraction
    """Frames a second; their mean, if it varies."""
    origin: Fraction
    """The time that a player shows as 0:00."""
    clock_jumps: bool
    """Whether its times are a broadcast clock's, which starts anywhere and may be reset."""
    captions: bool
    """Whether its frames carry closed captions, as American television's do."""
    not_carried: tuple[str, ...]
    """What its picture track holds that no result can."""


@contextmanager
def opened(path: Path) -> Iterator[InputContainer]:
    try:
        path.open("rb").close()  # FFmpeg gives the system's error numbers for damaged files too
    except OSError as error:
        raise UserError(f"cannot read: {error.strerror}.") from error
    try:
        # An absolute path, because FFmpeg takes what stands before a colon for a protocol.
        container = av.open(str(path.absolute()), "r", container_options={"format_whitelist": DEMUXERS})
    except av.FFmpegError as error:
        raise UserError("not a video in a known format, or its header is damaged or missing.") from error
    with container:
        yield container


def is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def decoder_for(stream: VideoStream) -> av.VideoCodecContext:
    """FFmpeg's own VP8 and VP9 decoders pass over transparency."""
    if {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1":
        name = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(stream.cctx.name)
        if name:
            decoder = av.VideoCodecContext.create(name, "r")
            assert isinstance(decoder, av.VideoCodecContext)
            for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
                setattr(decoder, tag, getattr(stream.cctx, tag))
            return decoder
    return stream.cctx


def is_interlaced(frame: VideoFrame, stream: VideoStream) -> bool:
    """The codecs that capture cards use have no flag for it, and leave it to the container."""
    return frame.interlaced_frame or (stream.cctx.codec.intra_only and stream.cctx.field_order > 1)


def read_header(path: Path) -> Video:
    """Decodes one frame, since containers leave much unsaid. The caller adds the file's name to an error."""
    with opened(path) as container:
        streams = [stream for stream in container.streams.video if not is_cover(stream)]
        if not streams:
            raise UserError("has no video track.")
        stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
        if stream.codec_context is None:
            raise UserError("its video codec is not known.")
        side_data = stream.cctx.coded_side_data
        if side_data.get("dovi_conf", bytes(3))[2] == 5:
            raise UserError("is Dolby Vision of profile 5, whose colours only a Dolby decoder can show.")
        frame = _first_frame(container, stream)
        top, bottom, left, right = struct.unpack("<4I", side_data.get("frame_cropping", bytes(16)))
        width = max(1, round((frame.width - left - right) * (exact(stream.sample_aspect_ratio) or 1)))
        height, turn = frame.height - top - bottom, _turn(side_data.get("display_matrix"))
        present = {*side_data, *(kind.name for kind in frame.side_data)}
        rates = [exact(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate]
        return Video(
            path=path,
            demuxer=container.format.name,
            stream=stream.index,
            width=height if turn[0] else width,
            height=width if turn[0] else height,
            crop=(top, bottom, left, right),
            turn=turn,
            depth=max(8, *(component.bits for component in frame.format.components)),
            alpha=any(component.is_alpha for component in frame.format.components),
            colour=colour_of(frame),
            interlaced=is_interlaced(frame, stream),
            time_base=exact(stream.time_base),
            rate=min(rates, default=Fraction(25)),
            origin=Fraction(container.start_time or 0, av.time_base),
            clock_jumps=bool(container.format.flags & av.format.Flags.ts_discont.value),
            captions="A53_CC" in present,
            not_carried=tuple(name for kind, name in _NOT_CARRIED.items() if kind in present),
        )


def _first_frame(container: InputContainer, stream: VideoStream) -> VideoFrame:
    decoder, packets = decoder_for(stream), container.demux(stream)
    for _ in range(_SEARCHED_PACKETS):
        try:
            if frames := decoder.decode(next(packets, None)):
                return frames[0]
        except av.FFmpegError:
            continue
    raise UserError("has no frame that can be decoded.")


def _turn(matrix: bytes | None) -> tuple[bool, bool, bool]:
    """The display matrix takes the pixel (x, y) to (a·x + c·y, b·x + d·y)."""
    if matrix is None:
        return False, False, False
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
