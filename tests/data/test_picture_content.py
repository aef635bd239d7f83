"""All that a file holds is kept, or the file is refused with the true reason."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from support.pictures import distance, encoded, ramps, tiff

from supgan_data.errors import UserError
from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.formats import FORMATS
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.rgb import read_rgb


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 250, shape).astype(dtype)


STACKS = {
    "five bands": ((8, 9, 5), np.uint16, {"photometric": "minisblack", "planarconfig": "contig"}),
    "two 8-bit bands": ((8, 9, 2), np.uint8, {"planarconfig": "contig", "extrasamples": [0]}),
    "RGB and infrared": ((8, 9, 4), np.uint8, {"photometric": "rgb", "extrasamples": [0]}),
    "RGBA and a mask": ((8, 9, 5), np.uint8, {"photometric": "rgb", "extrasamples": [2, 0]}),
    "volume": ((5, 16, 16), np.uint8, {"volumetric": True, "tile": (16, 16)}),
    "one listed slice": ((5, 8, 9), np.uint16, {"imagej": True, "truncate": True}),
    "hyperstack": ((2, 5, 2, 8, 9), np.uint16, {"imagej": True, "metadata": {"axes": "TZCYX"}}),
    "OME": ((2, 5, 8, 9, 3), np.uint8, {"ome": True, "photometric": "rgb", "metadata": {"axes": "TZYXS"}}),
    "WebP inside": ((8, 9, 3), np.uint8, {"compression": "webp", "compressionargs": {"lossless": True}}),
    "JPEG XL inside": ((8, 9), np.uint8, {"compression": "jpegxl"}),
    "signed": ((8, 9), np.int16, {}),
    "counts": ((8, 9), np.uint32, {}),
    "doubles": ((8, 9), np.float64, {}),
}


@pytest.mark.parametrize("kind", STACKS)
def test_every_band_and_slice_of_a_tiff_is_kept_in_its_type(kind, tmp_path):
    shape, dtype, options = STACKS[kind]
    write_picture(tmp_path / "a.tif", read_picture(tiff(noise(*shape, dtype=dtype), **options)))
    again = tifffile.imread(tmp_path / "a.tif")
    assert again.dtype == dtype and np.array_equal(again, noise(*shape))


def test_bands_are_never_dropped_silently(tmp_path):
    data = tiff(noise(5, 8, 9), photometric="minisblack", planarconfig="separate")
    with pytest.raises(UserError, match="has 5 bands"):
        read_rgb(data)
    with pytest.raises(UserError, match="PNG cannot hold bands"):
        write_picture(tmp_path / "a.png", read_picture(data))


def test_a_page_below_another_is_content_unless_it_is_a_smaller_copy():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(noise(8, 8), subifds=2, metadata=None)
        writer.write(noise(4, 4), subfiletype=1, metadata=None)
        writer.write(noise(6, 6), metadata=None)
    assert [len(frame) for frame in read_picture(file.getvalue()).frames] == [8, 6]


@pytest.mark.parametrize(("raster_type", "first"), [(1, (5000, 9000)), (2, (4988.75, 9007.5))], ids=["area", "point"])
@pytest.mark.parametrize("by_matrix", [False, True])
def test_a_geotiff_covers_the_same_ground_at_another_size(raster_type, first, by_matrix, tmp_path):
    """Pixels of 30 by 20 m. Where the place is a pixel's centre, that of the first new pixel is nearer the corner."""
    tags = [(33550, "d", 3, (30, 20, 0)), (33922, "d", 6, (0, 0, 0, 5000, 9000, 0))]
    if by_matrix:
        tags = [(34264, "d", 16, (30, 0, 0, 5000, 0, -20, 0, 9000, 0, 0, 0, 0, 0, 0, 0, 1))]
    tags += [(34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type)), (34737, "s", 0, "UTM|"), (42113, "s", 0, "-9999")]
    picture = read_picture(tiff(noise(8, 9, dtype=np.int16), extratags=tags))
    picture.frames = [noise(32, 36, 1, dtype=np.float32)]
    write_picture(tmp_path / "a.tif", picture)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        value = file.pages.first.tags.valueof
        if by_matrix:
            across, _, _, x, _, down, _, y = value(34264)[:8]
        else:
            across, down = value(33550)[0], -value(33550)[1]
            x, y = np.subtract(value(33922)[3:5], np.multiply(value(33922)[:2], (across, down)))
        assert (across, down, x, y) == pytest.approx((7.5, -5, *first))
        assert (value(34735)[-1], value(34737), value(42113)) == (raster_type, "UTM|", "-9999")


