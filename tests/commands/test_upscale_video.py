import io
import os
import struct
import subprocess
import sys
import time
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support.clips import (
    MS,
    add_sound,
    add_subtitles,
    beep_time,
    clip,
    codecs_in,
    colour_at,
    frame_of,
    frames_in,
    new_clip,
    number_in,
    numbered,
    numbers_in,
    packets_in,
    times_in,
)
from support.networks import nearest_network, saved

from supgan import Upscaler, UserError
from supgan.cli import main
from supgan_data.listing.folders import find_files
from supgan_data.pictures.video import encoding

TEN = list(range(10))
UNEVEN = [400, 410, 500, 517, 900, 940, 945, 1500, 1533, 1567]
HDR10 = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(nearest_network(), tmp_path_factory.mktemp("nearest"))


@pytest.fixture
def upscale(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda words: main(["upscale", "--model", str(model), "--device", "cpu", *words.split()])


@pytest.fixture
def computed(monkeypatch):
    """The frames that went through the network. Set `stop_at` to press Ctrl-C before that many."""

    class Frames(list):
        stop_at = None

    def enlarge(self, frame, size, original=Upscaler.enlarge_frame):
        if len(frames) == frames.stop_at:
            frames.stop_at = None
            raise KeyboardInterrupt
        frames.append(frame)
        return original(self, frame, size)

    frames = Frames()
    monkeypatch.setattr(Upscaler, "enlarge_frame", enlarge)
    return frames


@pytest.mark.parametrize(
    ("name", "codec", "sound", "result", "result_codec"),
    [
        ("a.mp4", "libx264", "aac", "a.mp4", "h264"),
        ("a.MOV", "mjpeg", "pcm_s16le", "a.MOV", "h264"),
        ("a.mkv", "libx264", "flac", "a.mkv", "h264"),
        ("a.webm", "libvpx", "libopus", "a.webm", "vp9"),
        ("a.avi", "libx264", "libmp3lame", "a.avi", "h264"),
        ("a.ts", "mpeg2video", "mp2", "a.ts", "h264"),
        ("a.m2ts", "libx264", "ac3", "a.m2ts", "h264"),
        ("a.vob", "mpeg2video", "ac3", "a.mp4", "h264"),
    ],
)
def test_each_container_keeps_its_frames_and_sound(upscale, name, codec, sound, result, result_codec):
    clip(name, codec=codec, sound=sound, pix_fmt="yuvj420p" if codec == "mjpeg" else "yuv420p")
    assert upscale(f"{name} -o out") == 0
    assert find_files("out") == [result] and not os.path.exists("out/.supgan/unfinished")
    result = f"out/{result}"
    assert codecs_in(result) == [result_codec, codecs_in(name)[1]]
    assert numbers_in(result) == TEN and np.diff(times_in(result)).tolist() == [40] * 9
    assert {(frame.width, frame.height, frame.format.name) for frame in frames_in(result)} == {(128, 96, "yuv420p")}
    assert [data for _, data in packets_in(result, audio=0)] == [data for _, data in packets_in(name, audio=0)]
    if name == "a.avi":  # FFmpeg can only guess the times of its reordered frames
        assert [packet.dts for packet in av.open(result).demux(video=0)][:10] == TEN
        sound_header = Path(result).read_bytes().partition(b"auds")[2]
        assert struct.unpack_from("<2I4xI8xI", sound_header, 16) == (3, 125, len(packets_in(name, audio=0)), 0)
    else:
        assert beep_time(result) == pytest.approx(beep_time(name), abs=0.002)


def test_the_default_suits_browsers_and_looks_lossless(upscale, model):
    photo = np.array(Image.open(Path(__file__).parents[2] / "supgan/samples/small.jpg").convert("L")) / 255
    clip("a.mp4", [frame_of(np.dstack([photo[:48, x : x + 64]] * 3)) for x in range(10)])
    assert upscale("a.mp4 -o out") == upscale("a.mp4 -o rough.mp4 --quality 40") == 0
    content = Path("out/a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat") and b"avc1" in content
    assert os.path.getsize("rough.mp4") < len(content) / 1.5
    for small, large in zip(frames_in("a.mp4"), frames_in("out/a.mp4"), strict=True):
        error = small.to_ndarray()[:48].repeat(4, 0).repeat(4, 1) - large.to_ndarray()[:192].astype(float)
        assert 10 * np.log10(255**2 / np.mean(error**2)) > 40


@pytest.mark.parametrize(
    ("words", "result", "codec"),
    [
        ("--format mkv", "a.mkv", "h264"),
        ("--format webm", "a.webm", "vp9"),
        ("--format avi", "a.avi", "h264"),
        ("--format ts --codec hevc", "a.ts", "hevc"),
        ("--codec av1", "a.mp4", "av1"),
        ("--codec prores --format mov", "a.mov", "prores"),
        ("--codec ffv1", "a.mkv", "ffv1"),
    ],
)
def test_a_container_and_codec_can_be_chosen_and_resumed(upscale, words, result, codec, computed, capfd):
    clip("a.mp4")
    computed.stop_at = 4
    assert [upscale(f"a.mp4 -o out {words}") for _ in range(2)] == [130, 0]
    assert codecs_in(f"out/{result}") == [codec] and numbers_in(f"out/{result}") == TEN and len(computed) == 10
    assert capfd.readouterr().err == "a.mp4: going on from 0:00.12.\n"


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_uneven_times_and_a_late_start_are_kept(upscale, name):
    clip(name, times=UNEVEN, sound="aac")
    assert upscale(f"{name} -o out") == 0
    before, after = times_in(name), times_in(f"out/{name}")
    assert after == before and np.diff(after).tolist() == np.diff(UNEVEN).tolist() and after[0] >= 400
    assert packets_in(f"out/{name}", audio=0) == packets_in(name, audio=0)


MISREAD = pytest.mark.xfail(reason="FFmpeg misreads the MP4 edit list of frames that are a millisecond apart")
SEEDED_GAPS = [np.random.default_rng(count).integers(1, 900, count) for count in (1, 5, 12)]


@pytest.mark.parametrize(
    ("gaps", "save_every"),
    [
        *((gaps, save_every) for gaps in SEEDED_GAPS for save_every in (0, 0.002, 100)),
        pytest.param([1, 1], 0, marks=MISREAD),  # the late start is lost
        pytest.param([101, 42, 41, 1, 1], 0, marks=MISREAD),  # the last frame is left out
    ],
)
def test_any_times_survive_any_number_of_saves(model, tmp_path_factory, gaps, save_every):
    folder, times = tmp_path_factory.mktemp("times"), np.cumsum(gaps).tolist()
    clip(folder / "a.mkv", len(times), times)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "SAVE_EVERY_SECONDS", save_every)
        assert main(["upscale", str(folder / "a.mkv"), "-o", str(folder / "b.mp4"), "--model", str(model)]) == 0
    assert times_in(folder / "b.mp4") == times and numbers_in(folder / "b.mp4") == list(range(len(times)))


