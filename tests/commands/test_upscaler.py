import shutil

import cv2
import numpy as np
import pytest
import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.networks import nearest_network, random_network, saved
from torch.nn import functional as F

from supgan import Upscaler
from supgan_data.errors import UserError
from supgan_data.pictures.rgb import read_rgb
from supgan_model.faces import restorer


def noise(*shape, dtype=np.uint8):
    random = np.random.default_rng(0)
    return (
        random.random(shape).astype(dtype)
        if dtype == np.float32
        else random.integers(1, np.iinfo(dtype).max, shape, dtype)
    )


def repeated(pixels, scale=4):
    return pixels.repeat(scale, 0).repeat(scale, 1)


@pytest.fixture(scope="module")
def nearest(tmp_path_factory):
    return saved(nearest_network(), tmp_path_factory.mktemp("nearest"))


@pytest.fixture(scope="module")
def upscaler(nearest):
    return Upscaler(nearest, device="cpu", tile=16)


@given(st.integers(1, 50), st.integers(1, 50), st.integers(1, 4), st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_values_pass_through_exactly_at_every_size_and_depth(upscaler, height, width, channels, dtype):
    image = noise(height, width, channels, dtype=dtype)
    result = upscaler(image)
    colours = 3 if channels > 2 else 1
    assert (result.shape, result.dtype) == ((4 * height, 4 * width, channels), dtype)
    np.testing.assert_allclose(result[..., :colours], repeated(image)[..., :colours], atol=1e-6)
    assert np.array_equal(image, noise(height, width, channels, dtype=dtype))


@given(height=st.integers(1, 60), width=st.integers(1, 60), tile=st.integers(4, 40))
def test_the_tile_size_does_not_change_the_result(tmp_path_factory, height, width, tile):
    net, image = random_network("compact_x3"), torch.rand(1, 3, height, width)
    result = Upscaler(saved(net, tmp_path_factory.mktemp("net")), device="cpu", tile=tile)(image)
    torch.testing.assert_close(result, net(image).clamp(0, 1))


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0.1, 9), st.integers(1, 4))
def test_any_final_scale(nearest, height, width, scale, channels):
    flat = np.array([90, 200, 30, 120], np.uint8)[:channels]
    result = Upscaler(nearest, device="cpu", scale=scale)(np.tile(flat, (height, width, 1)))
    assert result.shape[:2] == pytest.approx((max(height * scale, 1), max(width * scale, 1)), abs=0.5001)
    assert (result == flat).all()


def test_a_smaller_scale_averages_the_models_output(nearest):
    image = noise(9, 7, 3)
    assert np.array_equal(Upscaler(nearest, device="cpu", scale=2)(image), repeated(image, 2))


@pytest.mark.parametrize(
    ("box", "landscape", "portrait"),
    [
        ({"width": 100}, (100, 67), (100, 150)),
        ({"height": 15}, (23, 15), (10, 15)),
        ({"width": 90, "height": 90}, (90, 60), (60, 90)),
    ],
)
def test_results_are_fitted_to_a_size_in_their_own_shape(nearest, box, landscape, portrait):
    upscaler = Upscaler(nearest, device="cpu", **box)
    assert upscaler(noise(20, 30, 3)).shape[1::-1] == upscaler.output_size(30, 20) == landscape
    assert upscaler(noise(30, 20, 4)).shape[1::-1] == portrait
    assert upscaler.enlarge_frame(noise(30, 20, 3), (64, 48)).shape == (48, 64, 3)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("strength", [0, 0.25])
