"""A video's packets, without decoding them: their times, key frames and damage."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import filterfalse, pairwise

import av
from av import Packet
from av.container import InputContainer

from .source import Video, opened
from .timeline import Damage, Span, exact

# In seconds. In a broadcast stream, a longer one is a jump of the clock.
_LONGEST_GAP = 10
_LONGEST_OVERLAP = Fraction(1, 10)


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