def test_a_recording_whose_clock_is_reset_plays_straight_through(upscale):
    parts = [clip(f"{index}.ts", 30, sound="mp2") for index in range(2)]
    Path("joined.ts").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    assert upscale("joined.ts -o out.mp4") == 0
    steps = np.diff(times_in("out.mp4"))
    assert numbers_in("out.mp4") == [*range(30)] * 2 and 40 <= steps.min() <= steps.max() < 150
    sound = [time for time, _ in packets_in("out.mp4", audio=0)]
    assert sound[-1] - times_in("out.mp4")[30] == pytest.approx(380, abs=40)


@pytest.mark.parametrize("lost", [0, 3, 12])
def test_the_seam_of_joined_segments_is_no_damage_but_a_loss_is(upscale, capsys, lost):
    times = [range(200, 1400, 40), range(1400, 2600, 40)]
    first, second = (Path(clip("a.ts", 30, times=list(part), options={"bf": "0"})).read_bytes() for part in times)
    Path("joined.ts").write_bytes(first[: len(first) - 188 * lost] + second)
    assert upscale("joined.ts -o out.mp4") == bool(lost) == ("damaged at" in capsys.readouterr().err)
    assert (numbers_in("out.mp4") == [*range(30)] * 2) == (not lost)


def test_a_second_picture_track_is_said_to_be_copied(upscale, capsys):
    with av.open(str(clip("a.mkv", options={"bf": "0"}))) as one, av.open("two.mkv", "w") as two:
        for track in [two.add_stream_from_template(one.streams.video[0]) for _ in range(2)]:
            one.seek(0)
            for packet in (packet for packet in one.demux() if packet.size):
                packet.stream = track
                two.mux(packet)
    assert upscale("two.mkv -o out.mkv") == 0
    assert "video track 1 (h264) is copied, and not enlarged." in capsys.readouterr().err


