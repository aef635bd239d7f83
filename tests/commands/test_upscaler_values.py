"""Values come out as they went in, with a model that shifts, tints and roughens all that it is given."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support.networks import nearest_network, saved
from support.pictures import ramps

from supgan import Upscaler, UserError


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    torch.manual_seed(0)
    net = nearest_network()
    net.body[-1].bias.data = torch.cat([cast + 0.02 * torch.randn(16) for cast in (-0.08, 0.02, -0.03)])
    torch.nn.init.normal_(net.body[-1].weight, std=0.01)
    return Upscaler(saved(net, tmp_path_factory.mktemp("careless")), device="cpu")


def scene(height=70, width=40):
    return ramps(1, np.float32, height, width)[..., 0] + np.random.default_rng(0).random((height, width), "f") / 20


def cells():
    pixels = np.random.default_rng(0).normal(100, 5, (70, 40))
    pixels[50:60, 10:20] += 50000 * scene(10, 10)
    return pixels.astype(np.uint16)


def reduced(pixels):
    return pixels.reshape(len(pixels) // 4, 4, pixels.shape[1] // 4, 4, *pixels.shape[2:]).mean((1, 3))


MEASUREMENTS = {
    "ten bits in sixteen": (scene() * 1023).astype(np.uint16),
    "a narrow band": (30000 + scene() * 300).astype(np.uint16),
    "a dark colour scan": np.dstack([scene() * gain for gain in (4000, 900, 0)]).astype(np.uint16),
    "faint floats": scene() * 1e-3,
    "heights": 1000 + scene() * 50,
    "depths": -300 * scene(),
    "HDR": np.exp(10 * scene() - 6),
    "photon counts": np.random.default_rng(0).poisson(3 * scene()).astype(np.uint16),
    "cells": cells(),
    "flat": np.full((70, 40), 478, np.uint16),
}


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_dark_and_narrow_pictures_keep_their_level_and_contrast(careless, kind):
    pixels = MEASUREMENTS[kind]
    result = careless(pixels)
    assert result.dtype == pixels.dtype
    np.testing.assert_allclose(reduced(result), pixels, rtol=1e-5, atol=0.5 if pixels.dtype == np.uint16 else 0)
    assert result.std() == pytest.approx(pixels.std(), rel=0.1)
    assert result[:160].std() == pytest.approx(pixels[:40].std(), rel=0.45)  # beside the cells too
    assert result.min() >= 0 or pixels.min() < 0


def test_a_stretched_picture_gains_the_models_detail(careless):
    pixels = MEASUREMENTS["heights"]
    assert np.abs(careless(pixels) - pixels.repeat(4, 0).repeat(4, 1)).mean() > 0.2


@pytest.mark.parametrize("kind", ["photo", "heights", "faint floats"])
@pytest.mark.parametrize("mark", [1e5, -9999, -3.4e38, np.nan, np.inf])
@pytest.mark.parametrize("where", [np.s_[3:4, 5:6], np.s_[:8, :]], ids=["pixel", "area"])
def test_outliers_stay_as_they_are_and_leave_the_rest_alone(careless, kind, mark, where):
    pixels = MEASUREMENTS.get(kind, scene())
    marked = pixels.copy()
    marked[where] = mark
    result, inside = careless(marked), (marked != pixels).repeat(4, 0).repeat(4, 1)
    np.testing.assert_array_equal(result[inside], np.float32(mark))
    assert np.abs(result - careless(pixels))[~inside].max() < 0.05 * np.ptp(pixels)


def test_extremes_on_a_flat_picture_stay_in_their_place(careless):
    pixels = np.full((20, 20), 0.37, np.float32)
    pixels[5, 5], pixels[9, 9] = 3e38, -3e38
    assert np.array_equal(careless(pixels), pixels.repeat(4, 0).repeat(4, 1))


def test_eight_bits_give_one_result_in_any_type(careless):
    dark = (scene() * 30).astype(np.uint8) + 40
    assert np.abs(careless(dark / 255) * 255 - careless(dark)).max() < 0.51
    assert np.abs(careless(dark * np.uint16(257)) / 257 - careless(dark)).max() < 0.51


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_black_and_white_in_rgb_gains_no_tint(careless, dtype):
    grey = ramps(1, dtype, 70)
    result = careless(grey.repeat(3, 2))
    assert not np.ptp(result, axis=2).any()
    np.testing.assert_allclose(result[..., :1], careless(grey), atol=1e-6 if dtype == np.float32 else 1)


def test_the_slight_tint_of_a_lossy_file_neither_grows_nor_goes(careless):
    result = careless(ramps(1) // 2 + np.array([60, 62, 61], np.uint8)).astype(int)
    assert (result - result[..., :1] == (0, 2, 1)).all()


def test_every_band_is_enlarged(careless, tmp_path):
    bands = np.dstack([scene() * 100 + 1000 * band for band in range(5)]).astype(np.int16)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    careless.upscale_file(tmp_path / "a.tif", tmp_path / "b.tif")
    result = tifffile.imread(tmp_path / "b.tif")
    assert result.dtype == np.int16 and np.abs(reduced(result) - bands).max() <= 0.5
    with pytest.raises(UserError, match=r"a\.tif: PNG cannot hold bands"):
        careless.upscale_file(tmp_path / "a.tif", tmp_path / "b.png")


def test_a_stated_no_data_value_is_never_blended(careless, tmp_path):
    heights = (scene() * 2000 + 5).astype(np.int16)
    heights[30:40, 20:] = 0
    tifffile.imwrite(tmp_path / "a.tif", heights, extratags=[(42113, "s", 0, "0")])
    careless.upscale_file(tmp_path / "a.tif", tmp_path / "b.tif")
    result = tifffile.imread(tmp_path / "b.tif")[110:170, 70:]
    assert np.count_nonzero(result == 0) == 40 * 80 and result[result != 0].min() > 700


def test_bright_and_dark_slices_keep_their_levels_alike(careless, tmp_path):
    stack = np.stack([scene() * gain for gain in (60000, 900)]).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack)
    careless.upscale_file(tmp_path / "a.tif", tmp_path / "b.tif")
    assert tifffile.imread(tmp_path / "b.tif").mean((1, 2)) == pytest.approx(stack.mean((1, 2)), abs=0.1)


@pytest.mark.parametrize("suffix", ["tga", "dds"])
def test_a_texture_keeps_the_colours_under_its_alpha(careless, suffix, tmp_path):
    texture = ramps(4)
    texture[:, :30, 3] = 0
    Image.fromarray(texture).save(tmp_path / f"a.{suffix}")
    careless.upscale_file(tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}")
    assert np.array_equal(np.array(Image.open(tmp_path / f"b.{suffix}"))[..., :3], careless(ramps()))
