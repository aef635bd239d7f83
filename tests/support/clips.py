"""Small videos made with PyAV, and what they hold, read without this project's code."""

from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np

MS = Fraction(1, 1000)
RED_AND_BLUE_SHARES = {1: (0.2126, 0.0722), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
"""Of luma, by the matrix's number: BT.709, BT.601 twice, and BT.2020."""


def frame_of(rgb, matrix=6, full=False, bits=8):
    """A 4:4:4 frame from (H, W, 3) values in [0, 1], by the standards' formulas."""
    red, blue = RED_AND_BLUE_SHARES[matrix]
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = [(rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)]
    step, peak = 2 ** (bits - 8), 2**bits - 1
    planes = [luma * peak if full else (16 + 219 * luma) * step]
    planes += [128 * step + plane * (peak if full else 224 * step) for plane in chroma]
    frame = av.VideoFrame(rgb.shape[1], rgb.shape[0], "yuv444p" if bits == 8 else f"yuv444p{bits}le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.zeros((plane.height, plane.line_size // (1 if bits == 8 else 2)), np.uint8 if bits == 8 else "<u2")
        rows[:, : plane.width] = np.rint(values)
        plane.update(rows)
    return frame


def colour_at(frame, x, y):
    """RGB in [0, 1] at these shares of the width and height, as the frame's own tags say."""
    bits = frame.format.components[0].bits
    values = []
    for plane in frame.planes[:3]:
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
        values.append(rows[int(y * plane.height), int(x * plane.width)] / 2 ** (bits - 8))
    assert frame.color_range == 1
    luma, to_blue, to_red = (values[0] - 16) / 219, (values[1] - 128) / 224, (values[2] - 128) / 224
    red, blue = RED_AND_BLUE_SHARES[frame.colorspace]
    r, b = luma + (2 - 2 * red) * to_red, luma + (2 - 2 * blue) * to_blue
    return np.array([r, (luma - red * r - blue * b) / (1 - red - blue), b])


def numbered(number, width=32, height=24):
    """A picture whose two halves spell out a number below 100, in greys that survive any codec."""
    rgb = np.empty((height, width, 3))
    rgb[:, : width // 2], rgb[:, width // 2 :] = (number // 10 + 0.5) / 10, (number % 10 + 0.5) / 10
    return rgb


def number_in(frame):
    return 10 * int(10 * colour_at(frame, 0.25, 0.5)[1]) + int(10 * colour_at(frame, 0.75, 0.5)[1])


@contextmanager
def new_clip(path, frames=10, times=None, codec="libx264", pix_fmt="yuv420p", options=None, muxing=None, **tags):
    """Yields the open file and its video track, to add more to. `frames` is a count of numbered ones, or a list.

    `times` are in milliseconds; by default there are 25 frames a second. `tags` are the encoder's attributes.
    """
    if isinstance(frames, int):
        frames = [frame_of(numbered(number)) for number in range(frames)]
    time_base = Fraction(1, 25) if times is None else MS
    with av.open(str(path), "w", container_options=muxing or {}) as file:
        track = file.add_stream(codec, 25, options or {}, time_base=time_base)
        for name, value in {"width": frames[0].width, "height": frames[0].height, "pix_fmt": pix_fmt, **tags}.items():
            setattr(track.cctx, name, value)
        track.cctx.thread_count = 1
        others = []
        yield file, track, others
        packets = []
        for time, frame in zip(times or range(len(frames)), frames, strict=True):
            frame = frame.reformat(format=pix_fmt)
            frame.pts, frame.time_base = time, time_base
            packets += track.encode(frame)
        packets += track.encode(None)
        file.mux(sorted(packets + others, key=lambda packet: float(packet.dts * packet.time_base)))


def clip(path, *arguments, sound=None, **options):
    with new_clip(path, *arguments, **options) as (file, _, packets):
        if sound:
            packets += add_sound(file, sound)
    return path


def add_sound(file, codec, seconds=0.4, beep=0.2, **tags):
    """Silence with a tone from `beep` on."""
    track = file.add_stream(codec, 48000, time_base=Fraction(1, 48000))
    track.cctx.layout = "mono"
    track.metadata.update(tags)
    time = np.arange(round(48000 * seconds)) / 48000
    frame = av.AudioFrame.from_ndarray((0.5 * np.sin(6000 * time) * (time >= beep)).astype("f4")[None], "flt", "mono")
    frame.sample_rate, frame.pts, frame.time_base = 48000, 0, Fraction(1, 48000)
    return track.encode(frame) + track.encode(None)


def add_subtitles(file, lines, codec="subrip", **tags):
    """`lines` are (start, end, bytes), in milliseconds."""
    track = file.add_mux_stream(codec, time_base=MS)
    track.metadata.update(tags)
    packets = [av.Packet(text) for _, _, text in lines]
    for packet, (start, end, _) in zip(packets, lines, strict=True):
        packet.stream, packet.time_base = track, MS
        packet.pts, packet.dts, packet.duration = start, start, end - start
    return packets


def frames_in(path):
    with av.open(str(path)) as file:
        return list(file.decode(video=0))


def times_in(path):
    """In milliseconds."""
    return [round(1000 * frame.time) for frame in frames_in(path)]


def numbers_in(path):
    return [number_in(frame) for frame in frames_in(path)]


def packets_in(path, **track):
    """(time in milliseconds, bytes) of each packet of a track such as `audio=0`."""
    with av.open(str(path)) as file:
        return [(round(float(1000 * p.pts * p.time_base)), bytes(p)) for p in file.demux(**track) if p.size]


def beep_time(path):
    """When the tone begins, in seconds after the first frame."""
    with av.open(str(path)) as file:
        for frame in file.decode(audio=0):
            samples = frame.to_ndarray()[0]
            loud = np.abs(samples) > (0.1 if samples.dtype.kind == "f" else 0.1 * np.iinfo(samples.dtype).max)
            if loud.any():
                return frame.time + loud.argmax() / frame.sample_rate - frames_in(path)[0].time
    return None


def codecs_in(path):
    with av.open(str(path)) as file:
        return [stream.cctx.codec.canonical_name if stream.cctx else stream.type for stream in file.streams]
