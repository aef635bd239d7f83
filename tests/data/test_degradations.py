import cv2
import numpy as np
import pytest
import torch
from basicsr.data import degradations as stock
from basicsr.utils import DiffJPEG, USMSharp
from basicsr.utils.img_process_util import filter2D
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.runs import SAMPLES
from torch.nn import functional as F

from supgan_data import resizing
from supgan_data.batching.pair_maker import PairPool, crop_each
from supgan_data.batching.seeding import seed_host
from supgan_data.degradation import degrade, filters, noise
from supgan_data.degradation.blur_kernels import KernelOptions, draw_kernels
from supgan_data.degradation.bsrgan import _bsrgan_mixing
from supgan_data.degradation.draws import Draws
from supgan_data.degradation.jpeg import jpeg
from supgan_data.degradation.options import DegradationOptions

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def photos():
    crops = [cv2.imread(str(SAMPLES / name))[300:370, 200:290] for name in ("stream.jpg", "dogs.jpg")]
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).contiguous() / 255


def kernels(count, seed=0, **options):
    seed_host(seed)
    drawn = [draw_kernels(KernelOptions(**options)) for _ in range(count)]
    return {key: torch.from_numpy(np.stack([one[key] for one in drawn])) for key in drawn[0]}


def test_blur_equals_basicsrs(photos):
    lopsided = torch.rand(2, 21, 21).square() / 147
    for kernel in (lopsided, kernels(2)["kernel1"]):
        assert (filters.blur(photos, kernel) - filter2D(photos, kernel)).abs().max() < 1e-5


@given(st.integers(1, 12), st.integers(1, 12))
def test_blur_of_pictures_smaller_than_the_kernel_keeps_their_level(height, width):
    blurred = filters.blur(torch.full((1, 3, height, width), 0.3), kernels(1)["kernel1"])
    torch.testing.assert_close(blurred, torch.full((1, 3, height, width), 0.3))


def test_unsharp_mask_equals_basicsrs(photos):
    assert (filters.unsharp_mask(photos) - USMSharp()(photos)).abs().max() < 1e-3
    on_other_devices = filters.blur(photos, filters._sharpening_kernel(CPU))
    assert (filters._smooth(photos) - on_other_devices).abs().max() < 1e-5


def test_jpeg_equals_basicsrs(photos):
    photos, quality = photos[..., :64, :80], torch.tensor([31.0, 88.5])
    error = (jpeg(photos, quality) - DiffJPEG(differentiable=False)(photos, quality.clone())).abs()
    assert error.median() < 1e-5 and (error > 1e-3).float().mean() < 0.01  # a coefficient may round the other way
    assert quality.tolist() == [31, 88.5]


@given(st.integers(1, 50), st.integers(1, 50))
def test_jpeg_keeps_a_flat_colour_flat_up_to_its_edges(height, width):
    flat = torch.tensor([0.8, 0.6, 0.2]).view(1, 3, 1, 1).expand(1, 3, height, width)
    result = jpeg(flat, torch.tensor([30.0]))
    assert (result - result[..., :1, :1]).abs().max() < 1e-5 and (result - flat).abs().max() < 5 / 255


def test_jpeg_at_quality_100_is_nearly_lossless(photos):
    grey = photos[:, :1].expand(-1, 3, -1, -1)
    assert (jpeg(grey, torch.tensor([100.0, 100.0])) - grey).abs().max() < 2 / 255


def test_gaussian_noise_equals_basicsrs(photos):
    sigma = torch.tensor([5.0, 25.0])
    torch.manual_seed(0)
    expected = stock.add_gaussian_noise_pt(photos, sigma)
    ours = noise.gaussian_noise(photos, sigma.view(2, 1, 1) / 255 * torch.eye(3), torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours, expected)


def test_poisson_noise_equals_basicsrs_given_the_same_counts(photos, monkeypatch):
    def from_pytorch(levels, photons, generator):
        expected = levels * photons.view(-1, 1, 1, 1) / 255
        return torch.poisson(expected, generator) - expected

    monkeypatch.setattr(noise, "count_errors", from_pytorch)
    photos = torch.stack([photos[0], (photos[1] * 20).round() / 20])  # many levels, and few
    strength = torch.tensor([0.5, 2.0])
    torch.manual_seed(0)
    expected = stock.add_poisson_noise_pt(photos, strength)
    ours = noise.poisson_noise(photos, strength, torch.tensor([False, False]), torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours, expected)