def film(path, attachment=False, subtitle_codec="subrip"):
    with new_clip(path, 25) as (file, _, packets):
        file.metadata.update(title="Été", keeper="me")
        packets += add_sound(file, "flac", 1, 0.6, language="deu", title="Ton")
        packets += add_sound(file, "pcm_s24le", 1, 0.6, language="fra")
        file.streams[2].disposition = av.stream.Disposition.comment
        lines = [(100, 500, "Grüße".encode()), (600, 900, b"<i>Two</i>")]
        packets += add_subtitles(file, lines, subtitle_codec, language="swe")
        chapter = {"time_base": MS, "id": 1, "start": 0, "end": 500, "metadata": {"title": "One"}}
        file.set_chapters([chapter, chapter | {"id": 2, "start": 500, "end": 1000, "metadata": {"title": "Two"}}])
        if attachment:
            Image.new("RGB", (8, 8)).save(cover := io.BytesIO(), "JPEG")
            file.add_attachment("font.ttf", "font/ttf", b"glyphs")
            file.add_attachment("cover.jpg", "image/jpeg", cover.getvalue())


def chapters_in(path):
    with av.open(path) as file:
        return [
            (c["metadata"]["title"], *(float(c[edge] * c["time_base"]) for edge in ("start", "end")))
            for c in file.chapters()
        ]


def subtitles_in(path):
    with av.open(path) as file:
        return [
            (
                round(float(1000 * packet.pts * packet.time_base)),
                round(float(1000 * packet.duration * packet.time_base)),
                line.dialogue.decode(),
            )
            for packet in file.demux(subtitles=0)
            for line in packet.decode()
        ]


def test_tracks_chapters_attachments_and_tags_are_copied_untouched(upscale, capsys):
    film("a.mkv", attachment=True)
    assert upscale("a.mkv -o b.mkv") == 0 and not capsys.readouterr().err
    for track in ({"audio": 0}, {"audio": 1}, {"subtitles": 0}):
        assert packets_in("b.mkv", **track) == packets_in("a.mkv", **track)
    assert chapters_in("b.mkv") == [("One", 0, 0.5), ("Two", 0.5, 1)] and codecs_in("b.mkv") == codecs_in("a.mkv")
    with av.open("b.mkv") as file:
        assert (file.metadata["title"], file.metadata["KEEPER"]) == ("Été", "me")
        assert [stream.language for stream in file.streams[1:4]] == ["deu", "fra", "swe"]
        assert file.streams[1].metadata["title"] == "Ton" and file.streams[2].disposition.name == "comment"
        assert file.streams.attachments[0].data == b"glyphs" and file.streams[5].metadata["filename"] == "cover.jpg"


@pytest.mark.parametrize(
    ("name", "codecs"), [("b.mp4", ["h264", "flac", "aac", "mov_text"]), ("b.webm", ["vp9", "opus", "opus", "webvtt"])]
)
def test_what_a_container_cannot_hold_is_converted(upscale, name, codecs, capsys):
    film("a.mkv")
    assert upscale(f"a.mkv -o {name}") == upscale(f"{name} -o back.mkv --scale 1") == 0
    assert "audio track 2 (pcm_s24le) is converted" in capsys.readouterr().err
    assert codecs_in(name)[:4] == codecs
    for result in (name, "back.mkv"):
        assert subtitles_in(result) == [(100, 400, "Grüße"), (600, 300, "Two")]
        assert chapters_in(result) == chapters_in("a.mkv") and beep_time(result) == pytest.approx(0.6, abs=0.003)
        with av.open(result) as file:
            assert file.metadata["title"] == "Été" and file.streams[2].language == "fra"


