"""NIQE, PSNR and SSIM against BasicSR's own."""

import inspect
import math

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import pytest
import torch
from basicsr.metrics import calculate_metric, calculate_niqe, calculate_psnr, calculate_ssim
from basicsr.utils.matlab_functions import imresize
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from supgan_data.degradation.bicubic import reduce_bicubic
from supgan_data.errors import UserError
from supgan_model import metrics
from supgan_model.metrics import METRICS, Unscorable

niqe, psnr, ssim = (METRICS[name].function for name in ("niqe", "psnr", "ssim"))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # BasicSR's NIQE on flat blocks


def photo():
    return data.astronaut()[:300, :400, ::-1].copy()


def enlarged():
    return cv2.resize(photo()[:150, :150], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)


def letterboxed():
    return cv2.copyMakeBorder(photo(), 130, 110, 0, 0, cv2.BORDER_CONSTANT, value=(255, 255, 255))


def chart():
    """Flat greys, 26 and 202 in luma among them, which BasicSR's resize does not keep flat on every processor."""
    bars = np.array([12, 217, 60, 217], np.uint8).repeat(110)[:, None, None].repeat(400, 1).repeat(3, 2)
    return np.concatenate([photo(), bars])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (photo, {}),
        (photo, {"crop_border": 4}),
        (photo, {"convert_to": "gray"}),
        (enlarged, {}),
        (letterboxed, {}),
        (chart, {}),
        (lambda: photo()[:96, :192], {}),
        (lambda: photo()[..., 0], {"input_order": "HW"}),
        (lambda: photo().transpose(2, 0, 1), {"input_order": "CHW"}),
    ],
)
def test_niqe_agrees_with_basicsr(make, options):
    options = {"crop_border": 0, **options}
    assert niqe(make(), **options) == pytest.approx(calculate_niqe(make(), **options), abs=0.02)


def test_niqe_of_bicubic_bsds100_is_the_reference_value(assets):
    pictures = (cv2.imread(str(path)) for path in sorted((assets / "bsds100").glob("*.jpg")))
    scores = [niqe(cv2.resize(one, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)) for one in pictures]
    assert len(scores) == 100
    assert np.mean(scores) == pytest.approx(7.538, abs=0.005)


@pytest.mark.parametrize(
    ("picture", "reason"),
    [(np.full((300, 300, 3), 77, np.uint8), "flat"), (photo()[:191, :191], "smaller than two blocks")],
)
def test_niqe_says_why_it_has_no_value(picture, reason):
    with pytest.raises(Unscorable, match=reason):
        niqe(picture)


@given(st.integers(19, 150), st.integers(19, 1500), st.integers(0, 4), st.booleans())
def test_psnr_and_ssim_agree_with_basicsr(height, width, crop_border, test_y_channel):
    reference = cv2.resize(photo(), (width, height))
    noise = np.random.default_rng(height).normal(0, 9, reference.shape)
    picture = (reference + noise).clip(0, 255).astype(np.uint8)
    options = {"crop_border": crop_border, "test_y_channel": test_y_channel}
    assert psnr(picture, reference, **options) == pytest.approx(calculate_psnr(picture, reference, **options), abs=1e-6)
    assert ssim(picture, reference, **options) == pytest.approx(calculate_ssim(picture, reference, **options), abs=1e-7)


def test_equal_pictures_are_perfect():
    assert psnr(photo(), photo()) == math.inf
    assert ssim(photo(), photo()) == pytest.approx(1)


def test_pairs_that_cannot_be_compared_say_why():
    with pytest.raises(Unscorable, match="is 400×299, but its reference is 400×300"):
        psnr(photo()[1:], photo())
    with pytest.raises(Unscorable, match="under 19 px"):
        ssim(photo()[:18], photo()[:18], crop_border=4)


def test_tensors_are_rgb_and_are_left_unchanged():
    tensor = torch.from_numpy(photo()[..., ::-1].copy()).permute(2, 0, 1)
    floats = tensor / 255
    assert niqe(tensor) == niqe(floats) == niqe(photo())
    assert torch.equal(floats, tensor / 255)


def test_basicsr_can_call_ours_by_name():
    pair = {"img": photo(), "img2": photo() // 2}
    for name in ("niqe", "psnr", "ssim"):
        ours, stock = (
            calculate_metric(pair, {"type": f"{p}_{name}", "crop_border": 2}) for p in ("supgan", "calculate")
        )
        assert ours == pytest.approx(stock, abs=0.01)


def test_basicsr_types_get_our_functions_and_the_right_direction():
    assert {metrics.find(name)[1].function for name in ("calculate_niqe", "supgan_niqe", "NIQE")} == {niqe}
    assert metrics.find("calculate_psnr_pt")[1].function is psnr
    assert inspect.signature(psnr).parameters["crop_border"].kind is inspect.Parameter.KEYWORD_ONLY
    lower = {name for name in METRICS if metrics.lower_is_better({"type": f"calculate_{name}"})}
    assert lower == {"niqe", "lpips", "dists", "fid", "ppl"}
    assert metrics.lower_is_better({"type": "calculate_psnr", "better": "lower"})
    with pytest.raises(UserError, match="unknown metric calculate_nqie"):
        metrics.find("calculate_nqie")


@pytest.mark.parametrize(
    ("name", "network"), [("lpips", "vgg16"), ("dists", "vgg16"), ("ppl", "vgg16"), ("fid", "Inception v3")]
)
def test_loading_names_missing_and_wrong_weights(tmp_path, name, network):
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    for file, message in (("absent.pth", "no such file"), ("other.pth", f"not {network} weights")):
        with pytest.raises(UserError, match=message):
            metrics.read_block({"type": f"calculate_{name}", "weights": str(tmp_path / file)}).load()


def test_weights_are_needed_only_where_there_is_a_set_to_score(run, capsys):
    overrides = ["val:metrics:lpips={type: calculate_lpips, weights: absent.pth}", "train:total_iter=1"]
    assert run(*overrides) == 1
    assert "val:metrics:lpips: absent.pth: no such file" in capsys.readouterr().err
    assert run(*overrides, "datasets:val=~") == 0


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_reduction_is_matlabs(scale):
    image = torch.rand(3, 24, 36, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(reduce_bicubic(image, scale), imresize(image, 1 / scale), atol=1e-5)


def test_reduction_of_one_cell_is_its_mean():
    image = torch.arange(16.0).view(1, 4, 4)
    assert reduce_bicubic(image, 4).item() == pytest.approx(7.5, abs=1e-5)
