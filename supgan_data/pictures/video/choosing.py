"""Choosing how a video's result is stored, and refusing what cannot be, before any work."""

from fractions import Fraction
from pathlib import Path

from supgan_data.errors import UserError

from . import formats
from .encoding import Encoding
from .formats import CODECS, MKV, Container
from .options import VideoOptions
from .scanning import Index
from .source import Video, is_cover, opened, read_header
from .timeline import clock, exact
from .tracks import describe, sort_tracks


def default_container(source: Path, codec: str | None) -> Container:
    """Its own, or MP4 for a kind that is only read, if that takes the picture and copies the rest. Else MKV."""
    container = formats.CONTAINER_SUFFIXES.get(source.suffix.lower(), formats.MP4)
    video = read_header(source)
    with opened(source) as file:
        tracks = sort_tracks(file, video, container)
    fits = codec in container.codecs if codec else formats.codecs_for(container, video.depth, video.alpha)
    return container if fits and not tracks.converted and not tracks.refused else MKV


def frames_per_frame(video: Video, options: VideoOptions) -> int:
    """2 if each field will become a frame."""
    fields = video.interlaced if options.deinterlace == "auto" else options.deinterlace == "always"
    return 2 if fields else 1


def choose_encoding(
    video: Video, container: Container, size: tuple[int, int], quality: int, options: VideoOptions
) -> Encoding:
    if not 1 <= quality <= 100:
        raise UserError(f"the quality must be from 1 to 100, not {quality}.")
    width, height = (max(2, side - side % 2) for side in size)  # two by two pixels share their colour
    codec = options.codec or formats.default_codec(container, video.depth, video.alpha, width * height)
    if codec not in container.codecs:
        raise UserError(f"{container.name} cannot hold {codec}. Choose MKV, or {' or '.join(container.codecs)}.")
    formats.check_fits(codec, width, height)
    if container.timed:
        time_base = video.time_base / 2  # a second field may fall between two ticks, anywhere in the video
    else:
        period = video.time_base if video.demuxer == container.muxer else 1 / video.rate
        time_base = period / frames_per_frame(video, options)
    starts_at_zero = not container.timed or (video.clock_jumps and container.muxer != video.demuxer)
    return Encoding(
        container=container,
        codec=codec,
        quality=quality,
        width=width,
        height=height,
        pixel_format=formats.pixel_format(codec, video.depth, video.alpha),
        colour=video.colour.for_size(width, height),
        time_base=time_base,
        rate=video.rate * frames_per_frame(video, options),
        shift=options.edges(video.origin)[0] or (video.origin if starts_at_zero else Fraction(0)),
    )


def check_tracks(video: Video, encoding: Encoding) -> list[str]:
    """Refuse what the container cannot hold. Returns what the user should know of the rest."""
    container = encoding.container
    with opened(video.path) as file:
        tracks = sort_tracks(file, video, container)
        if tracks.refused:
            advice = "" if container is MKV else " Choose MKV."
            raise UserError(f"{container.name} cannot hold its {', '.join(tracks.refused)}.{advice}")
        notes = [
            f"{describe(stream)} is converted to {encoder.removeprefix('lib')} for {container.name}."
            for stream, encoder in tracks.converted.items()
        ]
        others = [stream for stream in tracks.copied if stream.type == "video" and not is_cover(stream)]
        notes += [f"{describe(stream)} is copied, and not enlarged." for stream in others]
        lost = [*video.not_carried, *map(describe, tracks.left_out)]
    if video.alpha and not CODECS[encoding.codec].alpha_formats:
        lost.append("transparency")
    if video.colour.mastering and not CODECS[encoding.codec].holds_mastering:
        lost.append("HDR mastering data")
    if video.captions and not CODECS[encoding.codec].holds_captions:
        lost.append("closed captions")
    if lost:
        notes.append(f"the result will lack its {', '.join(lost)}.")
    return notes


def check_times(video: Video, index: Index, container: Container) -> None:
    if not index.frames:
        length = f"; it ends at {clock(index.end - video.origin)}" if index.end else ""
        raise UserError(f"has no frame in that time{length}.")
    if container.timed or container.muxer == video.demuxer:
        return
    with opened(video.path) as file:
        starts = [(sound.start_time or 0) * exact(sound.time_base) for sound in file.streams.audio]
    if not index.on_grid or any(start - video.origin > 1 / video.rate for start in starts):
        raise UserError(f"{container.name} cannot hold uneven frame times, or a track that starts late. Choose MKV.")
