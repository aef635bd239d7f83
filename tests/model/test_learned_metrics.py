"""LPIPS, FID and perceptual path length, against libraries and closed forms. Random weights serve for all."""

import supgan_compat  # noqa: F401

import numpy as np
import pytest
import scipy.linalg
import torch
from basicsr.archs import inception
from safetensors.torch import save_file
from skimage import data
from torch import nn
from torchvision.models import resnet18
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize, resize

from supgan_arch.layers.vgg import VGGFeatures
from supgan_model.losses.perceptual import LPIPSLoss, ResNetLoss, jittered
from supgan_model.metrics import METRICS, Unscorable
from supgan_model.metrics.fid import InceptionFeatures, describe_weights, frechet_distance
from supgan_model.metrics.lpips import layer_distances, perceptual_distance

CPU = torch.device("cpu")


def crop(top, height, width):
    return torch.from_numpy(data.astronaut()[top:, 100:][:height, :width].copy()).permute(2, 0, 1) / 255


def lively(network):
    """Random weights under which a deep network's signal neither dies nor explodes."""
    generator = torch.Generator().manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, generator=generator)
    return network


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "vgg16.safetensors"
    save_file(lively(VGGFeatures("vgg16", ["relu5_3"])).state_dict(), path)
    return str(path)


@pytest.fixture(scope="module")
def library_lpips(vgg):
    import lpips
    import torchvision

    trunk = VGGFeatures("vgg16", ["relu5_3"])
    trunk.load_state_dict(perceptual_distance(vgg, CPU).vgg.state_dict())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torchvision.models, "vgg16", lambda **_: trunk)
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # its own file is in the early format
        model = lpips.LPIPS(net="vgg", verbose=False)
    return lambda x, y: model.to(x.dtype)(x[None], y[None], normalize=True).item()


def test_lpips_is_the_librarys(vgg, library_lpips):
    x, y = crop(0, 70, 53), crop(3, 70, 53)
    assert METRICS["lpips"](x, y, weights=vgg) == pytest.approx(library_lpips(x, y), rel=1e-4)
    bgr = [(one * 255).round().byte().flip(0).permute(1, 2, 0).numpy() for one in (x, y)]
    assert METRICS["lpips"](*bgr, weights=vgg) == pytest.approx(library_lpips(x, y), rel=1e-4)


def test_lpips_loss_is_the_batchs_mean_lpips(vgg, library_lpips):
    outputs, targets = (torch.stack([crop(top, 48, 40), crop(top + 90, 48, 40)]) for top in (0, 3))
    loss = LPIPSLoss(loss_weight=8, weights=vgg)
    expected = 8 * np.mean([library_lpips(*pair) for pair in zip(outputs, targets, strict=True)])
    value = loss(outputs.requires_grad_(), targets)
    assert value.item() == pytest.approx(expected, rel=1e-4)
    (gradient,) = torch.autograd.grad(value, outputs)
    assert loss(outputs - 0.01 * gradient.sign(), targets) < value


