import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from support.pictures import SRGB, distance, encoded, ramps, swapped_profile, tiff

from supgan_data.errors import UserError
from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.formats import FORMATS
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.rgb import read_rgb, write_rgb

Tag = ExifTags.Base
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d tiff:Orientation="%d" dc:creator="Ada"/></x:xmpmeta>'


@pytest.mark.parametrize("suffix", [format.suffixes[0] for format in FORMATS.values()])
def test_rgb_survives_every_format(suffix, tmp_path):
    write_rgb(tmp_path / f"a{suffix}", ramps())
    lossy = suffix in (".jpg", ".gif", ".avif", ".heic")
    result = read_rgb(tmp_path / f"a{suffix}")
    assert distance(result, ramps()) <= (14 if lossy else 0)
    assert result.flags.writeable and result.flags.c_contiguous
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [(".png", np.uint8), (".png", np.uint16), (".jp2", np.uint8), (".jp2", np.uint16)]
    + [(".tif", dtype) for dtype in (np.uint8, np.uint16, np.float32)],
)
def test_depth_and_channels_are_kept(suffix, dtype, channels, tmp_path):
    pixels = ramps(channels, dtype)
    write_picture(tmp_path / f"a{suffix}", Picture([pixels]))
    (result,) = read_picture(tmp_path / f"a{suffix}").frames
    assert result.dtype == dtype
    assert np.array_equal(result, pixels)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("suffix", "error"), [(".ppm", 0), (".heic", 1500)])
def test_deep_ppm_and_heic_stay_deep(suffix, error, channels, tmp_path):
    write_picture(tmp_path / f"a{suffix}", Picture([ramps(channels, np.uint16)]))
    assert distance(read_picture(tmp_path / f"a{suffix}").frames[0], ramps(channels, np.uint16)) <= error


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "deep TIFF", "HEIC"])
def test_pictures_come_out_upright_and_stay_so(kind, orientation, tmp_path):
    stored = Image.fromarray(ramps())
    exif = stored.getexif()
    exif[Tag.Orientation] = orientation
    expected = np.array(ImageOps.exif_transpose(stored))
    if kind == "deep TIFF":
        data = tiff(ramps(3, np.uint16), photometric="rgb", extratags=[(274, "H", 1, orientation)])
    elif kind == "HEIC":
        file = io.BytesIO()
        pillow_heif.encode("RGB", stored.size, stored.tobytes(), file, quality=95, exif=exif.tobytes())
        data = file.getvalue()
    else:
        data = encoded(ramps(), kind, exif=exif.tobytes(), **({} if kind == "TIFF" else {"quality": 95}))
    assert distance(read_rgb(data), expected) < 14
    picture = read_picture(data)
    write_picture(tmp_path / "again", picture, picture.format)
    assert distance(read_rgb(tmp_path / "again"), expected) < 14


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".heic", ".tif", ".16.png"])
def test_metadata_is_kept(suffix, tmp_path):
    exif = Image.Exif()
    exif.update({Tag.Orientation: 6, Tag.Make: "Leica", Tag.Artist: "Ada"})
    exif.get_ifd(ExifTags.IFD.Exif).update({Tag.DateTimeOriginal: "2020:01:02 03:04:05", Tag.ExifImageWidth: 48})
    exif.get_ifd(ExifTags.IFD.GPSInfo)[1] = "N"
    picture = read_picture(encoded(ramps(), "JPEG", exif=exif, icc_profile=SRGB, dpi=(300, 150), xmp=XMP % 6))
    picture.frames = [ramps(3, np.uint16 if "16" in suffix else np.uint8, 96, 80)]
    write_picture(tmp_path / f"a{suffix}", picture)
    again = read_picture(tmp_path / f"a{suffix}")
    assert (again.icc, again.xmp) == (SRGB, XMP % 1)
    assert (again.exif[Tag.Make], again.exif[Tag.Artist], again.exif.get(Tag.Orientation, 1)) == ("Leica", "Ada", 1)
    stored = Image.Exif()
    stored.load(again.exif.tobytes())
    details = stored.get_ifd(ExifTags.IFD.Exif)
    assert (details[Tag.DateTimeOriginal], details[Tag.ExifImageWidth]) == ("2020:01:02 03:04:05", 80)
    assert stored.get_ifd(ExifTags.IFD.GPSInfo) == {1: "N"}
    if suffix in (".jpg", ".png", ".tif", ".16.png"):
        assert again.dpi == pytest.approx((150, 300), abs=0.1)