@pytest.mark.parametrize("words", ["", "--scale 1 --codec hevc", "--deinterlace always"])
def test_closed_captions_stay_with_their_frames(upscale, words):
    def caption(number):
        return bytes([0xFC, 0x41, 0x41 + number])

    with av.open(clip("plain.ts", options={"bf": "0"})) as plain, av.open("a.ts", "w") as file:
        track = file.add_stream_from_template(plain.streams[0])
        for number, packet in zip(TEN, plain.demux(), strict=False):
            message = b"\xb5\x001GA94\x03\x41\xff" + caption(number) + b"\xff"
            content = bytes(packet)
            place = content.rindex(b"\0\0\1")  # of the picture, which ends the packet
            captioned = av.Packet(content[:place] + b"\0\0\1\6\4%c%b\x80" % (len(message), message) + content[place:])
            captioned.stream, captioned.time_base = track, packet.time_base
            captioned.pts = captioned.dts = packet.pts
            file.mux(captioned)
    assert upscale(f"a.ts -o b.mp4 {words}") == 0
    frames = frames_in("b.mp4")[:: 2 if "deinterlace" in words else 1]
    assert [bytes(frame.side_data["A53_CC"])[:3] for frame in frames] == [caption(number) for number in TEN]
    assert [number_in(frame) for frame in frames] == TEN


def test_sound_packets_shorter_than_a_tick_are_all_kept(upscale):
    with new_clip("a.mkv") as (file, _, packets):
        track = file.add_stream("flac", 48000, {"frame_size": "40"}, time_base=Fraction(1, 48000))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "stereo")
        silence.sample_rate, silence.pts, silence.time_base = 48000, 0, Fraction(1, 48000)
        packets += track.encode(silence) + track.encode(None)
    assert upscale("a.mkv -o b.mkv") == 0
    assert packets_in("b.mkv", audio=0) == packets_in("a.mkv", audio=0) and len(packets_in("b.mkv", audio=0)) == 100


def test_a_subtitle_that_cannot_be_converted_is_named_and_the_rest_kept(upscale, capsys):
    with new_clip("a.mkv", 75) as (file, _, packets):
        packets += add_subtitles(file, [(100, 200, b"One"), (2000, 2100, b"Caf\xe9"), (2500, 2600, b"Three")])
    assert upscale("a.mkv -o b.mp4") == 1 and "damaged at 0:02.00" in capsys.readouterr().err
    assert [text for *_, text in subtitles_in("b.mp4")] == ["One", "Three"]


def test_damaged_sound_is_named_and_does_not_cost_the_video(upscale, capsys):
    with new_clip("a.ts", 50) as (file, _, packets):
        packets += add_sound(file, "aac", 2)
    with av.open("a.ts") as file, av.open("b.ts", "w") as damaged:
        tracks = [damaged.add_stream_from_template(track) for track in file.streams]
        for packet in file.demux():
            if packet.size:
                if (
                    packet.stream.type == "audio"
                    and 1.52 < packet.pts * packet.time_base - file.start_time / 1e6 < 1.57
                ):
                    packet.update(bytes(packet)[:1] + b"\xf0" + bytes(packet)[2:6] + b"\xff" + bytes(packet)[7:])
                packet.stream = tracks[packet.stream_index]
                damaged.mux(packet)
    assert upscale("b.ts -o b.mp4") == 1 and "damaged at 0:01.5" in capsys.readouterr().err
    assert numbers_in("b.mp4") == [*range(50)] and packets_in("b.mp4", audio=0)[-1][0] > 1900


def test_upscale_file_takes_videos(model, tmp_path, caplog):
    upscaler = Upscaler(model, device="cpu", scale=2)
    source = clip(tmp_path / "a.mp4", sound="aac")
    upscaler.upscale_file(source, tmp_path / "out" / "b.webm", codec="av1", quality=80, start=0.2, length=0.1)
    assert os.listdir(tmp_path / "out") == ["b.webm"] and codecs_in(tmp_path / "out/b.webm") == ["av1", "opus"]
    assert numbers_in(tmp_path / "out/b.webm") == [5, 6, 7] and frames_in(tmp_path / "out/b.webm")[0].width == 64
    assert "converted to opus" in caplog.text and "SVT_LOG" not in os.environ and av.logging.get_level() is None
    for target, cause in ((source, "never overwritten"), (tmp_path / "a.png", "not a name for a video")):
        with pytest.raises(UserError, match=cause):
            upscaler.upscale_file(source, target)


