"""The `everyday` degradation."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from supgan_data.degradation import degrade
from supgan_data.degradation.draws import Draws
from supgan_data.degradation.options import DegradationOptions

PHOTO = data.astronaut()[40:168, 160:288]
NOTHING = {"clean_prob": 0, "blur_prob": 0, "sharpen_prob": 0, "noise_prob": 0, "codec_prob": 0}


def degraded(picture, count=16, seed=0, scale=4, four_patch=True, **settings):
    options = DegradationOptions(degradation="everyday", scale=scale, four_patch=four_patch, everyday=settings)
    batch = torch.from_numpy(picture.copy()).permute(2, 0, 1).repeat(count, 1, 1, 1)
    draws = Draws(seed, count, batch.device, four_patch)
    return degrade(batch, {}, options, draws).permute(0, 2, 3, 1).numpy().astype(float), draws


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 8), st.integers(0, 255), st.integers(0, 99))
def test_a_flat_tone_is_kept_at_any_size(height, width, scale, level, seed):
    picture = np.full((height * scale, width * scale, 3), level, np.uint8)
    result, _ = degraded(picture, 3, seed, scale, **NOTHING | {"blur_prob": 0.5, "sharpen_prob": 0.5})
    assert result.shape == (3, height, width, 3) and (result == level).all()


def test_nothing_moves_against_the_ground_truth():
    ramp = np.broadcast_to((np.arange(96)[:, None] + np.arange(96))[..., None], (96, 96, 3)).astype(np.uint8)
    result, _ = degraded(ramp, **NOTHING | {"blur_prob": 0.5, "sharpen_prob": 0.5})
    assert (result == cv2.resize(ramp, (24, 24), interpolation=cv2.INTER_AREA))[:, 5:-5, 5:-5].all()


def test_each_patch_is_pillows_reduction_with_its_own_mode():
    result, draws = degraded(PHOTO, 64, clean_prob=1)
    modes = (Image.Resampling.BOX, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
    expected = np.stack([np.asarray(Image.fromarray(PHOTO).resize((32, 32), mode)) for mode in modes])
    for quadrant, inside in ((0, np.s_[..., 2:16, 2:16, :]), (3, np.s_[..., 16:30, 16:30, :])):
        errors = np.abs(result[inside][:, None] - expected[inside]).mean((2, 3, 4))
        own = errors[np.arange(64), draws.last_layouts[:, quadrant]]
        assert np.median(own) < 0.5 and (own == errors.min(1)).mean() > 0.75  # a fifth alias on purpose


def test_noise_has_the_strength_that_is_asked_for():
    grey = np.full((256, 256, 3), 128, np.uint8)
    result, _ = degraded(grey, **NOTHING | {"noise_prob": 1, "strong_noise_prob": 1, "strong_noise_range": (20, 20)})
    assert result.std((1, 2, 3)) == pytest.approx(20, rel=0.05)
    result, _ = degraded(grey[:32, :32], 400, noise_prob=1, codec_prob=0, clean_prob=0.25)
    assert (result.std((1, 2, 3)) == 0).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(
    ("webp", "suffix", "flag"), [(0, ".jpg", cv2.IMWRITE_JPEG_QUALITY), (1, ".webp", cv2.IMWRITE_WEBP_QUALITY)]
)
def test_the_codecs_are_the_real_ones(webp, suffix, flag):
    clean, _ = degraded(PHOTO, **NOTHING)
    coded, _ = degraded(PHOTO, **NOTHING | {"codec_prob": 1, "webp_prob": webp, "quality_range": (50, 50)})
    files = (cv2.imencode(suffix, picture[..., ::-1].astype(np.uint8), [flag, 50])[1] for picture in clean)
    expected = np.stack([cv2.imdecode(file, cv2.IMREAD_COLOR_RGB) for file in files])
    assert (coded == expected).all((1, 2, 3)).mean() > 0.6  # some JPEGs keep their full colour
