import struct

import numpy as np
import pytest
import tifffile
from basicsr.utils.registry import DATASET_REGISTRY
from PIL import Image, ImageCms, ImageSequence

from supgan import Upscaler, UserError
from supgan.cli import main
from supgan_data.batching.foreign import ForeignDataset
from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.levels import is_ordinary
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.profiles import ADOBE_RGB_POINTS, profile_of_gamma
from supgan_data.pictures.rgb import SampleReader, read_rgb

GREY = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_ten_and_twelve_bits_stored_in_sixteen_are_not_black(tmp_path, white):
    tifffile.imwrite(tmp_path / "a.tif", np.rint(GREY * (white / 255)).astype(np.uint16))
    assert np.array_equal(read_rgb(tmp_path / "a.tif")[..., 0], GREY)


@pytest.mark.parametrize(
    ("reference", "other", "shown"),
    [
        (GREY * np.float32(8), GREY * np.float32(4), GREY / 2),
        (GREY * np.int16(8), GREY * np.uint16(8), GREY),
        (GREY // 2, np.float32(GREY // 2), GREY // 2),
        (GREY // 20, GREY // 20 * np.uint16(256) + 3, GREY // 20),
        (GREY, GREY * np.uint16(16), GREY),
        (GREY * np.uint16(257), GREY / np.float32(255), GREY),
    ],
    ids=["floats", "signed", "floats of 255", "dark in 16 bits", "12 bits", "floats of 1"],
)
def test_a_pair_is_scaled_by_its_reference(tmp_path, reference, other, shown):
    tifffile.imwrite(tmp_path / "a.tif", reference)
    tifffile.imwrite(tmp_path / "b.tif", other)
    reader = SampleReader()
    reader.read(tmp_path / "a.tif")
    assert np.abs(reader.read(tmp_path / "b.tif")[..., 0] - np.float32(shown)).max() <= 1


@pytest.mark.parametrize("kind", ["FourPatchDataset", "ImageFolderDataset", "PairedImageDataset", "prepare"])
def test_deep_pairs_share_one_range(tmp_path, kind):
    truth = np.float32(GREY) * 3
    for name, pixels in {"gt": truth, "lq": truth.reshape(8, 4, 8, 4).mean((1, 3))}.items():
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", pixels)
    roots = {"dataroot_gt": str(tmp_path / "gt"), "dataroot_lq": str(tmp_path / "lq")}
    block = roots | {"type": kind, "scale": 4, "gt_size": 32, "phase": "val", "io_backend": {"type": "disk"}}
    if kind == "prepare":
        assert main(f"prepare {tmp_path}/gt {tmp_path}/out --lq {tmp_path}/lq --size 32 --keep-all".split()) == 0
        gt, lq = (read_rgb(next(tmp_path.glob(f"out/{name}/*.png"))).mean() for name in ("gt", "lq"))
    else:
        dataset = DATASET_REGISTRY.get(kind)(block)
        sample = (ForeignDataset(dataset, False, our_decoder=True) if kind == "PairedImageDataset" else dataset)[0]
        gt, lq = (float(sample[key].float().mean()) for key in ("gt", "lq"))
    assert lq == pytest.approx(gt, rel=0.01)


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif", ".heic"])
def test_frames_that_are_not_read_are_named(tmp_path, suffix):
    reader = SampleReader()
    for name, frames in {"one": [GREY], "two": [GREY, GREY.T]}.items():
        write_picture(tmp_path / f"{name}{suffix}", Picture([frame[..., None].repeat(3, 2) for frame in frames]))
        reader.read(tmp_path / f"{name}{suffix}")
    assert reader.skipped == [f"all frames of {tmp_path / 'two'}{suffix} but the first."]


def test_every_use_of_a_stack_says_that_it_takes_one_frame(run, capsys):
    for folder in ("photos", "val"):
        tifffile.imwrite(f"{folder}/stack.tif", np.stack([GREY, GREY.T]))
    assert run("train:total_iter=3") == 0
    assert "Skipped all frames of photos/stack.tif but" in run.log
    assert "val: Skipped all frames of val/stack.tif but" in run.log
    for command in ("score val --reference val --metrics psnr", "prepare val out --size 32"):
        assert main(command.split()) == 0 and "Skipped all frames of val/stack.tif but" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["a.jpg", "a.tif"])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif", ".heic"])
def test_a_copyright_sign_survives_in_exif(tmp_path, source, suffix):
    credit, lens = "© Zoë 山田".encode(), "ƒ/2".encode()
    exif = Image.Exif()
    exif[33432] = credit
    exif.get_ifd(0x8769)[42036] = "????"
    Image.fromarray(GREY).save(tmp_path / "a.jpg", exif=exif.tobytes().replace(b"????", lens))
    tifffile.imwrite(tmp_path / "a.tif", GREY, extratags=[(33432, "s", 0, credit, True)])
    write_picture(tmp_path / f"b{suffix}", read_picture(tmp_path / source))
    written = (tmp_path / f"b{suffix}").read_bytes()
    assert credit in written and (source == "a.tif" or lens in written)


def test_profiles_in_jpeg_2000_and_bmp_count_as_in_png(tmp_path):
    icc, image = profile_of_gamma(1.0, ADOBE_RGB_POINTS), Image.fromarray(np.dstack([GREY, GREY.T, GREY]))
    image.save(tmp_path / "a.png", icc_profile=icc)
    image.save(tmp_path / "a.jp2")
    before, _, after = (tmp_path / "a.jp2").read_bytes().partition(b"jp2h")
    boxes = after[:22] + struct.pack(">I", 11 + len(icc)) + b"colr\2\0\0" + icc
    jp2 = before[:-4] + struct.pack(">I", 8 + len(boxes)) + b"jp2h" + boxes + after[37:]
    rows = np.array(image)[::-1, :, ::-1].tobytes()
    header = struct.pack("<IiiHH40x4s52xII4x", 124, 32, 32, 1, 24, b"DEBM", 124 + len(rows), len(icc))
    bmp = struct.pack("<2s8xI", b"BM", 138) + header + rows + icc
    assert all(np.array_equal(read_rgb(file), read_rgb(tmp_path / "a.png")) for file in (jp2, bmp))


def test_twelve_bits_in_sixteen_are_not_crushed_into_heics_ten(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY * np.uint16(16))
    with pytest.raises(UserError, match="would be black in HEIF"):
        Upscaler().upscale_file(tmp_path / "a.tif", tmp_path / "a.heic")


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
