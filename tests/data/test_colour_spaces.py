"""However a file states its colours, they look the same afterwards."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from support.pictures import SRGB, distance, encoded, ramps, swapped_profile

from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.rgb import read_rgb

ORANGE = np.full((16, 16, 3), (200, 120, 60), np.uint8)
# Linear Display P3 and Adobe RGB to linear sRGB, from the matrices of CSS Color 4.
FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
FROM_ADOBE = [[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]]


def levels(light):
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


P3_ORANGE = levels(((ORANGE / 255 + 0.055) / 1.055) ** 2.4 @ np.transpose(FROM_P3))


def png(pixels, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, body in chunks.items():
        info.add(name.encode(), body)
    return encoded(pixels, "PNG", pnginfo=info)


def heic(pixels, mode="RGB", **options):
    file = io.BytesIO()
    pillow_heif.encode(mode, pixels.shape[1::-1], pixels.tobytes(), file, quality=-1, **options)
    return file.getvalue()


def adobe_rgb_jpeg():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base.ColorSpace: 65535, ExifTags.IFD.Interop: {1: "R03"}})
    return encoded(ORANGE, "JPEG", exif=exif, quality=100)


P3_POINTS = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
FILES = {
    "AVIF nclx": (lambda: bytes(imagecodecs.avif_encode(ORANGE, 100, primaries=12, transfer=13)), P3_ORANGE),
    "HEIC nclx": (lambda: heic(ORANGE, color_primaries=12, transfer_characteristics=13), P3_ORANGE),
    "cICP": (lambda: png(ORANGE, cICP=bytes([12, 13, 0, 1])), P3_ORANGE),
    "gAMA": (lambda: png(ORANGE, gAMA=struct.pack(">I", 100000)), levels(ORANGE / 255)),
    "grey gAMA": (lambda: png(ORANGE[..., 2], gAMA=struct.pack(">I", 100000)), levels(ORANGE[..., [2] * 3] / 255)),
    "cHRM": (lambda: png(ORANGE, cHRM=P3_POINTS), levels((ORANGE / 255) ** 2.2 @ np.transpose(FROM_P3))),
    "Adobe RGB camera": (adobe_rgb_jpeg, levels((ORANGE / 255) ** 2.2 @ np.transpose(FROM_ADOBE))),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_colour_space_without_a_profile_is_kept_or_converted(kind, tmp_path):
    make, expected = FILES[kind]
    data = make()
    assert distance(read_rgb(data), expected) <= 2
    for suffix in ("png", "jpg", "webp", "avif", "heic", "tif", "bmp"):
        write_picture(tmp_path / f"a.{suffix}", read_picture(data))
        assert distance(read_rgb(tmp_path / f"a.{suffix}"), expected) <= 5, suffix


@pytest.mark.parametrize(
    "chunks",
    [
        {"gAMA": struct.pack(">I", 45455)},
        {"gAMA": struct.pack(">I", 100000), "sRGB": b"\0"},
        {"gAMA": struct.pack(">I", 100000), "cICP": bytes([1, 13, 0, 1])},
        {"gAMA": bytes(4), "cHRM": bytes(32)},
    ],
)
def test_chunks_that_mean_srgb_or_nothing_change_no_pixel(chunks):
    assert np.array_equal(read_rgb(png(ramps(), **chunks)), ramps())


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_shows_a_grey_card_as_middle_grey(transfer):
    """ITU-R BT.2408 puts 18% grey at 38% of both signals, which is 26 cd/m² beside a white of 203."""
    data = png(np.full((2, 2, 3), round(255 * 0.38), np.uint8), cICP=bytes([9, transfer, 0, 1]))
    assert np.abs(read_rgb(data) - levels(np.array(26 / 203))).max() < 2


def test_deep_linear_light_keeps_its_shadows():
    data = bytes(imagecodecs.png_encode(np.array([[40, 80, 120]], np.uint16)))
    linear = png(ORANGE, gAMA=struct.pack(">I", 100000))[33:49]
    assert read_rgb(data[:33] + linear + data[33:])[0, :, 0].tolist() == [2, 4, 6]


@pytest.mark.parametrize("name", [b"\xa9 Ada 2020", b"sRGB IEC61966-2.1 (Linear)"])
def test_a_profile_is_applied_whatever_its_name(name):
    profile = bytearray(swapped_profile())
    entry = profile.index(b"desc")
    description = b"desc\0\0\0\0" + struct.pack(">I", len(name) + 1) + name.ljust(116, b"\0")
    profile[entry + 4 : entry + 12] = struct.pack(">II", len(profile), len(description))
    profile[:4] = struct.pack(">I", len(profile) + len(description))
    assert distance(read_rgb(encoded(ramps(), "PNG", icc_profile=bytes(profile + description))), ramps()[..., ::-1]) < 2
    assert np.array_equal(read_rgb(encoded(ramps(), "PNG", icc_profile=SRGB)), ramps())


def test_white_of_ten_bit_heic_is_white():
    data = heic(np.full((16, 16, 3), 65535, np.uint16), "RGB;16")
    assert (read_picture(data).frames[0] == 65535).all()


def test_an_hdr_avif_is_read_at_its_depth_and_stays_hdr(tmp_path):
    pixels = ramps(3, np.uint16) >> 6
    picture = read_picture(bytes(imagecodecs.avif_encode(pixels, 100, bitspersample=10, primaries=9, transfer=16)))
    assert distance(picture.frames[0] >> 6, pixels) <= 2
    write_picture(tmp_path / "a.avif", picture)
    assert b"colrnclx\0\x09\0\x10" in (tmp_path / "a.avif").read_bytes()
    assert distance(np.array(Image.open(tmp_path / "a.avif")), ramps()) < 10
