"""A video file before any decoding: what its header says, its packets, and where they are damaged."""

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import filterfalse, pairwise
from pathlib import Path

import av
from av import Packet, VideoFrame, VideoStream
from av.container import InputContainer
from av.stream import Disposition, Stream

from supgan_data.errors import UserError

from .colour import Colour, colour_of
from .formats import DEMUXERS

# In seconds. In a broadcast stream, a longer one is a jump of the clock.
_LONGEST_GAP, _LONGEST_OVERLAP = 10, Fraction(1, 10)
_SEARCHED_PACKETS = 1000  # for a first frame: a recording may begin far from a key frame
_NOT_CARRIED = {
    "dovi_conf": "Dolby Vision data",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "spherical": "360° tag",
    "stereo_3d": "3D tag",
}


def exact(ratio: av.AVRational | Fraction) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator or 1)


def clock(seconds: Fraction) -> str:
    """Such as 1:02:03.25, or 2:03.25 in the first hour."""
    minutes, hundredths = divmod(max(0, round(seconds * 100)), 6000)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes}"
    return f"{hours}:{hundredths / 100:05.2f}"


@dataclass(frozen=True)
class Span:
    """From `start` up to, but without, `end`, on the file's own clock. None leaves that side open."""

    start: Fraction | None = None
    end: Fraction | None = None

    def starts_after(self, time: Fraction) -> bool:
        return self.start is not None and time < self.start

    def ends_by(self, time: Fraction) -> bool:
        return self.end is not None and time >= self.end

    def __contains__(self, time: Fraction) -> bool:
        return not self.starts_after(time) and not self.ends_by(time)


@dataclass
class Damage:
    """Stretches of time, in order, in which a file is damaged."""

    stretches: list[tuple[Fraction, Fraction]] = field(default_factory=list)

    def add(self, start: Fraction, end: Fraction | None = None) -> None:
        """Faults within a second of each other are one stretch."""
        end, apart = start if end is None else end, []
        for other_start, other_end in self.stretches:
            if other_start - 1 <= end and start <= other_end + 1:
                start, end = min(start, other_start), max(end, other_end)
            else:
                apart.append((other_start, other_end))
        self.stretches = sorted([*apart, (start, end)])

    def within(self, span: Span) -> "Damage":
        return Damage(
            [(start, end) for start, end in self.stretches if not span.starts_after(end) and not span.ends_by(start)]
        )

    def describe(self, origin: Fraction) -> str:
        places = [" to ".join(dict.fromkeys(clock(time - origin) for time in stretch)) for stretch in self.stretches]
        return ", ".join(places[:5]) + (f" and {len(places) - 5} more places" if len(places) > 5 else "")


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


def time_of(packet: Packet) -> Fraction | None:
    ticks = packet.dts if packet.pts is None else packet.pts
    return None if ticks is None else ticks * exact(packet.time_base)


def packets(
    container: InputContainer, video: Video, damage: Damage | None = None, resets: list[Fraction] | None = None
) -> Iterator[Packet]:
    """Those of every track, as far as they can be read, on a clock that does not jump.

    `resets` gets the time of each picture at which the file's own clock did.
    """
    steady, time = _SteadyClock(), video.origin
    try:
        for packet in container.demux():
            if packet.size:
                before = steady.offsets.get(video.stream, 0)
                if video.clock_jumps:
                    steady.correct(packet)
                time = time_of(packet) or time
                if resets is not None and steady.offsets.get(video.stream, 0) != before:
                    resets.append(time)
                yield packet
    except av.FFmpegError:
        if damage is not None:
            damage.add(time)


