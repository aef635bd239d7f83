import ctypes
import platform
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support.clips import clip, frame_of

from supgan_data.errors import UserError
from supgan_data.pictures.video.training import distinct_frames, video_damage

PHOTOS = sorted((Path(__file__).parents[2] / "supgan/samples/photos").iterdir())


def photo(index, size=(96, 64)):
    return np.array(Image.open(PHOTOS[index]).convert("RGB").resize(size))


def blurred(pixels, sigma):
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def write(path, seconds, **settings):
    """Five frames for each second."""
    frames = [frame_of(pixels / 255) for second in seconds for pixels in second]
    return clip(path, frames, [200 * index for index in range(len(frames))], pix_fmt="yuv444p", **settings)


def test_the_sharpest_frame_of_each_distinct_scene_is_taken(tmp_path):
    a, b, c = (photo(index) for index in range(3))
    soft = blurred(a, 0.8)
    seconds = [[soft, soft, a, soft, soft], [a * 0] * 5, [b] * 5, [a * 0.7] * 5, [blurred(c, 2)] * 5, [b] * 5]
    stills = list(distinct_frames(write(tmp_path / "a.mkv", seconds, codec="ffv1")))
    assert [float(still.time) for still in stills] == [0.4, 2]
    for still, expected in zip(stills, (a, b), strict=True):
        assert still.pixels.dtype == np.uint8 and np.abs(still.pixels - expected.astype(int)).max() <= 2


def test_a_damaged_video_gives_its_sound_frames_and_is_named(tmp_path):
    options = {"qp": "10", "g": "5", "bf": "0", "sc_threshold": "0"}
    path = write(tmp_path / "a.mp4", [[photo(index)] * 5 for index in (0, 1, 3)], options=options)
    with av.open(path) as file, open(path, "r+b") as content:
        key_frame = list(file.demux(video=0))[5]
        content.seek(key_frame.pos + key_frame.size // 2)
        content.write(bytes(200))
    times = []
    with pytest.raises(UserError, match=r"a\.mp4: damaged at 0:01\.00"):
        times.extend(int(still.time) for still in distinct_frames(path))
    assert times == [0, 2]


def test_hdr_is_refused(tmp_path):
    with pytest.raises(UserError, match="HDR"):
        list(distinct_frames(write(tmp_path / "a.mp4", [[photo(0)]], color_trc=16)))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc to fill new memory")
def test_codec_damage_does_not_depend_on_what_was_in_memory():
    pixels, results, libc, perturb = photo(1, (101, 37)), set(), ctypes.CDLL(None), -6
    for filling in (255, 1, 128, 0):  # 0 turns it off again
        libc.mallopt(perturb, filling)
        results.add(b"".join(video_damage(pixels, seed).tobytes() for seed in range(14)))
    assert len(results) == 1


def test_codec_damage_is_seeded_and_keeps_the_picture_in_place(capfd):
    pixels = photo(1, (101, 37))
    results = [video_damage(pixels, seed) for seed in range(14)]
    assert len({result.tobytes() for result in results}) == len(results) and not capfd.readouterr().err
    for seed, result in enumerate(results):
        assert np.array_equal(result, video_damage(pixels, seed))
        moved = [np.roll(pixels, shift, (0, 1)) for shift in ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))]
        errors = [np.abs(result - other.astype(int)).mean() for other in moved]
        assert np.argmin(errors) == 0 and 1.5 < errors[0] < 16
        assert np.abs(result.mean((0, 1)) - pixels.mean((0, 1))).max() < 2