def test_a_trimmed_file_keeps_all_of_its_sound_in_another_container(upscale):
    with av.open(clip("whole.mp4", 25, sound="aac")) as whole, av.open("a.mp4", "w") as file:
        tracks = [file.add_stream_from_template(track) for track in whole.streams]
        for packet in whole.demux():
            if packet.size:  # what comes before 0 is hidden by an edit list, as after a cut on a phone
                packet.pts, packet.dts = (ticks - int(0.16 / packet.time_base) for ticks in (packet.pts, packet.dts))
                packet.stream = tracks[packet.stream_index]
                file.mux(packet)
    for words, first in (("-o b.mp4", 4), ("-o b.mkv", 4), ("-o b.webm", 4), ("-o c.mkv --start 0.001", 5)):
        assert upscale(f"a.mp4 {words}") == 0
        result = words.split()[1]
        assert numbers_in(result) == [*range(first, 25)]
        assert beep_time(result) == pytest.approx(0.2 - first / 25, abs=0.003)


def test_what_cannot_be_done_is_refused_before_any_work(upscale, computed, capsys):
    film("fonts.mkv", attachment=True)
    film("bitmaps.mkv", subtitle_codec="dvd_subtitle")
    clip("uneven.mp4", times=UNEVEN)
    clip("deep.mkv", codec="ffv1", pix_fmt="yuv420p10le")
    Path("text.mp4").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nuneven.mp4\n#EXT-X-ENDLIST\n")
    with av.open("sound.mp4", "w") as file:
        file.mux(add_sound(file, "aac"))
    Image.new("RGB", (4, 4)).save("a.png")
    for words, cause in [
        ("fonts.mkv --format mp4", "MP4 cannot hold its attachment font.ttf. Choose MKV."),
        ("bitmaps.mkv --format mp4", "MP4 cannot hold its subtitle track 3 (dvd_subtitle)"),
        ("uneven.mp4 --format avi", "AVI cannot hold uneven frame times"),
        ("uneven.mp4 --format webm --codec h264", "WebM cannot hold h264"),
        ("uneven.mp4 --scale 300", "9600×7200, is larger than hevc can hold. It fits with --width 6880 --height 5168"),
        ("uneven.mp4 --start 1:00", "no frame in that time; it ends at 0:01."),
        ("uneven.mp4 --codec divx", "codec must be one of"),
        ("uneven.mp4 --length 0", "length"),
        ("uneven.mp4 --format png", "is for pictures"),
        ("deep.mkv --codec vp9", "cannot keep its 10 bits"),
        ("text.mp4", "text.mp4: not a video"),
        ("sound.mp4", "no video track"),
        ("a.png --format mp4", "is for videos"),
        ("a.png --start 3", "are for videos"),
    ]:
        assert upscale(f"{words} -o out") == 1
        assert cause in capsys.readouterr().err
    assert not computed and not find_files("out")


PATCHES = np.array([[0.9, 0.1, 0.1], [0.1, 0.8, 0.2], [0.2, 0.3, 0.9], [0.8, 0.6, 0.5], [0, 0, 0], [1, 1, 1]])


def patches(width=96, height=16):
    return PATCHES[np.arange(width) * len(PATCHES) // width][None].repeat(height, 0)


def patch_error(frame):
    """In levels of 255."""
    return 255 * np.abs([colour_at(frame, (index + 0.5) / 6, 0.5) for index in range(6)] - PATCHES).max()


@pytest.mark.parametrize(
    ("width", "matrix", "tagged", "full", "result_matrix"),
    [
        (96, 6, True, False, 6),
        (96, 1, True, False, 1),
        (96, 1, True, True, 1),
        (384, 5, True, True, 1),
        (384, 9, True, False, 9),
        (384, 6, False, False, 1),  # untagged SD that becomes HD
        (1284, 1, False, False, 1),
    ],
)
def test_colours_stay_and_are_tagged(upscale, width, matrix, tagged, full, result_matrix):
    tags = {"colorspace": matrix, "color_range": 2 if full else 1} if tagged else {}
    clip("a.mkv", [frame_of(patches(width), matrix, full)], codec="ffv1", pix_fmt="yuv444p", **tags)
    assert upscale("a.mkv -o b.mp4") == 0
    (frame,) = frames_in("b.mp4")
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (result_matrix, 9 if matrix == 9 else 1, 1)
    assert patch_error(frame) < 3


@pytest.mark.parametrize(("result", "codec"), [("b.mp4", "hevc"), ("b.webm", "av1")])
def test_hdr_keeps_its_depth_and_tags(upscale, result, codec):
    ramp = np.linspace(0.5, 0.5 + 3 / 255, 96)[None, :, None] * np.ones((64, 1, 3))
    frames = [frame_of(rgb, 9, bits=10) for rgb in (patches(96, 64), ramp)]
    options = {"x265-params": f"log-level=none:lossless=1:{HDR10}"}
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}
    clip("a.mp4", frames, codec="libx265", pix_fmt="yuv420p10le", options=options, **tags)
    assert upscale(f"a.mp4 -o {result}") == 0
    before, (first, second) = frames_in("a.mp4")[0], frames_in(result)
    assert codecs_in(result) == [codec] and first.format.name == "yuv420p10le"
    assert (first.colorspace, first.color_primaries, first.color_trc) == (9, 9, 16) and patch_error(first) < 1.5
    assert len({colour_at(second, x / 96, 0.5)[1] for x in range(96)}) > 7  # 8 bits would leave 4

    def display(frame):
        numbers = np.frombuffer(frame.side_data["MASTERING_DISPLAY_METADATA"], np.int32)[:20]
        return numbers[::2] / numbers[1::2]

    assert display(first) == pytest.approx(display(before), abs=1e-4)
    assert bytes(first.side_data["CONTENT_LIGHT_LEVEL"]) == bytes(before.side_data["CONTENT_LIGHT_LEVEL"])