def test_lpips_loss_has_the_gradient_of_the_formula(vgg):
    loss, output, target = LPIPSLoss(weights=vgg), crop(0, 32, 40)[None].requires_grad_(), crop(3, 32, 40)[None]
    layers = zip(loss.lpips.vgg(output), loss.lpips.vgg(target), loss.lpips.gains, strict=True)
    plain = sum(layer_distances(*layer).mean() for layer in layers)
    ours, expected = (torch.autograd.grad(3 * value, output)[0] for value in (loss(output, target), plain))
    assert (ours - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(("weights", "zoom"), [((1, 1, 1, 1, 1), 1), ((0, 3, 2), 0.5)])
def test_resnet_loss_is_the_cosine_distance_of_torchvisions_features(weights, zoom, tmp_path):
    torch.manual_seed(0)
    net, output, target = resnet18(), crop(0, 64, 48)[None], crop(3, 64, 48)[None]
    net(torch.rand(2, 3, 64, 64))  # moves BatchNorm's statistics
    torch.save(net.state_dict(), tmp_path / "resnet.pth")
    features = create_feature_extractor(net.eval(), ["relu", "layer1", "layer2", "layer3", "layer4"])
    seen = (resize(x, [int(zoom * side) for side in x.shape[2:]]) for x in (output, target))
    sides = (features(normalize(x, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).values() for x in seen)
    distances = [1 - torch.cosine_similarity(*pair).mean().item() for pair in zip(*sides, strict=True)]
    expected = sum(weight * distance for weight, distance in zip(weights, distances, strict=False))
    loss = ResNetLoss(2, str(tmp_path / "resnet.pth"), jitter=0, layer_weights=weights, zoom=zoom)
    assert loss(output, target).item() == pytest.approx(2 * expected, rel=1e-2)


def test_jitter_cuts_both_pictures_alike_and_at_every_offset():
    torch.manual_seed(0)
    picture, corners = torch.arange(100.0).view(1, 1, 10, 10), set()
    for _ in range(100):
        output, target = jittered(picture, picture + 1, 2)
        top, left = divmod(int(output[0, 0, 0, 0]), 10)
        assert torch.equal(output, picture[..., top : top + 8, left : left + 8])
        assert torch.equal(target, output + 1)
        corners.add((top, left))
    assert len(corners) == 9


def test_lpips_loss_has_a_finite_gradient_where_all_features_are_zero(vgg):
    loss, output = LPIPSLoss(weights=vgg), crop(0, 32, 32)[None].requires_grad_()
    loss.lpips.vgg.features[2].bias.fill_(-1e3)
    loss(output, crop(3, 32, 32)[None]).backward()
    assert output.grad.isfinite().all()


@pytest.mark.parametrize("size", [(387, 20), (20, 387)])
def test_lpips_in_tiles_is_lpips_of_the_whole(vgg, size):
    distance, x, y = perceptual_distance(vgg, CPU), crop(0, *size), crop(5, *size)
    assert distance(x, y, tile=100) == pytest.approx(distance(x, y), rel=1e-5)


def test_loading_weights_draws_no_random_numbers(vgg):
    perceptual_distance.cache_clear()
    before = torch.get_rng_state()
    perceptual_distance(vgg, CPU)
    assert torch.equal(torch.get_rng_state(), before)


def test_path_length_is_equation_15_in_float64(vgg, library_lpips):
    net = lively(nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.BatchNorm2d(12), nn.Sigmoid(), nn.PixelShuffle(2)))
    z1, z2 = crop(50, 20, 16), crop(200, 16, 24)
    ours = METRICS["ppl"](net.eval(), z1, z2, 0.3, weights=vgg)
    z1, z2 = z1[:, 2:18].double(), z2[:, :, 4:20].double()
    outputs = (net.double()((z1 + t * (z2 - z1))[None])[0] for t in (0.3, 0.3001))
    assert ours == pytest.approx(library_lpips(*outputs) / 1e-8, rel=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_gives_the_values_of_a_cpu(vgg):
    x, y = crop(0, 300, 400), crop(2, 300, 400)
    learned = [("lpips", {"weights": vgg}), ("dists", {"weights": vgg})]
    for name, options in [("niqe", {}), ("psnr", {"test_y_channel": True}), ("ssim", {}), *learned]:
        metric = METRICS[name]
        assert metric(x.cuda(), y.cuda(), **options) == pytest.approx(metric(x, y, **options), rel=2e-3), name
    net = lively(nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.Sigmoid(), nn.PixelShuffle(2)))
    expected = METRICS["ppl"](net, x, y, 0.3, weights=vgg)
    assert METRICS["ppl"](net.cuda(), x.cuda(), y.cuda(), 0.3, weights=vgg) == pytest.approx(expected, rel=0.03)


def test_frechet_distance_of_a_shift_and_a_stretch():
    x = torch.randn(6, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(0))  # fewer rows than features
    x -= x.mean(0)
    assert frechet_distance(x, x) == pytest.approx(0, abs=1e-10)
    assert frechet_distance(x, 3 * x + 0.5) == pytest.approx(40 * 0.5**2 + (3 - 1) ** 2 * x.var(0).sum().item())
    with pytest.raises(Unscorable, match="two or more"):
        frechet_distance(x, x[:1])


def test_frechet_distance_is_equation_14_with_a_matrix_root():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12)) for count in (50, 70))
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    direct = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(cov_a + cov_b - 2 * scipy.linalg.sqrtm(cov_a @ cov_b).real)
    assert frechet_distance(torch.from_numpy(a), torch.from_numpy(b)) == pytest.approx(direct)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_standard_fid_weights_get_the_standard_network(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(inception, "load_url", lambda *_, **__: {})
        patch.setattr(nn.Module, "load_state_dict", lambda *_: None)
        graph = lively(inception.fid_inception_v3())
    monkeypatch.setattr(inception, "fid_inception_v3", lambda: graph)
    path = str(tmp_path / "pt_inception.pth")
    torch.save({key: value for key, value in graph.state_dict().items() if value.ndim}, path)
    features, picture = InceptionFeatures(path), crop(0, 90, 120)
    features.add(picture)
    with torch.no_grad():
        expected = inception.InceptionV3([3]).eval()(picture[None])[0].flatten(1)
    assert expected.std() > 1e-3
    assert torch.allclose(features.all(), expected, rtol=1e-3, atol=1e-4 * expected.max().item())
    assert describe_weights(path, CPU) == f"Inception weights {path} (standard FID weights)"


def test_default_weights_rank_blur_by_its_strength(assets):
    from torchvision.transforms.functional import gaussian_blur

    sharp = [crop(top, 96, 96) for top in range(0, 400, 100)]
    slight, strong = ([gaussian_blur(one, 11, sigma) for one in sharp] for sigma in (0.6, 3.0))
    assert 0 < METRICS["fid"](slight, sharp) < METRICS["fid"](strong, sharp)
    assert 0 < METRICS["lpips"](slight[1], sharp[1]) < METRICS["lpips"](strong[1], sharp[1]) < 1
    assert "timm/inception_v3.tv_in1k (not comparable" in describe_weights(None, CPU)
