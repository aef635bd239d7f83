"""Sound, subtitles and attachments on their way from the input to the result: copied, or else converted."""

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

import av
from av import AudioStream, Packet
from av.container import InputContainer, OutputContainer
from av.stream import Discard, Stream
from av.subtitles.stream import SubtitleStream

from .formats import Container
from .scanning import time_of
from .source import Video, is_cover
from .timeline import Span, exact

_BITS_A_CHANNEL = 96_000
# With a copied header, AVI would count these in blocks of bytes, and play them out of step. An encoder's is right.
_COUNTED_IN_FRAMES = ("mp2", "mp3", "ac3")
_RUN_UP = Fraction(1, 10)  # the sound before 0:00 that a decoder needs in order to begin


class Copy:
    def __init__(self, source: Stream, output: OutputContainer) -> None:
        self.source = source
        self.target = self._add_stream(output)
        self._last_dts: int | None = None
        # Matroska counts milliseconds, and lets short packets share one. A decoder does not mind that either.
        may_share = output.format.flags & av.format.Flags.ts_nonstrict.value or source.type == "subtitle"
        self._least_step = 0 if may_share or isinstance(self, ConvertedSound) else 1
        self._run_up = _RUN_UP
        if isinstance(source, AudioStream):  # the header tells players to skip this many samples, so they must stay
            self._run_up += Fraction(source.cctx.initial_padding, source.cctx.sample_rate)

    def _add_stream(self, output: OutputContainer) -> Stream:
        source = self.source
        if output.format.name == "avi" and isinstance(source, AudioStream):
            codec = source.cctx.codec.canonical_name
            if codec in _COUNTED_IN_FRAMES:
                stream = output.add_stream(codec, source.cctx.sample_rate)
                assert isinstance(stream, AudioStream)
                stream.cctx.layout, stream.cctx.bit_rate = source.cctx.layout, source.cctx.bit_rate
                return stream
        return output.add_stream_from_template(source, opaque=True)

    def _convert(self, packet: Packet) -> Iterable[Packet]:
        return [packet]

    def _rest(self) -> Iterable[Packet]:
        return []

    def carry(self, packet: Packet, span: Span, shift: Fraction) -> list[Packet]:
        """What the result gets for `packet`, `shift` seconds earlier."""
        if is_cover(self.source):
            return self._addressed([packet])
        time, tick = time_of(packet), exact(packet.time_base)
        if time is None:  # it follows the packet before
            return self._addressed(self._convert(packet)) if self._last_dts is not None and span.end is None else []
        end = time + (packet.duration or 0) * tick
        if self.source.type == "subtitle" and packet.duration:
            time = time if span.start is None else max(time, span.start)
            end = end if span.end is None else min(end, span.end)
            if end <= time:
                return []
            packet.pts = packet.dts = round(time / tick)
            packet.duration = round((end - time) / tick)
        elif time not in span or end < shift - self._run_up:
            return []
        if packet.dts is not None:
            if self._last_dts is not None and packet.dts < self._last_dts + self._least_step:
                if self.source.type != "subtitle":
                    return []  # it overlaps what came before, as where a clock was reset
                packet.pts = packet.dts = self._last_dts
            self._last_dts = packet.dts
            packet.dts -= round(shift / tick)
        if packet.pts is not None:
            packet.pts -= round(shift / tick)
        return self._addressed(self._convert(packet))

    def finish(self) -> list[Packet]:
        return self._addressed(self._rest())

    def _addressed(self, packets: Iterable[Packet]) -> list[Packet]:
        packets = list(packets)
        for packet in packets:
            packet.stream = self.target
        return packets


class ConvertedSound(Copy):
    source: AudioStream
    target: AudioStream

    def __init__(self, source: Stream, output: OutputContainer, encoder: str) -> None:
        self._encoder = av.Codec(encoder, "w")
        super().__init__(source, output)

    def _add_stream(self, output: OutputContainer) -> Stream:
        sound, rates = self.source.cctx, self._encoder.audio_rates
        rate = sound.sample_rate if not rates or sound.sample_rate in rates else 48000
        stream = output.add_stream(self._encoder.name, rate, time_base=Fraction(1, rate))
        assert isinstance(stream, AudioStream)
        stream.cctx.layout = f"{sound.channels}c"
        stream.cctx.bit_rate = _BITS_A_CHANNEL * sound.channels
        if self._encoder.name == "flac" and sound.format and sound.format.bits > 16:
            stream.cctx.format = "s32"
        return stream

    def _convert(self, packet: Packet) -> Iterable[Packet]:
        return [encoded for frame in self.source.decode(packet) for encoded in self.target.encode(frame)]

    def _rest(self) -> Iterable[Packet]:
        return self.target.encode(None)


