"""From a video's packets to upright, progressive RGB frames, each with its time."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, groupby, islice
from typing import NamedTuple

import av
import numpy as np
from av import VideoFrame, VideoStream
from av.container import InputContainer
from av.filter import Graph

from supgan_data.errors import UserError

from .colour import Converter
from .options import Deinterlace
from .scanning import Index, packets, scan, time_of
from .source import Video, decoder_for, is_interlaced, opened
from .timeline import Damage, Span

_BOTTOM_FIELD_FIRST = (3, 5)  # FFmpeg's field orders BB and BT


class Frame(NamedTuple):
    pixels: np.ndarray
    """(H, W, 3 or 4), uint8 or uint16, upright. Its pixels have the shape that they have in the file."""
    time: Fraction
    duration: Fraction
    is_field: bool
    captioned: VideoFrame | None = None
    """The decoder's own frame, if it carries closed captions."""


class _Decoded(NamedTuple):
    frame: VideoFrame
    time: Fraction
    duration: Fraction
    is_field: bool = False


def read_frames(
    video: Video, index: Index, span: Span, damage: Damage, deinterlace: Deinterlace = "auto"
) -> Generator[Frame, None, None]:
    """Every frame of the span that can be decoded. The times of those that cannot, or only in part, go to `damage`.

    An interlaced frame gives two, one for each of its fields.
    """
    converter = Converter()
    with opened(video.path) as container:
        stream = container.streams[video.stream]
        assert isinstance(stream, VideoStream)

        def kind(decoded: _Decoded) -> tuple[bool, int, int, str]:
            frame = decoded.frame
            fields = is_interlaced(frame, stream) if deinterlace == "auto" else deinterlace == "always"
            return fields, frame.width, frame.height, frame.format.name

        for (fields, *_), run in groupby(_decode(container, stream, video, index, span, damage), kind):
            for frame, time, duration, is_field in _deinterlaced(run, stream) if fields else run:
                if span.ends_by(time):
                    return
                if time in span:
                    pixels = converter.to_rgb(frame, deep=video.depth > 8, alpha=video.alpha)
                    captioned = frame if "A53_CC" in frame.side_data else None
                    yield Frame(_as_shown(pixels, video), time, duration, is_field, captioned)


def first_frame(video: Video, span: Span, deinterlace: Deinterlace = "auto") -> Frame:
    with closing(read_frames(video, scan(video, span), span, Damage(), deinterlace)) as frames:
        for frame in frames:
            return frame
    raise UserError("has no frame that can be decoded in that time.")


def _as_shown(pixels: np.ndarray, video: Video) -> np.ndarray:
    top, bottom, left, right = video.crop
    transpose, mirror, flip = video.turn
    pixels = pixels[top : -bottom or None, left : -right or None]
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    if mirror:
        pixels = pixels[:, ::-1]
    if flip:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _decode(
    container: InputContainer, stream: VideoStream, video: Video, index: Index, span: Span, damage: Damage
) -> Iterator[_Decoded]:
    """From a key frame a second or more before the span. Counting packets finds it exactly, where seeking may not."""
    earlier = [key for key in index.key_frames if span.starts_after(key[0] + 1)]
    skipped = earlier[-1][1] if earlier else 0
    # What comes before the first key frame refers to pictures that were never recorded, which is no damage.
    sound_from = index.key_frames[0][0] if index.key_frames else video.origin
    own_packets = (packet for packet in packets(container, video) if packet.stream_index == video.stream)
    decoder, last = decoder_for(stream), None
    for packet in chain(islice(own_packets, skipped, None), [None]):
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            time = (packet and time_of(packet)) or (last.time if last else video.origin)
            if time >= sound_from and time in span:
                damage.add(time)
            continue
        for frame in frames:
            last = _timed(frame, last, video, decoder.reorder_depth)
            if (frame.is_corrupt or frame.decode_error_flags) and last.time >= sound_from and last.time in span:
                damage.add(last.time)
            yield last


def _timed(frame: VideoFrame, last: _Decoded | None, video: Video, delay: int) -> _Decoded:
    """A frame without a time follows the one before it. Times always rise."""
    if video.demuxer == "avi":
        # It has no times of showing, only places in the file, and a decoder gives each frame `delay` places late.
        time = None if frame.dts is None else frame.dts * video.time_base - delay / video.rate
        duration = 1 / video.rate
    else:
        time = None if frame.best_effort_timestamp is None else frame.best_effort_timestamp * video.time_base
        duration = max(0, frame.duration) * video.time_base or 1 / video.rate
    if time is None:
        time = last.time + last.duration if last else video.origin
    elif last:
        time = max(time, last.time + video.time_base)
    return _Decoded(frame, time, duration)


def _deinterlaced(run: Iterator[_Decoded], stream: VideoStream) -> Iterator[_Decoded]:
    """Frames of one size and pixel format, each as two whole pictures."""
    first = next(run)
    parity = "bff" if not first.frame.interlaced_frame and stream.cctx.field_order in _BOTTOM_FIELD_FIRST else "auto"
    graph = Graph()
    source = graph.add_buffer(first.frame, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("bwdif", mode="send_field", parity=parity), graph.add("buffersink")).configure()
    waiting: deque[tuple[Fraction, Fraction]] = deque()

    def ready() -> Iterator[_Decoded]:
        with suppress(av.BlockingIOError, av.EOFError):
            while waiting:
                frame = graph.vpull()
                time, duration = waiting.popleft()
                # Where a frame lasts less than it says, its fields share the time up to the next.
                if len(waiting) > 1 and len(waiting) % 2:
                    duration = min(duration, (waiting[1][0] - time) / 2)
                    waiting[0] = time + duration, duration
                yield _Decoded(frame, time, duration, is_field=True)

    for number, (frame, time, duration, _) in enumerate(chain([first], run)):
        waiting += [(time, duration / 2), (time + duration / 2, duration / 2)]
        frame.pts, frame.time_base = number, Fraction(1)
        graph.vpush(frame)
        yield from ready()
    graph.vpush(None)
    yield from ready()
