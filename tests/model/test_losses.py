"""Each loss against its reference, and losses and optimisers as option blocks."""

import numpy as np
import pytest
import torch
from basicsr.losses.loss_util import get_refined_artifact_map
from basicsr.metrics import calculate_ssim
from basicsr.utils.color_util import rgb2ycbcr
from basicsr.utils.registry import LOSS_REGISTRY
from skimage import data
from support.runs import same
from support.steps import setup
from torch import nn
from torch.nn import functional as F

from supgan_model.losses.adversarial import FeatureMatchingLoss, GANLoss, generator_loss
from supgan_model.losses.pixel import ColorLoss, FFTLoss, GridLoss, LocalGridLoss, artefact_map
from supgan_model.losses.structural import MSSSIMLoss, SSIMLoss
from supgan_model.options.components import Optimiser
from supgan_model.training.optimisers import build_optimiser

PHOTO = torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 255
TARGET, OUTPUT = PHOTO[..., 40:232, 140:332], PHOTO[..., 41:233, 141:333] * 0.9


def as_array(batch):
    return batch[0].permute(1, 2, 0).numpy()


def test_ssim_loss_is_basicsrs_ssim():
    expected = 1 - calculate_ssim(as_array(OUTPUT) * 255, as_array(TARGET) * 255, 0)
    assert SSIMLoss(2)(OUTPUT, TARGET).item() == pytest.approx(2 * expected, abs=1e-4)


def test_ms_ssim_loss_is_torchmetrics():
    from torchmetrics.functional.image import multiscale_structural_similarity_index_measure as reference

    expected = 1 - reference(OUTPUT, TARGET, data_range=1.0).item()
    assert MSSSIMLoss()(OUTPUT, TARGET).item() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("side", [33, 64, 96, 160])
def test_ms_ssim_takes_small_crops_and_opposite_pictures(side):
    target = TARGET[..., :side, :side]
    output = (1 - target).requires_grad_()
    MSSSIMLoss()(output, target).backward()
    assert MSSSIMLoss()(target, target) < 1e-6 and output.grad.isfinite().all()


def test_colour_loss_sees_chroma_and_neither_brightness_nor_detail():
    means = [as_array(F.avg_pool2d(one, 4)) for one in (OUTPUT, TARGET)]
    expected = np.abs(rgb2ycbcr(means[0]) - rgb2ycbcr(means[1]))[..., 1:].mean()
    assert ColorLoss(4)(OUTPUT, TARGET).item() == pytest.approx(expected, rel=1e-3)
    stripes = torch.tensor([0.1, -0.1] * 96) * torch.tensor([1.0, 0, 0]).view(3, 1, 1)
    assert ColorLoss(4)(TARGET + 0.1 + stripes, TARGET) < 1e-4


def test_fft_loss_is_l1_between_spectra():
    error = np.fft.rfft2(OUTPUT.numpy()) - np.fft.rfft2(TARGET.numpy())
    expected = (np.abs(error.real).mean() + np.abs(error.imag).mean()) / 2
    assert FFTLoss()(OUTPUT, TARGET).item() == pytest.approx(0.1 * expected, rel=1e-4)


def test_local_grid_loss_sees_a_grid_that_changes_sign_and_spares_real_patterns():
    flat = torch.full((1, 3, 128, 128), 0.5)
    grid = flat + 0.02 * torch.tensor([1.0, -1] * 32 + [-1, 1] * 32)
    assert GridLoss(4)(grid, flat) < 1e-6 and LocalGridLoss(4)(grid, flat) > 0.015
    assert LocalGridLoss(4)(grid, grid) == 0 and LocalGridLoss(4)(flat, grid) < 1e-6


def test_ldl_is_basicsrs_and_survives_a_flat_error():
    objective, networks, pairs = setup(pixel_opt=None, bhftm_opt=None, ldl_opt={"loss_weight": 3}, ema_decay=0.9)
    objective.sharpened, objective.ema = (False,) * 3, nn.Upsample(scale_factor=4)
    lq, gt = pairs["lq"] / 255, pairs["gt"] / 255
    weights = get_refined_artifact_map(gt, output := networks["g"](lq), objective.ema(lq), 7)
    torch.testing.assert_close(objective(pairs)[1]["l_g_ldl"], 3 * F.l1_loss(weights * output, weights * gt))
    flat = torch.full((1, 3, 8, 8), 0.5, requires_grad=True)
    (artefact_map(flat, flat, flat * 0) * flat).sum().backward()
    assert flat.grad.isfinite().all()


def test_feature_matching_is_the_mean_l1_of_the_layers():
    fake, real = [torch.ones(2, 4), torch.full((3,), 5.0)], [torch.zeros(2, 4), torch.full((3,), 2.0)]
    assert FeatureMatchingLoss(10)(fake, real).item() == 20


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("vanilla", np.log1p(np.e**2)), ("lsgan", 6.5), ("hinge", 2), ("wgan_softplus", np.log1p(np.e**2))],
)
def test_relativistic_generator_loss_of_each_kind(kind, expected):
    value = generator_loss(GANLoss(kind), torch.full((4,), 3.0), torch.ones(4), relativistic=True)
    assert value.item() == pytest.approx(0.1 * expected)


