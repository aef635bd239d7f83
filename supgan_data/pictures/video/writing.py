"""Putting the result's file together from its picture track and all the rest of the input."""

import heapq
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av import AudioStream, Packet, VideoStream
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Stream

from .encoding import Encoding, PacketStore
from .formats import CODECS
from .scanning import packets, time_of
from .source import Video, is_cover, opened
from .timeline import Damage, Span, exact
from .tracks import ConvertedSound, ConvertedSubtitles, Copy, Tracks, sort_tracks

_OUTDATED_FILE_TAGS = re.compile(r"encoder|software|major_brand|minor_version|compatible_brands", re.IGNORECASE)
_OUTDATED_TRACK_TAGS = re.compile(
    r"encoder|vendor_id|rotate|alpha_mode|stereo_mode|(bps|duration|number_of_\w+|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
# The tags that MP4 and MOV have boxes for, which is where players look.
_QUICKTIME_TAGS = re.compile(
    r"title|artist|album|album_artist|composer|date|comment|genre|copyright|grouping|lyrics|description|synopsis|show|"
    r"episode_id|episode_sort|season_number|network|keywords|media_type|hd_video|track|disc|creation_time|timecode|"
    r"location(-\w+)?",
    re.IGNORECASE,
)
_BADLY_INTERLEAVED_SECONDS = 30  # how far past an excerpt's end its last sound may lie in the file


def check_header(video: Video, encoding: Encoding, span: Span) -> None:
    """Raises now what the encoder or the muxer would raise at the end."""
    with _begun(io.BytesIO(), video, encoding, span):
        pass


def write_video(target: Path, video: Video, span: Span, store: PacketStore) -> None:
    """Sound or subtitles that cannot be carried over count towards the store's damage."""
    with _begun(str(target.absolute()), video, store.encoding, span) as (source, picture, carriers):
        assert isinstance(picture.container, OutputContainer)
        others = _carried(source, video, carriers, span, store.encoding.shift, store.damage)
        for packet in heapq.merge(_addressed(store.packets(), picture), others, key=_decode_time):
            try:
                picture.container.mux(packet)
            except av.FFmpegError as error:  # the muxer parses some kinds of sound, such as a broadcast's AAC
                if packet.stream is picture or isinstance(error, OSError):
                    raise
                store.damage.add((time_of(packet) or Fraction(0)) + store.encoding.shift)


@contextmanager
def _begun(
    target: str | io.BytesIO, video: Video, encoding: Encoding, span: Span
) -> Iterator[tuple[InputContainer, VideoStream, dict[int, Copy]]]:
    """The input, and the result's picture track and other tracks, once the result's header is written."""
    container = encoding.container
    with opened(video.path) as source:
        tags = _without(_OUTDATED_FILE_TAGS, source.metadata)
        options = dict(container.options)
        if container.muxer in ("mp4", "mov"):
            options["movflags"] = "+faststart" if isinstance(target, str) else "-faststart"
            # The muxer writes either tags of any name, or the usual boxes, among which is the cover picture's.
            if _without(_QUICKTIME_TAGS, tags) and not any(map(is_cover, source.streams)):
                options["movflags"] += "+use_metadata_tags"
        with av.open(target, "w", container.muxer, container_options=options) as output:
            output.metadata.update(tags)
            picture = _add_picture(output, source.streams[video.stream], encoding)
            carriers = _add_others(output, sort_tracks(source, video, container), video, span)
            _add_chapters(output, source, span, encoding.shift)
            if span.start is not None:
                for holder in (output, picture):
                    holder.metadata.pop("timecode", None)  # it is that of the input's first frame
            output.start_encoding()
            yield source, picture, carriers


def _without(unwanted: re.Pattern[str], tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not unwanted.fullmatch(key)}


def _label(target: Stream, source: Stream, *, encoded_anew: bool) -> None:
    target.metadata.update(_without(_OUTDATED_TRACK_TAGS, source.metadata) if encoded_anew else source.metadata)
    target.disposition = source.disposition


def _add_picture(output: OutputContainer, source: Stream, encoding: Encoding) -> VideoStream:
    stream = output.add_stream(CODECS[encoding.codec].encoder, encoding.rate, time_base=encoding.time_base)
    assert isinstance(stream, VideoStream)
    if encoding.codec == "hevc" and encoding.container.muxer in ("mp4", "mov"):
        stream.cctx.codec_tag = "hvc1"  # Apple's players refuse the other tag
    encoding.open(stream.cctx)
    _label(stream, source, encoded_anew=True)
    return stream


def _add_others(output: OutputContainer, tracks: Tracks, video: Video, span: Span) -> dict[int, Copy]:
    carriers: dict[int, Copy] = {}
    for stream in sorted([*tracks.copied, *tracks.converted], key=lambda stream: stream.index):
        if encoder := tracks.converted.get(stream):
            kind = ConvertedSound if stream.type == "audio" else ConvertedSubtitles
            carriers[stream.index] = kind(stream, output, encoder)
        else:
            carriers[stream.index] = copy = Copy(stream, output)
            if span.start is not None and isinstance(copy.target, AudioStream):
                copy.target.cctx.initial_padding = 0  # the samples to skip lie before the excerpt
        _label(carriers[stream.index].target, stream, encoded_anew=encoder is not None)
    for stream in tracks.attached:
        if isinstance(stream, AttachmentStream):
            output.add_stream_from_template(stream)
        else:
            _attach_cover(output, stream, video)
    return carriers


def _attach_cover(output: OutputContainer, cover: Stream, video: Video) -> None:
    """FFmpeg reads an attached picture as a video track. Copied as one, it would be a film of one frame."""
    with opened(video.path) as source:
        data = bytes(next(source.demux(cover.index)))
    kind = "jpeg" if cover.name == "mjpeg" else cover.name
    name = cover.metadata.get("filename", f"cover.{'jpg' if kind == 'jpeg' else kind}")
    output.add_attachment(name, cover.metadata.get("mimetype", f"image/{kind}"), data)


def _add_chapters(output: OutputContainer, source: InputContainer, span: Span, shift: Fraction) -> None:
    chapters = []
    for chapter in source.chapters():
        tick = exact(chapter["time_base"])
        start, end = max(chapter["start"] * tick, shift), chapter["end"] * tick
        if span.starts_after(end - tick) or span.ends_by(start):
            continue
        end = end if span.end is None else min(end, span.end)
        chapter["start"], chapter["end"] = round((start - shift) / tick), round((end - shift) / tick)
        chapters.append(chapter)
    output.set_chapters(chapters)


def _addressed(frames: Iterable[Packet], stream: Stream) -> Iterator[Packet]:
    for packet in frames:
        packet.stream = stream
        yield packet


def _carried(
    source: InputContainer, video: Video, carriers: dict[int, Copy], span: Span, shift: Fraction, damage: Damage
) -> Iterator[Packet]:
    if not carriers:
        return
    for packet in packets(source, video):
        time = time_of(packet) or video.origin
        if carrier := carriers.get(packet.stream_index):
            try:
                yield from carrier.carry(packet, span, shift)
            except av.FFmpegError:
                if time > video.origin + 1:  # a recording may begin in the middle of a packet
                    damage.add(time)
        elif span.ends_by(time - _BADLY_INTERLEAVED_SECONDS):
            break
    for carrier in carriers.values():
        yield from carrier.finish()


def _decode_time(packet: Packet) -> float:
    return float((packet.dts or packet.pts or 0) * exact(packet.time_base))
