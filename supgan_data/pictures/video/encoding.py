"""The result's picture track: the encoder's settings, and a store of its packets that outlives a killed run."""

import json
import os
import struct
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av import Packet, VideoCodecContext, VideoFrame
from av.codec.context import Flags
from av.video.reformatter import ChromaLocation, ColorRange

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path

from .colour import Colour, Converter
from .formats import CODECS, Container
from .frames import Frame
from .timeline import Damage

SAVE_EVERY_SECONDS = 30
_KEY_FRAME_SECONDS = 5
_PACKET_HEAD = struct.Struct("<qqq?I")  # time of showing, time of decoding, duration, whether it is a key frame, bytes


@dataclass(frozen=True)
class Encoding:
    container: Container
    codec: str
    quality: int
    width: int
    height: int
    pixel_format: str
    colour: Colour
    time_base: Fraction
    rate: Fraction
    shift: Fraction
    """The time in the input that is 0 in the result."""

    @property
    def reorder(self) -> int:
        return CODECS[self.codec].reorder if self.container.timed else 0

    def ticks(self, time: Fraction) -> int:
        return round((time - self.shift) / self.time_base)

    def open(self, encoder: VideoCodecContext) -> None:
        """Encoders that are opened here write the same header, so their packets can follow each other in a track."""
        encoder.width, encoder.height, encoder.pix_fmt = self.width, self.height, self.pixel_format
        encoder.time_base, encoder.framerate, encoder.sample_aspect_ratio = self.time_base, self.rate, Fraction(1)
        encoder.colorspace, encoder.color_range = self.colour.matrix, ColorRange.MPEG
        encoder.color_primaries, encoder.color_trc = self.colour.primaries, self.colour.transfer
        encoder.chroma_sample_location = ChromaLocation.LEFT
        encoder.bit_rate, encoder.thread_type = 0, "AUTO"
        encoder.gop_size = max(1, round(_KEY_FRAME_SECONDS * self.rate))
        if not self.reorder:
            encoder.max_b_frames = 0
        if av.ContainerFormat(self.container.muxer, "w").flags & av.format.Flags.global_header.value:
            encoder.flags |= Flags.global_header
        encoder.options = dict(self._options())
        try:
            open_quietly(encoder)
        except av.FFmpegError as error:
            size = f"{self.width}×{self.height} at {float(self.rate):.4g} frames a second"
            raise UserError(f"{self.codec} cannot encode {size}. Choose another codec or size.") from error

    def _options(self) -> dict[str, str]:
        codec = CODECS[self.codec]
        options = dict(codec.options)
        if codec.crf:
            worst, best = codec.crf
            options["crf"] = str(round(worst + (best - worst) * (self.quality - 1) / 99))
        if self.codec == "h264":
            options["x264-params"] = ":".join(["stitchable=1", *self._hdr("mastering-display", "cll", True)])
        elif self.codec == "hevc":
            options["x265-params"] = ":".join(["log-level=none", *self._hdr("master-display", "max-cll", True)])
        elif self.codec == "av1":
            options["svtav1-params"] = ":".join(self._hdr("mastering-display", "content-light", False))
        elif self.codec == "prores":
            options["profile"] = "4444" if self.pixel_format in codec.alpha_formats.values() else "hq"
        return options

    def _hdr(self, display_key: str, light_key: str, whole_numbers: bool) -> Iterator[str]:
        """The encoders share one notation. x264 and x265 count colours in 1/50,000 and light in 1/10,000 cd/m²."""

        def pair(values: tuple[Fraction, Fraction], unit: int) -> str:
            return ",".join(str(round(value * unit) if whole_numbers else float(value)) for value in values)

        if display := self.colour.mastering:
            points = {"G": display.green, "B": display.blue, "R": display.red, "WP": display.white}
            colours = "".join(f"{name}({pair(point, 50_000)})" for name, point in points.items())
            yield f"{display_key}={colours}L({pair((display.brightest, display.darkest), 10_000)})"
        if levels := self.colour.light_levels:
            yield f"{light_key}={levels[0]},{levels[1]}"


def open_quietly(encoder: VideoCodecContext) -> None:
    """SVT-AV1 prints a page of settings each time, unless this variable is set when it starts."""
    if "SVT_LOG" in os.environ:
        encoder.open()
        return
    os.environ["SVT_LOG"] = "1"
    try:
        encoder.open()
    finally:
        os.environ.pop("SVT_LOG", None)


def _with_side_data(frame: VideoFrame, donor: VideoFrame) -> VideoFrame:
    """PyAV cannot attach side data, but a resized frame inherits it, and can then be painted over."""
    result = donor.reformat(frame.width, frame.height, frame.format, interpolation="POINT")
    result.make_writable()
    for source, target in zip(frame.planes, result.planes, strict=True):
        rows = [np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1) for plane in (source, target)]
        used = min(source.line_size, target.line_size)
        rows[1][:, :used] = rows[0][:, :used]
    for tag in ("colorspace", "color_range", "color_primaries", "color_trc", "chroma_location", "pict_type"):
        setattr(result, tag, getattr(frame, tag))
    return result