def test_bhftm_weights_any_pixel_loss_sample_by_sample():
    objective, networks, pairs = setup(pixel_opt={"type": "SSIMLoss", "loss_weight": 2})
    objective.sharpened = (False,) * 3
    each = [
        SSIMLoss()(networks["g"](lq[None] / 255), gt[None] / 255)
        for lq, gt in zip(pairs["lq"], pairs["gt"], strict=True)
    ]
    torch.testing.assert_close(objective(pairs)[1]["l_g_pix"], 2 * (9.5 * each[0] + each[1] + 8.5 * each[2]) / 3)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("train:x_opt={type: SIMMLoss}", "train:x_opt:type: nothing is registered as SIMMLoss. Did you mean"),
        (
            "train:x_opt={type: FFTLoss, loss_wieght: 1}",
            "unknown key train:x_opt:loss_wieght. Did you mean loss_weight?",
        ),
        (
            "train:x_opt={type: FFTLoss, loss_weight: -1}",
            "train:x_opt:loss_weight: should be greater than or equal to 0",
        ),
        ("train:pixel_opt:loss_weight=-1", "train:pixel_opt:loss_weight: should be greater than or equal to 0"),
        ("train:bhtfm_opt={gain: 5}", "unknown key train:bhtfm_opt. Did you mean bhftm_opt?"),
        ("train:x_opt={type: MSSSIMLoss}", "gt_size 32: five scales need more than 32 px"),
        ("train:x_opt={type: Unreduced}", "has to return one number"),
        ("train:pixel_opt:reduction=sum", "should be 'mean'"),
        ('train:x_opt={type: L1Loss, loss_weight: "-1"}', "greater than or equal to 0"),
        ("train:ssim_opt={loss_weight: 2}", "train:ssim_opt:type: is missing"),
        ("train:x_opt={type: FeatureMatchingLoss}", "Name its block feature_matching_opt"),
        ("train:adv_opt={type: GANLoss}", "Name its block gan_opt"),
        ("train:tv_opt={type: WeightedTVLoss}", "takes no target"),
        ("train:gan_opt={type: L1Loss}", "has to take logits"),
        ("train:feature_matching_opt={type: L1Loss}", "has to take two lists"),
        ("train:total_opt={type: MSELoss}", "the log has l_g_total already"),
        ("network_g={type: Bicubic}", "network_g: has no weights to train"),
        ("train:perceptual_opt={}", "train:perceptual_opt:layer_weights: is missing"),
        ("train:optim_g={type: Moun}", "Did you mean Muon?"),
        ("train:optim_g={type: SGD, betas: [0.9, 0.99]}", "unknown key train:optim_g:betas"),
        ("train:optim_g={type: SGD, nesterov: true}", "cannot build SGD: Nesterov"),
        ("train:optim_g={type: LBFGS}", "one dense gradient"),
        ("train:optim_g:betas=[0.9, 1.5]", "train:optim_g"),
    ],
)
def test_a_faulty_block_is_refused_before_the_first_step(run, override, cause, capsys, monkeypatch):
    monkeypatch.setitem(
        LOSS_REGISTRY._obj_map, "Unreduced", type("Unreduced", (nn.Module,), {"forward": lambda self, a, b: a - b})
    )
    assert run(override) == 1 and cause in capsys.readouterr().err and not run.folder().exists()


def test_muon_on_a_convolution_is_pytorchs_on_its_matrix_and_adamw_on_its_bias():
    torch.manual_seed(0)
    convs = nn.Sequential(nn.Conv2d(16, 32, 3), nn.Conv2d(16, 32, 3)).to(memory_format=torch.channels_last)
    ours = list(convs.parameters())
    theirs = [one.detach().flatten(min(1, one.dim() - 1)).clone() for one in ours]
    starts = [one.clone() for one in theirs]
    optimisers = [
        build_optimiser(Optimiser(type="Muon", lr=0.01, weight_decay=0.1), ours),
        torch.optim.Muon(theirs[::2], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1::2], 0.01, (0.9, 0.99), weight_decay=0.1),
    ]
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.reshape(other.shape)
        for optimiser in optimisers:
            optimiser.step()
    for one, other, start in zip(ours, theirs, starts, strict=True):
        assert (one.reshape(other.shape) - other).norm() < 0.03 * (other - start).norm()  # theirs is in bfloat16


OPTIMISERS = sorted(name for name in torch.optim.__all__ if name[0].isupper())


@pytest.mark.parametrize("name", [name for name in OPTIMISERS if name not in ("LBFGS", "Optimizer", "SparseAdam")])
def test_a_resume_is_exact_with_each_optimiser(run, name):
    settings = (f"train:optim_g={{type: {name}, lr: 1e-3}}", "train:grad_clip=0.5", "train:gan_opt=~", "datasets:val=~")
    settings += ("network_g={type: SRVGGNetCompact, num_feat: 16, num_conv: 2}", "degradation=bicubic")
    assert run(*settings, "name=whole", "train:total_iter=4") == 0
    assert run(*settings, "train:total_iter=2") == run(*settings, "train:total_iter=4", resume=True) == 0
    assert same(run.network("whole"), run.network()) and not same(run.network(tag=2)["params"], run.network()["params"])


def test_grad_clip_bounds_the_step(run):
    settings = ("train:optim_g={type: SGD, lr: 1}", "train:grad_clip=0.01", "logger:save_checkpoint_freq=1")
    assert run(*settings, "train:total_iter=2") == 0
    first, second = (torch.cat([one.flatten() for one in run.network(tag=step)["params"].values()]) for step in (1, 2))
    assert (first - second).norm().item() == pytest.approx(0.01, rel=1e-3)


def test_the_tone_loss_is_a_flat_pictures_error_up_to_its_border():
    objective, _, pairs = setup(tone_opt={"type": "MSELoss", "loss_weight": 1000})
    objective.net_g = nn.Upsample(scale_factor=4)
    assert objective(pairs)[1]["l_g_tone"] == 0
    objective.net_g.register_forward_hook(lambda _, __, result: result + F.pad(0 * result[..., 1:], (1, 0), value=0.1))
    assert objective(pairs)[1]["l_g_tone"].item() == pytest.approx(1000 * 0.1**2 / 64, rel=1e-3)