def test_strength_mixes_the_result_with_bicubic_across_tiles(nearest, strength, channels):
    image = noise(70, 25, channels, dtype=np.float32)
    bicubic = F.interpolate(torch.from_numpy(image).permute(2, 0, 1)[None], scale_factor=4, mode="bicubic")
    expected = strength * repeated(image) + (1 - strength) * bicubic[0].permute(1, 2, 0).clamp(0, 1).numpy()
    np.testing.assert_allclose(Upscaler(nearest, device="cpu", tile=8, strength=strength)(image), expected, atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"scale": 2, "width": 9}, {"height": 0}, {"strength": 1.1}, {"strength": float("nan")}]
)
def test_bad_settings_are_refused(nearest, settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        Upscaler(nearest, **settings)


def test_the_fingerprint_follows_weights_and_settings_but_not_paths(nearest, upscaler, tmp_path):
    copy = shutil.copy(nearest, tmp_path / "copy.pth")
    assert Upscaler(copy, scale=4.0).fingerprint == upscaler.fingerprint
    changes = [{}, {"scale": 2}, {"width": 2}, {"height": 2}, {"strength": 0.5}, {"match_color": True}]
    others = [Upscaler(nearest, **change) for change in changes] + [Upscaler(saved(nearest_network(), tmp_path))]
    assert len({other.fingerprint for other in others}) == 7


def test_each_kind_of_input_comes_back_as_its_own_kind(upscaler, tmp_path):
    image = noise(5, 6, 3)
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    Image.fromarray(image).save(tmp_path / "a.png", dpi=(254, 254))
    assert np.array_equal(upscaler(image[..., 0]), repeated(image[..., 0]))
    assert np.array_equal(upscaler(image[::-1, :, ::-1]), repeated(image[::-1, :, ::-1]))
    assert np.array_equal(upscaler(str(tmp_path / "a.png")), repeated(image))
    assert np.array_equal(upscaler(tensor).permute(1, 2, 0), repeated(image))
    batch = torch.rand(2, 3, 5, 6, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(upscaler(batch), F.interpolate(batch, scale_factor=4), atol=1e-6, rtol=0)
    result = upscaler(Image.open(tmp_path / "a.png"))
    assert (result.mode, result.info["dpi"]) == ("RGB", (254, 254))
    assert np.array_equal(result, repeated(image))
    for mode, expected in {"1": "L", "LA": "LA", "P": "RGB", "CMYK": "RGB", "I;16": "I;16", "F": "F"}.items():
        assert upscaler(Image.new(mode, (3, 2))).mode == expected


def test_a_pillow_image_is_turned_upright_and_left_as_it_was(upscaler):
    image = Image.fromarray(noise(5, 6, 3))
    image.getexif()[274] = 6
    assert np.array_equal(upscaler(image), repeated(np.rot90(noise(5, 6, 3), -1)))
    assert image.getexif()[274] == 6


def test_floats_beyond_one_keep_their_range(upscaler):
    image = noise(5, 6, 3, dtype=np.float32) * 300 - 20
    np.testing.assert_allclose(upscaler(image), repeated(image), atol=1e-3)


def test_transparency_leaves_no_dark_fringe_and_hides_what_was_hidden(tmp_path):
    blur = nearest_network()
    for layer, size in zip(blur.body[::2], (3, 3, 3), strict=True):
        torch.nn.init.zeros_(layer.bias)
        layer.weight.data.zero_()[:size, :size, 1, 1] = torch.eye(size)
    blur.body[-1].weight.data.zero_()
    for colour in range(3):  # the correction turns each pixel into the mean of its neighbours
        blur.body[-1].weight.data[16 * colour : 16 * colour + 16, colour] = 1 / 9
        blur.body[-1].weight.data[16 * colour : 16 * colour + 16, colour, 1, 1] -= 1
    upscaler = Upscaler(saved(blur, tmp_path), device="cpu")
    image = np.zeros((16, 16, 4), np.uint8)
    image[5:11, 5:11] = (250, 200, 100, 255)
    result = upscaler(image)
    assert (result[result[..., 3] > 0][:, :3] == (250, 200, 100)).all()
    assert (result[26:38, 26:38, 3] == 255).all() and not result[:12, :, 3].any()
    image[:3, :, :3] = 77
    assert np.array_equal(upscaler(image), result)


@pytest.mark.parametrize("channels", [1, 3])
def test_match_color_removes_a_cast_and_keeps_detail(channels, tmp_path):
    net = nearest_network()
    detail = torch.tensor([4, -4] * 8) / 255
    net.body[-1].bias.data = torch.cat([detail + cast / 255 for cast in (20, 10, -9)])
    image = noise(150, 9, channels) // 2 + 60
    result = Upscaler(saved(net, tmp_path), device="cpu", match_color=True)(image)
    assert np.array_equal(result.astype(int) - repeated(image), np.broadcast_to([[4], [-4]] * 18, result.shape))


def test_faces_are_restored_in_rgb_whatever_the_picture_is(nearest, monkeypatch):
    class Inverter:
        def __init__(self, model, detector, device, strength):
            assert (model, detector, strength) == ("face.pth", "finder.pth", 0.5)

        def restore(self, original, enlarged):
            assert (original.shape, enlarged.shape, enlarged.dtype) == ((5, 6, 3), (20, 24, 3), np.float32)
            return 1 - enlarged

    monkeypatch.setattr(restorer, "FaceRestorer", Inverter)
    upscaler = Upscaler(nearest, device="cpu", face_model="face.pth", detector="finder.pth", face_strength=0.5)
    grey = noise(5, 6, dtype=np.uint16)
    result = upscaler(np.dstack((grey, np.full_like(grey, 1234))))
    assert np.array_equal(result[..., 0], repeated(65535 - grey))
    assert (result[..., 1] == 1234).all()


def test_upscale_file_converts_but_never_replaces_its_input(upscaler, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), noise(5, 6, dtype=np.uint16))
    upscaler.upscale_file(tmp_path / "a.png", tmp_path / "new" / "b.tif")
    assert np.array_equal(Image.open(tmp_path / "new" / "b.tif"), repeated(noise(5, 6, dtype=np.uint16)))
    with pytest.raises(UserError, match="never overwritten"):
        upscaler.upscale_file(tmp_path / "a.png", tmp_path / "new" / ".." / "a.png")


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 20, 30), np.uint8), "channels"),
        (np.zeros((0, 4, 3), np.uint8), "channels"),
        (torch.zeros(20, 30, 3), "channels"),
        (np.zeros((4, 4, 3), int), "int64"),
        (np.full((4, 4, 3), np.nan), "NaN"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "limit"),
    ],
)
def test_bad_input_is_refused(upscaler, image, cause):
    with pytest.raises(UserError, match=cause):
        upscaler(image)


def test_real_esrgan_agrees_with_basicsr_whole_and_in_tiles(assets):
    weights = assets / "weights" / "RealESRGAN_x4plus.pth"
    net = RRDBNet(3, 3)
    net.load_state_dict(torch.load(weights)["params_ema"])
    photo = read_rgb(assets / "kodak" / "kodim13.png")[200:248, 100:388]  # rocks: the worst seams seen
    with torch.no_grad():
        expected = net(torch.from_numpy(photo).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0).clamp(0, 1) * 255
    assert np.abs(Upscaler(weights, device="cpu")(photo) - expected.numpy()).max() < 0.51
    assert np.abs(Upscaler(weights, device="cpu", tile=48)(photo) - expected.numpy()).max() <= 3