def test_a_tiff_cut_between_its_pages_is_damaged():
    data = tiff(noise(5, 8, 9), compression="zlib")
    with pytest.raises(UserError, match="pages after the first 2 are missing"):
        read_picture(data[: tifffile.TiffFile(io.BytesIO(data)).pages[2].offset])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".heic", ".gif", ".jp2"])
def test_an_interrupted_download_is_damaged_and_a_padded_file_is_not(suffix, tmp_path):
    write_picture(path := tmp_path / f"a{suffix}", Picture([noise(64, 64, 3)]))
    data = path.read_bytes()
    with pytest.raises(UserError, match="damaged"):
        read_rgb(data[: len(data) * 2 // 3].ljust(len(data), b"\0"))
    assert np.array_equal(read_rgb(data + bytes(2000)), read_rgb(data))


@pytest.mark.parametrize("options", [{"quality": 60}, {"quality": 100}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_with_a_hole_is_damaged_and_one_with_a_cameras_quirks_is_not(mode, options):
    data = encoded(Image.fromarray(noise(96, 96, 3)).convert(mode), "JPEG", **options)
    with pytest.raises(UserError, match="damaged"):
        read_rgb(data[:-1500] + bytes(1024) + data[-476:])
    for quirky in (data[:-2] + bytes(600) + data[-2:], data + b"\0\0\0\x18ftypmp42" + bytes(600) + b"clip"):
        assert np.array_equal(read_rgb(quirky), read_rgb(data))


@pytest.mark.parametrize("side", [300, 1000])
def test_a_flat_webp_is_not_taken_for_an_interrupted_one(side):
    page = np.full((side, side, 3), 255, np.uint8)
    page[:64, :64] = noise(64, 64, 3)
    assert (read_rgb(encoded(page, "WEBP"))[-1] > 250).all()


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    for format in FORMATS.values():
        write_picture(folder / f"a{format.suffixes[0]}", Picture([ramps(4, np.uint16, 12, 14)], dpi=(72, 72)))
    return [path.read_bytes() for path in sorted(folder.iterdir())]


@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4))
def test_any_damage_gives_a_picture_or_a_message(sound_files, changes):
    def small(format, width, height, frames):
        if width * height * frames > 10**6:
            raise UserError("too large for a test")

    for data in map(bytearray, sound_files):
        for place, value in changes:
            data[int(place * min(len(data), 300))] = value
        try:
            assert read_picture(bytes(data), check=small).frames[0].ndim == 3
        except UserError as error:
            assert str(error).startswith("picture: ")


def test_no_damage_to_exif_stops_the_writing(tmp_path):
    exif = Image.Exif()
    exif.update({271: "Leica", 305: "Editor"})
    exif.get_ifd(34665)[33434] = 0.5
    data = encoded(ramps(), "JPEG", exif=exif)
    for place in range(data.index(b"Exif") + 14, data.index(b"\xff\xdb")):
        for value in (0, 1, 2, 5):
            write_picture(tmp_path / "a.jpg", read_picture(data[:place] + bytes([value]) + data[place + 1 :]))
            assert read_rgb(tmp_path / "a.jpg").shape == (40, 48, 3)


def test_a_small_file_of_a_huge_picture_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 31000, 31000, 1, 0, 0, 0, 0)
    small = encoded(ramps(), "PNG")
    with pytest.raises(UserError, match="31000×31000 is over the limit"):
        read_rgb(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("keyword", ["Raw profile type exif", "Raw profile type APP1"])
def test_exif_in_a_pngs_text_turns_it_once(keyword, deep, tmp_path):
    exif = Image.Exif()
    exif.update({274: 6, 315: "Ada"})
    text = PngImagePlugin.PngInfo()
    text.add_text(keyword, f"\nexif\n{len(exif.tobytes()):8}\n{exif.tobytes().hex()}\n", zip=True)
    text.add_text("exif:Orientation", "6")
    data = encoded(ramps(1, np.uint16 if deep else np.uint8)[..., 0], "PNG", pnginfo=text)
    write_picture(tmp_path / "a.png", read_picture(data))
    result = Image.open(tmp_path / "a.png")
    assert (result.size, dict(result.getexif()), list(result.info)) == ((40, 48), {274: 1, 315: "Ada"}, ["exif"])


def test_floats_are_shown_at_their_level_whatever_a_few_pixels_hold():
    pixels = ramps(3, np.float32)
    pixels[0, :4, 0] = 100, np.nan, -3e38, np.inf
    assert distance(read_rgb(tiff(pixels, photometric="rgb"))[1:], ramps()[1:]) <= 1
    heights = ramps(1, np.float32)[..., 0] * 2000
    plain = read_rgb(tiff(heights))
    heights[:15] = -9999
    assert np.array_equal(read_rgb(tiff(heights))[15:], plain[15:])


def test_a_gif_keeps_colours_that_fit_its_palette(tmp_path):
    pixels = noise(16, 16, 3)
    write_picture(tmp_path / "a.gif", Picture([pixels]))
    assert np.array_equal(Image.open(tmp_path / "a.gif").convert("RGB"), pixels)


@pytest.mark.parametrize("suffix", [".tga", ".dds", ".bmp"])
def test_textures_keep_their_alpha(suffix, tmp_path):
    write_picture(path := tmp_path / f"a{suffix}", Picture([ramps(4)], suffix[1:].upper()))
    assert np.array_equal(Image.open(path), ramps(4)) and np.array_equal(read_picture(path).frames[0], ramps(4))


def test_a_tgas_padding_is_not_its_alpha():
    header = struct.pack("<2xB9x2H2B", 2, 1, 1, 32, 0)
    assert read_rgb(header + bytes([30, 20, 10, 0])).tolist() == [[[10, 20, 30]]]


def test_a_dds_keeps_its_mipmaps_and_srgb_mark(tmp_path):
    data = bytearray(encoded(np.full((8, 16, 4), 132, np.uint8), "DDS", pixel_format="BC3"))
    struct.pack_into("<I", data, 28, 5)
    struct.pack_into("<I", data, 128, 78)  # BC3_UNORM_SRGB
    write_picture(path := tmp_path / "a.dds", read_picture(bytes(data)))
    assert "gamma" in Image.open(path).info
    assert path.stat().st_size == 148 + 4 * (128 + 32 + 8 + 2 + 1)
    assert distance(np.frombuffer(path.read_bytes()[-4:], np.uint8), np.full(4, 132)) <= 2
    struct.pack_into("<I", data, 112, 0xFE00)
    with pytest.raises(UserError, match="cube map"):
        read_picture(bytes(data))


def test_a_dds_of_32_bits_without_alpha(tmp_path):
    write_picture(path := tmp_path / "a.dds", Picture([ramps()]))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 80, 0x40)
    assert np.array_equal(read_rgb(bytes(data)), ramps())


def test_pillows_limits_are_lifted_only_while_reading(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    history = PngImagePlugin.PngInfo()
    history.add_text("history", "x" * 2_000_000, zip=True)
    filters = list(warnings.filters)
    assert np.array_equal(read_rgb(encoded(ramps(), "PNG", pnginfo=history)), ramps())
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (10, filters)