def test_grey_poisson_noise_is_as_strong_as_basicsrs(photos):
    photos, grey = 0.3 + 0.4 * photos, torch.tensor([True, True])
    added = noise.poisson_noise(photos, torch.ones(2), grey, torch.Generator().manual_seed(0)) - photos
    expected = stock.generate_poisson_noise_pt(photos, 1.0, grey.float())
    torch.testing.assert_close(added[:, 0], added[:, 2])
    torch.testing.assert_close(added.std((1, 2, 3)), expected.std((1, 2, 3)), rtol=0.04, atol=0)


@pytest.mark.parametrize("photons", [1.0, 16.0, 256.0])
def test_the_table_of_counts_is_poissons_distribution(photons):
    means, counts = np.arange(256)[:, None] * photons / 255, np.arange(350)
    table = np.rint(noise.error_quantiles(photons).numpy() + means)
    cumulative = np.stack([np.searchsorted(row, counts, "right") / len(row) for row in table])
    assert np.abs(cumulative - stats.poisson.cdf(counts, means)).max() <= 1 / 8192 + 1e-9


def test_counts_have_the_variance_of_their_own_level_and_sample():
    levels = torch.tensor([0, 40, 255], dtype=torch.uint8).view(1, 3, 1, 1).expand(2, 3, 200, 200)
    errors = noise.count_errors(levels, torch.tensor([32.0, 256.0]), torch.Generator().manual_seed(0))
    means = torch.tensor([[32.0], [256.0]]) * torch.tensor([0, 40, 255]) / 255
    torch.testing.assert_close(errors.var((2, 3)), means, rtol=0.03, atol=0)
    assert (errors.mean((2, 3)).abs() <= 0.02 * means.sqrt()).all()


def test_photon_counts_are_the_next_power_of_two():
    levels = torch.stack([torch.arange(256) % count for count in range(1, 257)]).to(torch.uint8)
    assert noise.photon_counts(levels).tolist() == [2 ** np.ceil(np.log2(count)) for count in range(1, 257)]


@pytest.mark.parametrize("family", KernelOptions().kernel_list)
def test_every_kernel_family_is_drawn(family):
    drawn = kernels(8, kernel_list=[family], kernel_prob=[1], sinc_prob=0, blur_sigma=(1, 3))["kernel1"]
    torch.testing.assert_close(drawn.sum((1, 2)), torch.ones(8))
    assert drawn.min() >= 0 and torch.allclose(drawn, drawn.mT) == ("aniso" not in family)


def test_sinc_kernels_ring():
    assert (kernels(8, sinc_prob=1)["kernel1"].amin((1, 2)) < 0).all()


@given(st.sampled_from(resizing.MODES), st.lists(st.integers(1, 90), min_size=4, max_size=4), st.booleans())
def test_resizes_equal_pytorchs(mode, sides, transposed):
    image, size = torch.rand(2, 3, sides[0] + 2, sides[1] + 2)[..., 2:, 2:], tuple(sides[2:])
    image = image.mT if transposed else image
    expected = F.interpolate(image.double(), size, mode=mode).float()
    torch.testing.assert_close(resizing.resize(image, size, mode), expected, atol=2e-5, rtol=0)