class ConvertedSubtitles(Copy):
    source: SubtitleStream
    target: SubtitleStream

    def __init__(self, source: Stream, output: OutputContainer, encoder: str) -> None:
        self._encoder = encoder
        super().__init__(source, output)

    def _add_stream(self, output: OutputContainer) -> Stream:
        stream = output.add_stream(self._encoder, time_base=Fraction(1, 1000))
        assert isinstance(stream, SubtitleStream)
        self.source.cctx.open(strict=False)
        stream.cctx.subtitle_header = self.source.cctx.subtitle_header
        return stream

    def _convert(self, packet: Packet) -> Iterable[Packet]:
        lines = self.source.cctx.decode2(packet)
        if lines is None or not any(getattr(line, "dialogue", b"") for line in lines):
            return []
        encoded = self.target.cctx.encode_subtitle(lines)
        encoded.time_base = packet.time_base
        encoded.pts, encoded.dts, encoded.duration = packet.pts, packet.pts, packet.duration
        return [encoded]


@dataclass
class Tracks:
    """The input's other tracks by what becomes of them in one kind of container."""

    copied: list[Stream] = field(default_factory=list)
    converted: dict[Stream, str] = field(default_factory=dict)
    """With the encoder of each."""
    attached: list[Stream] = field(default_factory=list)
    left_out: list[Stream] = field(default_factory=list)
    """Cameras' data, and tracks in codecs that FFmpeg does not know."""
    refused: list[str] = field(default_factory=list)


def describe(stream: Stream) -> str:
    if is_cover(stream):
        return "cover picture"
    if stream.type == "attachment":
        return f"attachment {stream.metadata.get('filename', '')}"
    codec = f" ({stream.codec_context.codec.canonical_name})" if stream.codec_context else ""
    return f"{stream.type} track {stream.index}{codec}"


def sort_tracks(source: InputContainer, video: Video, container: Container) -> Tracks:
    tracks = Tracks()
    # What a container held, it can hold again; but AVI times sound by counting, which we know for few codecs.
    same_kind = container.timed and container.muxer in video.demuxer.split(",")
    for stream in source.streams:
        if stream.index == video.stream or _is_rebuilt(stream):
            continue
        if container.attachments and (stream.type == "attachment" or is_cover(stream)):
            tracks.attached.append(stream)
        elif stream.type == "data" and stream.name and same_kind and _can_copy(stream, container):
            tracks.copied.append(stream)
        elif stream.type == "attachment" or (is_cover(stream) and container.muxer != "mp4"):
            tracks.refused.append(describe(stream))
        elif stream.codec_context is None or (isinstance(stream, AudioStream) and not stream.cctx.sample_rate):
            tracks.left_out.append(stream)
        elif (same_kind or _is_playable(stream, container)) and _can_copy(stream, container):
            tracks.copied.append(stream)
        elif stream.type == "audio":
            tracks.converted[stream] = container.sound_encoder
        elif stream.codec_context.codec.text_sub and container.subtitle_encoder:
            tracks.converted[stream] = container.subtitle_encoder
        else:
            tracks.refused.append(describe(stream))
    if source.chapters() and not container.chapters:
        tracks.refused.append("chapters")
    return tracks


def _is_rebuilt(stream: Stream) -> bool:
    """QuickTime's tracks of chapter names and timecode, which the muxer makes again from the chapters and tags."""
    return stream.type == "data" and (stream.discard == Discard.all or "timecode" in stream.metadata)


def _is_playable(stream: Stream, container: Container) -> bool:
    assert stream.codec_context is not None
    return container.playable is None or stream.codec_context.codec.canonical_name in container.playable


def _can_copy(stream: Stream, container: Container) -> bool:
    """The muxer's own answer: whether it writes a header for that track."""
    with suppress(ValueError, av.FFmpegError), av.open(io.BytesIO(), "w", container.muxer) as trial:
        trial.add_stream_from_template(stream, opaque=True).disposition = stream.disposition
        trial.start_encoding()
        return True
    return False