def test_png_text_and_gamma_and_jpeg_captions_are_kept(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("parameters", "café 写真")
    chunks.add(b"gAMA", struct.pack(">I", 100000))
    write_picture(tmp_path / "a.png", read_picture(encoded(ramps(), "PNG", pnginfo=chunks)))
    assert Image.open(tmp_path / "a.png").info == {"parameters": "café 写真", "gamma": 1.0}
    iptc = b"Photoshop 3.0\x008BIM\x04\x04\0\0\0\0\0\x08\x1c\x02\x78\0\x03Sea"
    segment = b"\xff\xed" + struct.pack(">H", len(iptc) + 2) + iptc
    write_picture(tmp_path / "a.jpg", read_picture(encoded(ramps(), "JPEG", extra=segment, comment=b"hello")))
    assert segment in (tmp_path / "a.jpg").read_bytes()
    assert Image.open(tmp_path / "a.jpg").info["comment"] == b"hello"


def test_a_profile_is_applied_where_it_cannot_be_kept(tmp_path):
    data = encoded(ramps(), "PNG", icc_profile=swapped_profile())
    assert distance(read_rgb(data), ramps()[..., ::-1]) <= 1
    write_picture(tmp_path / "a.bmp", read_picture(data))
    assert distance(np.array(Image.open(tmp_path / "a.bmp")), ramps()[..., ::-1]) <= 1


@pytest.mark.filterwarnings("error")
def test_damaged_metadata_does_not_stop_a_picture(tmp_path):
    for exif in (b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\x09\0\x0f\x01"):
        data = encoded(ramps(), "JPEG", exif=exif, icc_profile=b"junk", quality=95)
        assert distance(read_rgb(data), ramps()) < 8
        write_picture(tmp_path / "a.jpg", read_picture(data))


def test_hidden_pixels_never_show(tmp_path):
    pixels = np.array([[[10, 20, 30, 0], [0, 100, 200, 255], [0, 0, 0, 51]]], np.uint8)
    expected = [[[255, 255, 255], [0, 100, 200], [204, 204, 204]]]
    assert read_rgb(encoded(pixels, "PNG")).tolist() == expected
    assert read_rgb(encoded(pixels[..., :3], "PNG", transparency=(10, 20, 30)))[0, 0].tolist() == [255] * 3
    write_picture(tmp_path / "a.bmp", Picture([pixels]))
    assert np.array(Image.open(tmp_path / "a.bmp")).tolist() == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiff(ramps(3, np.uint16), photometric="rgb", compression="lzw", predictor=True),
        lambda: tiff(ramps(3, np.uint16).transpose(2, 0, 1), photometric="rgb", planarconfig="separate", byteorder=">"),
        lambda: tiff(ramps(3, np.uint16) >> 4, photometric="rgb", bitspersample=12),
        lambda: tiff(ramps(3, np.float32).astype(np.float64), photometric="rgb"),
        lambda: tiff(ramps(4, np.uint16), photometric="rgb", extrasamples=["unspecified"]),
        lambda: tiff(ramps(), photometric="rgb", bigtiff=True, tile=(16, 16)),
        lambda: tiff(np.dstack([~ramps(3, np.uint16), ramps(1, np.uint16) * 0]), photometric="separated"),
        lambda: encoded(Image.fromarray(ramps()).convert("CMYK"), "TIFF"),
        lambda: encoded(Image.fromarray(ramps()).convert("CMYK"), "JPEG", quality=100),
        lambda: encoded(Image.fromarray(ramps()).convert("LAB"), "TIFF"),
        lambda: b"P6 48 40 1023 " + (ramps(3, np.uint16) >> 6).astype(">u2").tobytes(),
        lambda: cv2.imencode(".png", ramps(3, np.uint16)[..., ::-1])[1].tobytes(),
        lambda: encoded(
            ramps(), "MPO", save_all=True, append_images=[Image.new("L", (8, 8))], quality=100, subsampling=0
        ),
    ],
)
def test_one_picture_stored_in_many_ways_reads_the_same(make):
    try:
        data = make()
    except NotImplementedError as error:
        pytest.skip(f"this version of imagecodecs cannot write the test's file ({error})")
    assert len(read_picture(data).frames) == 1
    assert np.abs(read_rgb(data).astype(int) - ramps()).mean() < 1


