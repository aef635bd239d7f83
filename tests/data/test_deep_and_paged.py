import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageSequence

from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.levels import is_ordinary
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.rgb import read_rgb, read_rgb_pair

GREY = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_ten_and_twelve_bits_stored_in_sixteen_are_not_black(tmp_path, white):
    tifffile.imwrite(tmp_path / "a.tif", np.rint(GREY * (white / 255)).astype(np.uint16))
    assert np.array_equal(read_rgb(tmp_path / "a.tif")[..., 0], GREY)


def test_a_pair_is_scaled_by_its_reference(tmp_path):
    tifffile.imwrite(tmp_path / "half.tif", GREY * np.float32(4))
    tifffile.imwrite(tmp_path / "whole.tif", GREY * np.float32(8))
    half, whole = read_rgb_pair(tmp_path / "half.tif", tmp_path / "whole.tif")
    assert np.array_equal(whole[0], GREY) and np.abs(half[0].numpy() - GREY / 2).max() <= 0.5


def test_tiny_floats_are_not_taken_for_eight_bits():
    assert is_ordinary(GREY[..., None] / np.float32(255)) and not is_ordinary(GREY[..., None] * np.float32(1e-9))


def test_a_texture_is_not_laid_over_white(tmp_path):
    Image.new("RGBA", (4, 4), (10, 20, 30, 0)).save(tmp_path / "a.tga")
    assert read_rgb(tmp_path / "a.tga")[0, 0].tolist() == [10, 20, 30]


@pytest.mark.parametrize("axes", ["TYX", "ZYX", "CYX"])
def test_a_stack_keeps_its_one_axis(tmp_path, axes):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([GREY] * 5), imagej=True, metadata={"axes": axes})
    write_picture(tmp_path / "b.tif", read_picture(tmp_path / "a.tif"))
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert (file.series[0].axes, file.series[0].shape) == (axes, (5, 32, 32))


def test_later_pages_keep_their_own_profile_and_resolution(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(GREY, resolution=(600, 600))
        file.write(np.dstack([GREY] * 3), resolution=(150, 150), iccprofile=profile)
    write_picture(tmp_path / "b.tif", read_picture(tmp_path / "a.tif"))
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert [(page.resolution[0], page.iccprofile) for page in file.pages] == [(600, None), (150, profile)]


@pytest.mark.parametrize(("rate", "expected"), [(30, [30, 40, 30]), (60, [20, 20, 20])])
def test_frame_times_are_rounded_for_gif(tmp_path, rate, expected):
    frames = [np.full((4, 4, 3), 50 * index, np.uint8) for index in range(3)]
    write_picture(tmp_path / "a.gif", Picture(frames, durations=[1000 / rate] * 3))
    assert [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open(tmp_path / "a.gif"))] == expected