class _SteadyClock:
    """Joins the pieces of a stream whose clock is reset, as in recordings of television and in joined files."""

    def __init__(self) -> None:
        self.offset = Fraction(0)
        self.offsets: dict[int, Fraction] = {}
        self.ends: dict[int, Fraction] = {}

    def correct(self, packet: Packet) -> None:
        if packet.dts is None or packet.stream is None:
            return
        track, tick = packet.stream_index, exact(packet.time_base)
        time, offset = packet.dts * tick, self.offset
        if packet.stream.type in ("video", "audio"):
            offset = self.offsets.setdefault(track, offset)
            if self._jumps(track, time + offset):
                if self._jumps(track, time + self.offset):  # else another track has found the new offset already
                    self.offset = max(self.ends.values()) - time
                offset = self.offsets[track] = self.offset
            self.ends[track] = time + offset + (packet.duration or 0) * tick
        packet.dts += round(offset / tick)
        if packet.pts is not None:
            packet.pts += round(offset / tick)

    def _jumps(self, track: int, time: Fraction) -> bool:
        """One track may pause for any time, as long as another goes on."""
        return (
            track in self.ends
            and not self.ends[track] - _LONGEST_OVERLAP <= time <= max(self.ends.values()) + _LONGEST_GAP
        )


class _Seams:
    """MPEG-TS counts its packets, and FFmpeg flags where a count jumps: at a loss, but also where files were joined.

    A seam is a key frame that begins a new clock, or that follows the flagged frame closely with no frame missing.
    """

    def __init__(self) -> None:
        self.resets: list[Fraction] = []
        self.times: list[Fraction] = []
        self._recent: deque[tuple[int | None, bool]] = deque(maxlen=3)

    def see(self, packet: Packet, time: Fraction, period: Fraction) -> None:
        """Called with each packet of the picture."""
        self._recent.append((packet.dts, packet.is_corrupt))
        if not packet.is_keyframe:
            return
        clock = [dts * exact(packet.time_base) for dts, _ in self._recent if dts is not None]
        is_whole = all(later - earlier < 1.5 * period for earlier, later in pairwise(clock))
        if time in self.resets or (is_whole and any(flagged for _, flagged in list(self._recent)[:-1])):
            self.times.append(time)

    def explain(self, time: Fraction) -> bool:
        return any(abs(time - seam) < 1 for seam in self.times)


@dataclass
class Index:
    frames: int = 0
    """About how many the span has."""
    key_frames: list[tuple[Fraction, int]] = field(default_factory=list)
    """Each one's time, and its number among the video packets."""
    end: Fraction | None = None
    """Of the file, if the scan came to it."""
    on_grid: bool = True
    """Whether every frame comes a whole number of periods after the origin."""
    damage: Damage = field(default_factory=Damage)


def scan(video: Video, span: Span) -> Index:
    """Read the packets up to the span's end, without decoding them."""
    index, number, time, end = Index(), 0, video.origin, Fraction(0)
    seams, flagged = _Seams(), []
    with opened(video.path) as container, _logged_errors() as log:

        def complained() -> bool:
            """Demuxers skip what they cannot parse, and say so only in FFmpeg's log."""
            names = [name for _, name, _ in log]
            log.clear()
            return video.demuxer in names

        for packet in packets(container, video, index.damage, seams.resets):
            if complained():
                index.damage.add(time)
            own_time = time_of(packet)
            end = max(end, (own_time or 0) + (packet.duration or 0) * exact(packet.time_base))
            if packet.is_corrupt:
                flagged.append(own_time or time)
            if packet.stream_index != video.stream:
                continue
            time = time + 1 / video.rate if own_time is None else own_time
            if packet.is_keyframe and own_time is not None:
                index.key_frames.append((time, number))
            if video.demuxer == "mpegts":
                seams.see(packet, time, 1 / video.rate)
            number += 1
            index.frames += time in span and not packet.is_discard
            periods = (time - video.origin) * video.rate
            index.on_grid &= abs(periods - round(periods)) < 0.25
            if span.ends_by(time - 1):
                break
        else:
            index.end = end
            cut_short = not video.clock_jumps and end + 1 < Fraction(container.duration or 0, av.time_base)
            if complained() or cut_short:
                index.damage.add(time)
    for time in filterfalse(seams.explain, flagged):
        index.damage.add(time)
    return index


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            yield log
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips)
