"""The video containers and codecs: their suffixes, and what each can hold."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from supgan_data.errors import UserError

_LEVEL_6_PIXELS = 8192 * 4352  # the highest level of H.264, HEVC, VP9 and AV1 alike; decoders go no further
_COMMON_H264_PIXELS = 4096 * 2304  # level 5.2, where the H.264 decoders of phones end


@dataclass(frozen=True)
class Codec:
    encoder: str
    pixel_formats: dict[int, str]
    """By bits a sample."""
    alpha_formats: dict[int, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    crf: tuple[int, int] | None = None
    """The rate factors that qualities 1 and 100 stand for."""
    reorder: int = 0
    """How many frames may be decoded before one that is shown earlier."""
    max_side: int = 16384
    max_pixels: int = _LEVEL_6_PIXELS
    holds_mastering: bool = False
    """Whether its own stream can say what display HDR was graded on."""
    holds_captions: bool = False


_DEEP = {8: "yuv420p", 10: "yuv420p10le"}
_X26X = {"preset": "veryfast", "a53cc": "1"}  # at these qualities, slower presets give no better picture
CODECS = {
    "h264": Codec("libx264", _DEEP, options=_X26X, crf=(51, 13), reorder=2, holds_mastering=True, holds_captions=True),
    "hevc": Codec(
        "libx265",
        _DEEP | {12: "yuv420p12le"},
        options=_X26X,
        crf=(51, 13),
        reorder=2,
        holds_mastering=True,
    ),
    "vp9": Codec("libvpx-vp9", {8: "yuv420p"}, options={"cpu-used": "4", "row-mt": "1"}, crf=(63, 14)),
    "av1": Codec("libsvtav1", _DEEP, options={"preset": "9"}, crf=(63, 14), max_side=8704, holds_mastering=True),
    "prores": Codec("prores_ks", {10: "yuv422p10le"}, {10: "yuva444p10le"}, {"vendor": "apl0"}, max_side=8192),
    "ffv1": Codec(
        "ffv1",
        {8: "yuv444p", 10: "yuv444p10le", 12: "yuv444p12le", 16: "yuv444p16le"},
        {8: "yuva444p", 10: "yuva444p10le", 16: "yuva444p16le"},
        {"level": "3", "g": "1"},
        max_pixels=16384 * 8704,
    ),
}


@dataclass(frozen=True)
class Container:
    name: str
    muxer: str
    suffixes: tuple[str, ...]
    codecs: tuple[str, ...]
    """For the picture, the preferred ones first."""
    sound_encoder: str
    """For sound that cannot be copied."""
    subtitle_encoder: str | None = None
    playable: tuple[str, ...] | None = None
    """Where the muxer takes more than players read: the tracks that are copied from another kind of container."""
    chapters: bool = True
    attachments: bool = False
    timed: bool = True
    """Whether frames carry their own times. If not, they can only follow each other at one rate."""
    options: dict[str, str] = field(default_factory=dict)


_MP4_TRACKS = ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus", "mov_text", "mjpeg", "png", "h264")
_TS_TRACKS = ("aac", "mp2", "mp3", "ac3", "eac3", "dts", "opus", "dvb_subtitle", "h264")
_AVI_TRACKS = ("mp2", "mp3", "ac3", "pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_mulaw", "adpcm_ima_wav", "adpcm_ms")


def _transport_stream(suffixes: tuple[str, ...], sound_encoder: str, playable: tuple[str, ...], m2ts: int) -> Container:
    options = {"mpegts_copyts": "1", "mpegts_m2ts_mode": str(m2ts)}
    codecs = ("h264", "hevc")
    return Container("MPEG-TS", "mpegts", suffixes, codecs, sound_encoder, None, playable, False, options=options)


MP4 = Container("MP4", "mp4", (".mp4", ".m4v"), ("h264", "hevc", "av1", "vp9"), "aac", "mov_text", _MP4_TRACKS)
MKV = Container(
    "MKV", "matroska", (".mkv",), ("h264", "hevc", "ffv1", "av1", "vp9", "prores"), "flac", "ass", attachments=True
)
CONTAINERS = (
    MP4,
    MKV,
    Container("MOV", "mov", (".mov",), ("h264", "hevc", "prores"), "aac", "mov_text"),
    Container("WebM", "webm", (".webm",), ("vp9", "av1"), "libopus", "webvtt"),
    Container("AVI", "avi", (".avi",), ("h264",), "pcm_s16le", None, _AVI_TRACKS, chapters=False, timed=False),
    _transport_stream((".ts",), "aac", _TS_TRACKS, m2ts=0),
    _transport_stream((".mts", ".m2ts"), "ac3", ("ac3", "eac3", "dts", "hdmv_pgs_subtitle"), m2ts=1),
)
CONTAINER_SUFFIXES = {suffix: container for container in CONTAINERS for suffix in container.suffixes}
VIDEO_SUFFIXES = frozenset({*CONTAINER_SUFFIXES, ".mpg", ".mpeg", ".vob", ".wmv", ".flv", ".3gp", ".ogv", ".dv"})
"""Of the files that are read."""
DEMUXERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,dv"
"""FFmpeg's readers for those. Its others include playlists, which would open further files and addresses."""


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def holds_video(path: str | Path) -> bool:
    """For files that are found in a folder. TypeScript has the endings of MPEG-TS, whose first packets hold zeros."""
    if Path(path).suffix.lower() in (".ts", ".mts"):
        with suppress(OSError), open(path, "rb") as file:  # one that cannot be read is named when its turn comes
            return b"\0" in file.read(4096)
    return is_video(path)