@dataclass
class _Saved:
    """How far the store is whole."""

    bytes: int = 0
    frames: int = 0
    fields: int = 0
    last_time: str | None = None
    decode_times: list[int] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)


class PacketStore:
    """Encodes frames into `folder`, going on from what is there.

    Every `SAVE_EVERY_SECONDS` the encoder is emptied and a new one begins with a key frame, so that all before it is
    whole. `damage` is saved along with the frames.
    """

    def __init__(self, folder: Path, encoding: Encoding, damage: Damage) -> None:
        self.encoding, self.damage = encoding, damage
        self._packets, self._state = folder / "packets", folder / "saved.json"
        saved = self._load()
        self.frames, self.fields = saved.frames, saved.fields
        self.last_time = None if saved.last_time is None else Fraction(saved.last_time)
        for stretch in saved.damage:
            damage.add(*map(Fraction, stretch.split()))
        # A packet is decoded when the frame `reorder` places before it is shown. The encoders' own times would
        # step back where one takes over from another.
        self._decode_times = deque(saved.decode_times)
        self._durations: dict[int, int] = {}
        self._converter = Converter()
        self._encoder: VideoCodecContext | None = None
        self._last: tuple[np.ndarray, VideoFrame] | None = None
        self._saved_at = time.monotonic()
        self._whole = True
        with open(self._packets, "ab") as file:
            file.truncate(saved.bytes)

    def _load(self) -> _Saved:
        try:
            saved = _Saved(**json.loads(self._state.read_bytes()))
            return saved if self._packets.stat().st_size >= saved.bytes else _Saved()
        except (FileNotFoundError, ValueError, TypeError):
            return _Saved()

    def add(self, frame: Frame) -> None:
        """The very same pixels as last time are not converted again. After a failure nothing more is stored."""
        if not self._whole:
            return
        self._whole = False
        self._encode(frame)
        self.frames, self.fields, self.last_time = self.frames + 1, self.fields + frame.is_field, frame.time
        self._whole = True
        if time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            self.save()

    def _encode(self, source: Frame) -> None:
        encoding, pixels = self.encoding, source.pixels
        ticks, length = encoding.ticks(source.time), max(1, round(source.duration / encoding.time_base))
        if self.last_time is None:
            self._decode_times.extend(ticks - length * before for before in range(encoding.reorder, 0, -1))
        elif ticks <= encoding.ticks(self.last_time):
            raise UserError(f"{encoding.container.name} cannot hold its frame times. Choose MKV.")
        if self._last is None or self._last[0] is not pixels:
            self._last = pixels, self._converter.to_frame(pixels, encoding.pixel_format, encoding.colour)
        frame = self._last[1] if source.captioned is None else _with_side_data(self._last[1], source.captioned)
        frame.pts, frame.time_base = ticks, encoding.time_base
        self._decode_times.append(ticks)
        self._durations[ticks] = length
        if self._encoder is None:
            encoder = av.CodecContext.create(CODECS[encoding.codec].encoder, "w")
            assert isinstance(encoder, VideoCodecContext)
            encoding.open(encoder)
            self._encoder = encoder
        self._append(self._encoder.encode(frame))

    def save(self) -> None:
        if self._encoder is None or not self._whole:
            return
        self._saved_at, self._whole = time.monotonic(), False
        encoder, self._encoder = self._encoder, None
        self._append(encoder.encode(None))
        with open(self._packets, "ab") as file:
            os.fsync(file.fileno())
        damage = [f"{start} {end}" for start, end in self.damage.stretches]
        size = self._packets.stat().st_size
        saved = _Saved(size, self.frames, self.fields, str(self.last_time), list(self._decode_times), damage)
        with atomic_path(self._state, durable=True) as partial:
            partial.write_text(json.dumps(asdict(saved)))
        self._whole = True

    def _append(self, packets: list[Packet]) -> None:
        with open(self._packets, "ab") as file:
            for packet in packets:
                assert packet.pts is not None
                times = packet.pts, self._decode_times.popleft(), self._durations.pop(packet.pts)
                file.write(_PACKET_HEAD.pack(*times, packet.is_keyframe, packet.size))
                file.write(bytes(packet))

    def packets(self) -> Iterator[Packet]:
        with open(self._packets, "rb") as file:
            while head := file.read(_PACKET_HEAD.size):
                *times, is_key, size = _PACKET_HEAD.unpack(head)
                packet = Packet(size)
                packet.update(file.read(size))
                packet.pts, packet.dts, packet.duration = times
                packet.is_keyframe, packet.time_base = is_key, self.encoding.time_base
                yield packet
