"""DISTS, as a metric and as a loss, against torchmetrics."""

from types import SimpleNamespace

import supgan_compat  # noqa: F401

import pytest
import torch
from skimage import data
from torchvision.models import vgg

from supgan_model.losses import build_loss
from supgan_model.metrics.dists import structure_and_texture, supgan_dists
from supgan_model.options.components import Loss

CPU = torch.device("cpu")


def crop(top, height, width):
    return torch.from_numpy(data.astronaut()[top:, 100:][:height, :width].copy()).permute(2, 0, 1) / 255


@pytest.fixture(scope="module")
def library_dists(random_vgg):
    from torchmetrics.functional.image import dists

    features = vgg.make_layers(vgg.cfgs["D"])
    features.load_state_dict({key.removeprefix("features."): one for key, one in torch.load(random_vgg).items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dists, "vgg16", lambda **_: SimpleNamespace(features=features))
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # its own file is in the early format
        return dists.DISTSNetwork()


def test_dists_is_the_librarys(random_vgg, library_dists):
    x, y = crop(0, 70, 53), crop(3, 70, 53)
    expected = library_dists(x[None], y[None]).item()
    assert supgan_dists(x, y, weights=str(random_vgg)) == pytest.approx(expected, abs=2e-6)  # its rounding
    assert supgan_dists(x, x, weights=str(random_vgg)) == 0


def test_dists_of_noise_is_the_value_that_torchmetrics_publishes(assets):
    generator = torch.Generator().manual_seed(42)
    x, y = (torch.rand(5, 3, 256, 256, generator=generator)[0] for _ in range(2))
    assert structure_and_texture(None, CPU).in_tiles(x, y) == pytest.approx(0.1285, abs=1e-4)


@pytest.mark.parametrize("size", [(387, 20), (20, 387)])
def test_dists_in_tiles_is_dists_of_the_whole(random_vgg, size):
    distance, x, y = structure_and_texture(str(random_vgg), CPU), crop(0, *size), crop(5, *size)
    assert distance.in_tiles(x, y, side=100) == pytest.approx(distance(x[None], y[None]).item(), rel=1e-5)


def test_the_loss_has_the_librarys_value_and_gradient(random_vgg, library_dists):
    outputs, targets = (torch.stack([crop(top, 40, 32), crop(top + 90, 40, 32)]) for top in (0, 3))
    block = Loss(type="DISTSLoss", loss_weight=8, weights=str(random_vgg))
    assert block.perceptual
    ours = build_loss(block, scale=4)(outputs.requires_grad_(), targets)
    theirs = 8 * library_dists(outputs, targets, require_grad=True).mean()
    assert ours.item() == pytest.approx(theirs.item(), abs=2e-5)
    gradient, expected = (torch.autograd.grad(value, outputs)[0] for value in (ours, theirs))
    assert (gradient - expected).norm() < 0.01 * expected.norm()


def test_the_loss_has_a_finite_gradient_on_flat_pictures_under_autocast(random_vgg):
    loss, output = build_loss(Loss(type="DISTSLoss", weights=str(random_vgg)), 4), torch.zeros(1, 3, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(output.requires_grad_(), torch.ones_like(output))
    value.backward()
    assert 0 < value < 1
    assert output.grad.isfinite().all()