@given(st.integers(2, 120), st.integers(2, 120), st.integers(0, 2**31))
def test_each_quadrant_has_its_own_mode_on_the_grid_of_the_whole(height, width, seed):
    image, draws = torch.rand(3, 3, 41, 40), Draws(seed, 3, CPU, four_patch=True)
    result = draws.resize(image, height, width)
    rows, columns = (slice(height // 2), slice(height // 2, None)), (slice(width // 2), slice(width // 2, None))
    for sample, (a, b, c, d) in enumerate([] if result is image else draws.last_layouts):
        assert a != b and a != c and b != d and c != d
        for quadrant, mode in enumerate((a, b, c, d)):
            part = (sample, slice(None), rows[quadrant // 2], columns[quadrant % 2])
            assert torch.equal(result[part], resizing.resize(image, (height, width), resizing.MODES[mode])[part])


@pytest.mark.parametrize("chain", ["realesrgan", "bsrgan", "bicubic"])
def test_inputs_do_not_drift_against_the_ground_truth(chain, monkeypatch):
    """A ramp's value is its position. `scale_factor=` would move it by 1 px on average, and 4.5 px at worst."""
    monkeypatch.setattr("supgan_data.degradation.draws.jpeg", lambda image, quality: image)
    for name in ("realesrgan.gaussian_noise", "bsrgan.gaussian_noise", "realesrgan.poisson_noise", "to_uint8"):
        monkeypatch.setattr(f"supgan_data.degradation.{name}", lambda image, *rest: image)
    ramp = torch.linspace(0, 255, 400).expand(1, 3, 400, 400)
    options, centres = DegradationOptions(degradation=chain, gt_usm=False), torch.arange(100) * 4 + 1.5
    for seed in range(8):
        lq = degrade(ramp, kernels(1, seed), options, Draws(seed, 1, CPU, four_patch=True))
        drift = (lq[0, 0] * 399 - centres)[:, 25:75]
        assert drift.mean().abs() < 0.5 and abs(drift[:, 25:].mean() - drift[:, :25].mean()) < 0.9


def test_mild_prob_leaves_some_batches_clean(photos):
    gt = filters.to_uint8(photos[..., :64, :88])

    def clean_share(**options):
        options, clean = DegradationOptions(gt_usm=False, **options), 0
        reductions = [filters.to_uint8(F.interpolate(gt / 255, (16, 22), mode=mode)) for mode in resizing.MODES]
        for seed in range(300):
            lq = degrade(gt, kernels(2, seed, final_sinc_prob=1), options, Draws(seed, 2, CPU, four_patch=False))
            clean += any((lq.int() - reduced).abs().max() <= 1 for reduced in reductions)
        return clean / 300

    assert clean_share() == 0
    # Nine operations, each left out three times in four. A resize may also keep the size, and a blur be faint.
    assert 0.75**9 < clean_share(mild_prob=1) < 0.25


@given(st.sampled_from(["realesrgan", "bsrgan"]), st.sampled_from([1, 2, 4]), st.integers(3, 20), st.integers(0, 2**31))
def test_chains_give_the_right_size_and_repeat(chain, scale, side, seed):
    gt = torch.full((2, 3, 4 * side, 8 * side), 128, dtype=torch.uint8)
    options = DegradationOptions(scale=scale, degradation=chain)
    first, second = (degrade(gt, kernels(2), options, Draws(seed, 2, CPU, True)) for _ in range(2))
    assert first.shape == (2, 3, 4 * side // scale, 8 * side // scale) and torch.equal(first, second)


@pytest.mark.parametrize("chain", ["realesrgan", "bsrgan"])
def test_four_patch_switch_changes_no_other_draw(chain, photos):
    gt, changed = filters.to_uint8(photos[..., :64, :64]), 0
    for seed in range(30):
        plain, patched = (Draws(seed, 2, CPU, four_patch) for four_patch in (False, True))
        inputs = [degrade(gt, kernels(2), DegradationOptions(degradation=chain), draws) for draws in (plain, patched)]
        assert plain.rng.random() == patched.rng.random()
        changed += not torch.equal(*inputs)
    assert changed > 15  # BSRGAN sometimes only takes every fourth pixel


def test_bsrgan_noise_is_colour_grey_or_correlated():
    rng = np.random.default_rng(0)
    covariances = [(mixing := _bsrgan_mixing(rng)) @ mixing.T for _ in range(1000)]
    colour = np.mean([c[0, 1] == 0 for c in covariances])
    grey = np.mean([c[0, 1] == c[0, 0] for c in covariances])
    assert (colour, grey) == pytest.approx((0.4, 0.4), abs=0.05)


def test_each_sample_is_cropped_at_its_own_place():
    images = torch.rand(2, 3, 9, 9)
    crops = crop_each(images, torch.tensor([[0, 5], [3, 1]]), 4)
    assert torch.equal(crops, torch.stack([images[0, :, 0:4, 5:9], images[1, :, 3:7, 1:5]]))


@given(st.integers(1, 5), st.integers(0, 12))
def test_pool_keeps_pairs_together_and_loses_none(batch_size, extra):
    pool, seen = PairPool(batch_size + extra), set()
    for step in range(20):
        ids = torch.arange(batch_size) + step * batch_size
        pairs = pool.exchange({"gt": ids, "lq": -ids, "edge_share": ids / 2}, step)
        assert torch.equal(pairs["gt"], -pairs["lq"]) and torch.equal(pairs["gt"] / 2, pairs["edge_share"])
        seen |= set(pairs["gt"].tolist())
    assert seen | set(pool.held["gt"].tolist()) == set(range(20 * batch_size))
    assert max(pairs["gt"]) < min(ids)