def container_of(path: str | Path) -> Container:
    if container := CONTAINER_SUFFIXES.get(Path(path).suffix.lower()):
        return container
    raise UserError(f"{path}: not a name for a video. End it in one of {', '.join(CONTAINER_SUFFIXES)}.")


def codecs_for(container: Container, depth: int, alpha: bool) -> list[str]:
    """Those that keep this depth and any transparency, the preferred ones first."""
    if alpha:
        return [name for name in container.codecs if CODECS[name].alpha_formats]
    if depth == 8:
        return list(container.codecs)
    # Few players decode H.264 at 10 bits.
    return [name for name in container.codecs if name != "h264" and max(CODECS[name].pixel_formats) >= 10]


def default_codec(container: Container, depth: int, alpha: bool, pixels: int) -> str:
    names = codecs_for(container, depth, alpha)
    if not names:
        what, way_out = ("transparency", ", or name a codec to drop it") if alpha else (f"{depth} bits", "")
        raise UserError(f"{container.name} cannot hold its {what}. Choose MKV or MOV{way_out}.")
    return "hevc" if names[0] == "h264" and "hevc" in names and pixels > _COMMON_H264_PIXELS else names[0]


def pixel_format(codec: str, depth: int, alpha: bool) -> str:
    """At this depth or the next above. Beyond 10 bits, the codec's deepest will do."""
    formats = (alpha and CODECS[codec].alpha_formats) or CODECS[codec].pixel_formats
    if max(formats) < min(depth, 10):
        raise UserError(f"{codec} cannot keep its {depth} bits. Choose hevc or av1.")
    return formats[min((bits for bits in formats if bits >= depth), default=max(formats))]


def check_fits(codec: str, width: int, height: int) -> None:
    limits = CODECS[codec]
    share = min(limits.max_side / max(width, height), (limits.max_pixels / (width * height)) ** 0.5)
    if share < 1:
        fitting_width, fitting_height = (int(side * share) // 16 * 16 or 2 for side in (width, height))
        raise UserError(
            f"the result, {width}×{height}, is larger than {codec} can hold. "
            f"It fits with --width {fitting_width} --height {fitting_height}."
        )