def test_deep_grey_is_scaled_by_its_depth_and_not_by_its_content():
    assert read_rgb(imagecodecs.png_encode(np.full((2, 2), 255, np.uint16))).max() == 1
    assert read_rgb(tiff(np.zeros((2, 2), np.uint16), photometric="miniswhite")).min() == 255
    assert read_rgb(tiff(np.array([[0, 100, 255]], np.float32)))[0, :, 0].tolist() == [0, 100, 255]


def test_premultiplied_alpha_is_undone():
    data = tiff(np.array([[[5000, 10000, 0, 13107]]], np.uint16), photometric="rgb", extrasamples=["assocalpha"])
    assert read_picture(data).frames[0].tolist() == [[[25000, 50000, 0, 13107]]]


@pytest.mark.parametrize("plays", [0, 1, 3])
@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_an_animation_keeps_its_frames_times_and_transparency(suffix, plays, tmp_path):
    frames = np.zeros((3, 12, 12, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[:, 4 * index : 4 * index + 4] = (200, 50 * index, 0, 255)  # a bar that must leave no trail
    write_picture(tmp_path / f"a{suffix}", Picture(list(frames), durations=[50, 200, 30], plays=plays))
    again = read_picture(tmp_path / f"a{suffix}")
    assert (again.durations, again.plays) == ([50, 200, 30], plays)
    assert np.array_equal(np.stack(again.frames) * (frames[..., 3:] > 0), frames)
    assert np.array_equal(np.stack(again.frames)[..., 3], frames[..., 3])


def test_tiff_pages_may_differ(tmp_path):
    pages = [ramps(3), ramps(1, np.uint16, 10, 20), ramps(1, np.uint8, 7, 5)]
    write_picture(tmp_path / "a.tif", Picture(pages))
    assert all(np.array_equal(a, b) for a, b in zip(read_picture(tmp_path / "a.tif").frames, pages, strict=True))
    with pytest.raises(UserError, match="different sizes"):
        write_picture(tmp_path / "a.gif", Picture(pages))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", [format.suffixes[0] for format in FORMATS.values()])
def test_a_truncated_file_is_refused_by_name(suffix, dtype, tmp_path):
    path = tmp_path / f"cut{suffix}"
    write_picture(path, Picture([np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (64, 64, 3), dtype)]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=f"cut{suffix}: .*damaged"):
        read_rgb(path)


def test_other_bad_files_name_their_cause(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 40000, 40000, 8, 2, 0, 0, 0)
    small = encoded(ramps(), "PNG")
    for source, cause in [
        (b"", "empty"),
        (b"<html>404</html>", "not a picture"),
        (tmp_path / "gone.png", "No such file"),
        (tiff(np.array([[np.nan]], np.float32)), "NaN"),
        (small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:], "limit"),
    ]:
        with pytest.raises(UserError, match=cause):
            read_rgb(source)