def test_transparency_is_kept(upscale):
    pixels = np.full((16, 32, 4), 200, np.uint8)
    pixels[:, 16:, 3] = 0
    clip("a.mov", [av.VideoFrame.from_ndarray(pixels, "rgba")], codec="qtrle", pix_fmt="argb")
    assert upscale("a.mov -o out") == 0
    result = frames_in("out/a.mov")[0].to_ndarray(format="rgba").astype(int)
    assert result[30, 20] == pytest.approx([200] * 4, abs=2) and result[30, 100, 3] == 0


@pytest.mark.parametrize(("degrees", "mirror"), [(90, False), (-90, False), (180, False), (0, True), (90, True)])
def test_a_turned_video_comes_out_upright(upscale, degrees, mirror):
    corners = np.array([[0.1, 0.35], [0.6, 0.85]])
    rgb = corners.repeat(8, 0).repeat(16, 1)[..., None].repeat(3, 2)
    with new_clip("a.mp4", [frame_of(rgb)]) as (_, track, _):
        track.set_display_rotation(degrees, hflip=mirror)  # counter-clockwise, and then mirrored
    assert upscale("a.mp4 -o b.mp4") == 0
    (frame,) = frames_in("b.mp4")
    expected = np.rot90(corners, degrees // 90)[:, :: -1 if mirror else 1]
    shown = [[colour_at(frame, x, y)[1] for x in (0.25, 0.75)] for y in (0.25, 0.75)]
    assert np.abs(shown - expected).max() < 0.03 and "DISPLAYMATRIX" not in frame.side_data
    assert (frame.width, frame.height) == ((64, 128) if degrees % 180 else (128, 64))


@pytest.mark.parametrize(
    ("size", "shape", "words", "result"),
    [
        ((36, 24), Fraction(4, 3), "", (192, 96)),
        ((36, 24), Fraction(8, 9), "--width 100 --height 60", (80, 60)),
        ((33, 25), Fraction(1), "", (132, 100)),
        ((33, 25), Fraction(1), "--scale 3", (98, 74)),
    ],
)
def test_wide_pixels_and_odd_sizes_keep_their_shape(upscale, size, shape, words, result):
    clip("a.mkv", [frame_of(numbered(27, *size))], pix_fmt="yuv444p", sample_aspect_ratio=shape)
    assert upscale(f"a.mkv -o b.mp4 {words}") == 0
    with av.open("b.mp4") as file:
        track = file.streams.video[0]
        assert (track.cctx.width, track.cctx.height, track.sample_aspect_ratio) == (*result, 1)
    assert numbers_in("b.mp4") == [27]


@pytest.mark.parametrize(
    ("name", "settings", "words", "top_first"),
    [
        ("a.ts", {"options": {"flags": "+ildct", "qp": "4"}}, "", True),
        ("a.mp4", {"options": {"flags": "+ildct", "qp": "4"}}, "", False),
        ("a.mov", {"codec": "v210", "pix_fmt": "yuv422p10le", "field_order": 3}, "", False),
        ("a.avi", {"codec": "ffvhuff"}, "--deinterlace always", True),
    ],
)
def test_interlaced_video_gives_a_frame_for_each_field(upscale, name, settings, words, top_first, capsys):
    frames = []
    for number in range(0, 10, 2):
        rgb = numbered(11 * number, 32, 32)
        rgb[int(top_first) :: 2] = numbered(11 * (number + 1), 32, 16)
        graph = av.filter.Graph()
        source = graph.add_buffer(frame_of(rgb), time_base=MS)
        graph.link_nodes(source, graph.add("setfield", "tff" if top_first else "bff"), graph.add("buffersink"))
        graph.vpush(frame_of(rgb))
        frames.append(graph.vpull())
    clip(name, frames, **settings)
    assert upscale(f"{name} -o out {words}") == 0 and "deinterlaced" in capsys.readouterr().err
    # The first and last fields have no neighbour to show that they move.
    assert numbers_in(f"out/{name}")[1:-1] == [11 * number for number in TEN[1:-1]]
    assert np.diff(times_in(f"out/{name}")).tolist() == [20] * 9
    for frame in frames_in(f"out/{name}")[1:-1]:
        assert not frame.interlaced_frame and np.ptp([colour_at(frame, 0.2, y / 128) for y in range(16, 112)]) < 0.02
    assert upscale(f"{name} -o out --deinterlace never") == 0 and len(frames_in(f"out/{name}")) == 5


def noisy_clip(name, **settings):
    """Four seconds, with a key frame each second, and enough bytes in each frame to damage."""
    noise = np.random.default_rng(0).uniform(-0.01, 0.01, (100, 48, 64, 1))
    frames = [frame_of(numbered(number, 64, 48) + noise[number]) for number in range(100)]
    clip(name, frames, options={"qp": "4", "g": "25", "bf": "0", "sc_threshold": "0"}, **settings)
    with av.open(name) as file:
        return bytearray(Path(name).read_bytes()), [packet.pos for packet in file.demux(video=0)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
@pytest.mark.parametrize("cut", [False, True])
def test_damage_is_named_with_its_time_and_the_rest_is_kept(upscale, name, cut, computed, capsys):
    content, places = noisy_clip(name, muxing={"movflags": "+faststart"} if name == "a.mp4" else {})
    start = places[60] + 300
    content[start:] = b"" if cut else bytes(places[62] - start + 100) + content[places[62] + 100 :]
    Path(name).write_bytes(content)
    for _ in range(2):  # the second run finds the result there, and still tells
        assert upscale(f"{name} -o out --scale 1") == 1
        assert f"{name}: damaged at 0:02." in capsys.readouterr().err
    numbers = numbers_in(f"out/{name}")
    assert numbers[:60] == [*range(60)] and len(computed) <= 100
    if not cut:
        assert numbers[-25:] == [*range(75, 100)]
        times = times_in(f"out/{name}")
        assert name == "a.avi" or times[-1] - times[0] == 99 * 40


def test_a_killed_run_goes_on_and_gives_every_frame_once(upscale, model, computed, capsys):
    times = np.cumsum(np.tile([10, 70, 33], 30)).tolist()
    clip("a.mp4", 90, times, sound="aac", options={"g": "10"})
    script = """
import sys, time, supgan, supgan.cli, supgan_data.pictures.video.encoding as encoding
encoding.SAVE_EVERY_SECONDS, enlarge, done = 0.05, supgan.Upscaler.enlarge_frame, []
def slowly(*arguments):
    done.append(time.sleep(0.01))
    if len(done) == 70:
        print(flush=True)
        time.sleep(600)
    return enlarge(*arguments)
supgan.Upscaler.enlarge_frame = slowly
supgan.cli.main(sys.argv[1:])
"""
    words = ["upscale", "a.mp4", "-o", "out", "--model", str(model), "--device", "cpu"]
    with subprocess.Popen([sys.executable, "-c", script, *words], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.1)
        process.kill()
    assert not find_files("out")
    with open(next(Path("out/.supgan/unfinished").glob("*/packets")), "ab") as packets:
        packets.write(b"half a packet")
    assert upscale("a.mp4 -o out") == 0 and "going on from" in capsys.readouterr().err
    assert 21 <= len(computed) <= 32
    assert numbers_in("out/a.mp4") == [*range(90)] and times_in("out/a.mp4") == times_in("a.mp4")
    assert packets_in("out/a.mp4", audio=0) == packets_in("a.mp4", audio=0)
    assert [path.parent.name for path in Path("out/.supgan").glob("*/*")] == ["records"]


def test_unfinished_work_is_used_only_for_the_same_input_and_settings(upscale, computed):
    clip("a.mp4")
    computed.stop_at = 4
    assert upscale("a.mp4 -o out") == 130
    assert upscale("a.mp4 -o out --strength 0.5") == 0 and len(computed) == 14
    clip("a.mp4", [frame_of(numbered(number + 50)) for number in TEN])
    assert upscale("a.mp4 -o out") == 0 and numbers_in("out/a.mp4") == [number + 50 for number in TEN]


def test_a_full_disk_loses_no_frame(upscale, monkeypatch, capsys):
    def fail_once(self, packets, calls=iter(range(1000)), append=encoding.PacketStore._append):  # noqa: B008
        if next(calls) == 9:
            raise OSError(28, "No space left on device")
        append(self, packets)

    clip("a.mp4")
    monkeypatch.setattr(encoding, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(encoding.PacketStore, "_append", fail_once)
    assert upscale("a.mp4 -o out") == 1 and "out/a.mp4: cannot write: No space" in capsys.readouterr().err
    assert not find_files("out")
    assert upscale("a.mp4 -o out") == 0 and numbers_in("out/a.mp4") == TEN


def test_an_excerpt_has_its_own_name_and_everything_in_step(upscale):
    film("a.mkv")
    assert upscale("a.mkv -o out --start 0:00.4 --length 0.4") == 0
    result = "out/a.0.4s-0.8s.mkv"
    assert numbers_in(result) == [*range(10, 20)] and times_in(result) == [*range(0, 400, 40)]
    assert beep_time(result) == pytest.approx(0.2, abs=0.002)
    assert subtitles_in(result) == [(0, 100, "Grüße"), (200, 200, "Two")]
    assert chapters_in(result) == [("One", 0, 0.1), ("Two", 0.1, 0.4)]


def test_an_excerpt_that_is_given_the_name_of_the_whole_puts_that_aside(upscale, capsys):
    clip("a.mp4")
    assert upscale("a.mp4 -o b.mkv") == upscale("a.mp4 -o b.mkv --length 0.08 --codec ffv1 --quality 9") == 0
    assert numbers_in("b.mkv") == [0, 1] and numbers_in(".supgan/replaced/b.mkv") == TEN
    errors = capsys.readouterr().err
    assert "was the whole video" in errors and "quality is not used" in errors


def test_a_repeated_frame_is_computed_once(upscale, computed):
    numbers = [1, 1, 1, 2, 2, 3, 3, 3]
    clip("a.mkv", [frame_of(numbered(number)) for number in numbers], codec="ffv1")
    assert upscale("a.mkv -o out") == 0
    assert numbers_in("out/a.mkv") == numbers and len(computed) == 3


def test_memory_does_not_grow_with_length(upscale):
    peaks = []
    for frames in (20, 20, 200):
        clip("a.mp4", [frame_of(numbered(number % 100, 64, 48)) for number in range(frames)])
        tracemalloc.start()
        assert upscale("a.mp4 -o out --overwrite") == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 500_000  # 180 more inputs would be 1.7 MB, and their results 27 MB


def test_videos_and_pictures_share_a_folder_and_its_rules(upscale, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    clip("in/a.mp4")
    clip("in/c.mkv")
    clip("in/c.mov")
    Image.new("RGB", (4, 4)).save("in/c.png")
    for _ in range(2):
        assert upscale("in -o out --format mp4 --compare") == 0
    assert capsys.readouterr().out.endswith("0 written to out, 4 already there (--overwrite redoes them).\n")
    assert {"c.mkv.mp4", "c.mov.mp4", "c.png"} < set(find_files("out"))
    sheet = np.array(Image.open("out/c.mov.mp4.compare.png"), int)
    assert np.abs(sheet[-10, [30, 100]] - sheet[-10, [166, 236]]).max() < 4
    assert upscale("in/c.mov -o out/c.mov.mp4 --quality 50") == 0
    assert capsys.readouterr().out.startswith("1 written")
