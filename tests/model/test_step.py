"""The training step against Eq. 2 and 3, written out plainly."""

import copy

import pytest
import torch
from basicsr.losses.basic_loss import PerceptualLoss as StockPerceptualLoss
from basicsr.losses.gan_loss import GANLoss
from basicsr.models import lr_scheduler
from basicsr.utils import USMSharp
from support.steps import LAYERS, distance, grads, setup
from torch.nn import functional as F
from torchvision.models import vgg

from supgan_data.batching.pair_maker import PairMaker
from supgan_data.degradation.options import DegradationOptions
from supgan_model.losses.adversarial import discriminator_losses
from supgan_model.losses.perceptual import PerceptualLoss
from supgan_model.losses.pixel import grid_loss, pixel_weight
from supgan_model.networks.build import build_network
from supgan_model.objective import sample_weights
from supgan_model.options import recipe as blocks
from supgan_model.training.gradients import Gradients
from supgan_model.training.schedule import learning_rate


def stock_perceptual_loss(path, monkeypatch, **options):
    network = torch.nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["D"])})
    network.load_state_dict(torch.load(path))
    monkeypatch.setattr(vgg, "vgg16", lambda pretrained: network)
    return StockPerceptualLoss(LAYERS, "vgg16", **options)


def test_alpha_is_equation_3():
    assert pixel_weight(torch.tensor([0.0, 0.1, 0.2, 0.21, 1.0])).tolist() == pytest.approx([10, 9, 8, 0, 0])


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"bhftm_opt": {}, "perceptual_opt": {"layer_weights": LAYERS}}, [9, 0]),
        ({"bhftm_opt": {}}, [9, 1]),  # the floor, where nothing else ties the output to the ground truth
        ({"bhftm_opt": {}, "lpips_opt": {}}, [9, 0]),
        ({}, [1, 1]),
    ],
)
def test_alpha_of_a_recipe(recipe, expected):
    training = blocks.GANTraining(total_iter=1, pixel_opt={}, **recipe)
    assert sample_weights(training, torch.tensor([0.1, 0.5])).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_mixed_batch_has_the_gradient_of_its_samples_sum(parts):
    objective, networks, pairs = setup(bhftm_opt={"floor": 0})
    plain = copy.deepcopy(networks["g"])
    for lq, gt, alpha in zip(pairs["lq"] / 255, USMSharp()(pairs["gt"] / 255), (9.5, 0, 8.5), strict=True):
        (alpha * F.l1_loss(plain(lq[None]), gt[None]) / 3).backward()
    Gradients(objective, networks, parts)(pairs)
    assert distance(grads(networks["g"]), grads(plain)) < 1e-3


@pytest.mark.parametrize("relativistic", [True, False])
def test_step_has_the_gradients_of_equation_2(relativistic, random_vgg, monkeypatch):
    objective, networks, pairs = setup(
        perceptual_opt={"layer_weights": LAYERS, "vgg_type": "vgg16", "weights": str(random_vgg)},
        gan_opt={"relativistic": relativistic, "loss_weight": 30},  # large, so that an error in its term shows
    )
    lq, gt = pairs["lq"] / 255, pairs["gt"] / 255
    net_g, net_d = (
        build_network(block)
        for block in (
            {"type": "MFEBGenerator", "num_feat": 8, "num_block": 1, "num_grow_ch": 4},
            {"type": "UNetDiscriminatorSN", "num_in_ch": 3, "num_feat": 4},
        )
    )
    net_g.load_state_dict(networks["g"].state_dict())
    net_d.eval().load_state_dict(networks["d"].state_dict())

    def belief(picture, other):
        """D(a, b) of Eq. 2."""
        return torch.sigmoid(net_d(picture) - (net_d(other).mean() if relativistic else 0))

    output = net_g(lq)
    pixel = (torch.tensor([9.5, 0, 8.5]) * (output - USMSharp()(gt)).abs().mean((1, 2, 3))).mean()
    adversarial = -belief(output, gt).log().mean()
    if relativistic:
        adversarial = (adversarial - (1 - belief(gt, output)).log().mean()) / 2
    (pixel + stock_perceptual_loss(random_vgg, monkeypatch)(output, gt)[0] + 30 * adversarial).backward()
    net_d.zero_grad()
    output = output.detach()
    (-(belief(gt, output).log().mean() + (1 - belief(output, gt)).log().mean()) / (1 + relativistic)).backward()

    passes = []
    networks["d"].register_forward_hook(lambda *_: passes.append(1))
    Gradients(objective, networks)(pairs)
    assert len(passes) == 2
    assert distance(grads(networks["g"]), grads(net_g)) < 1e-3
    assert distance(grads(networks["d"]), grads(net_d)) < 1e-3


def test_relativistic_loss_does_not_pull_on_the_logits_offset():
    offset = torch.zeros((), requires_grad=True)
    real, fake = torch.tensor([0.0, 0.0, 9.0]) + offset, torch.zeros(3) + offset
    sum(discriminator_losses(GANLoss("vanilla"), real, fake, relativistic=True)).backward()
    assert offset.grad.abs() < 1e-7


def test_grid_loss_sees_a_grid_and_no_other_error():
    target, grid = torch.rand(2, 3, 16, 24), torch.tensor([0.02, 0, -0.02, 0]).repeat(6)
    blocks = torch.rand(2, 3, 4, 6).repeat_interleave(4, 2).repeat_interleave(4, 3)
    assert grid_loss(target + blocks, target, 4) < 1e-6
    assert float(grid_loss(target + blocks + grid, target, 4)) == pytest.approx(0.01, abs=1e-6)


def test_perceptual_loss_equals_basicsrs(random_vgg, monkeypatch):
    output, target = torch.rand(2, 2, 3, 16, 16)
    layers = {key.replace("3_3", "3_4"): weight for key, weight in LAYERS.items()}  # VGG19's name for that stage's last
    loss = PerceptualLoss(layers, "vgg16", str(random_vgg), style_weight=5)
    expected = sum(stock_perceptual_loss(random_vgg, monkeypatch, style_weight=5)(output, target))
    torch.testing.assert_close(loss(output, target), expected)


def test_bfloat16_changes_gradients_only_by_rounding():
    results = []
    for bfloat16 in (False, True):
        objective, networks, pairs = setup(gan_opt={})
        Gradients(objective, networks, bfloat16=bfloat16)(pairs)
        results.append(grads(networks["g"]))
    assert 0 < distance(*results) < 0.05


@pytest.mark.parametrize("chain", ["realesrgan", "bsrgan"])
def test_step_never_reads_a_value_back(chain, random_vgg):
    """Tensors on the `meta` device have no values, so any read would raise."""
    perceptual = {"layer_weights": LAYERS, "vgg_type": "vgg16", "weights": str(random_vgg)}
    losses = {"perceptual_opt": perceptual, "lpips_opt": {"weights": str(random_vgg)}}
    objective, networks, _ = setup("meta", gan_opt={"relativistic": True}, **losses)
    maker = PairMaker(DegradationOptions(degradation=chain), 2, torch.device("meta"), seed=0, rank=0)
    batch = dict.fromkeys(("kernel1", "kernel2", "sinc_kernel"), torch.ones(2, 21, 21))
    batch |= {"gt": torch.zeros(2, 3, 48, 48, dtype=torch.uint8), "offset": torch.ones(2, 2).long()}
    batch |= {"gt_size": [32, 32], "edge_share": torch.zeros(2)}
    pairs = [maker(batch, step) for step in range(1, 5)]
    assert Gradients(objective, networks)(pairs[-1]).is_meta


def test_networks_compile_without_graph_breaks(monkeypatch):
    objective, networks, pairs = setup(gan_opt={})
    gradients, results = Gradients(objective, networks), []
    start = copy.deepcopy(networks["d"].train().state_dict())
    for compiled in (False, True):
        networks["d"].load_state_dict(start)
        for network in networks.values() if compiled else ():
            network.compile(fullgraph=True, backend="aot_eager")
        monkeypatch.setattr("torch._functorch.config.donated_buffer", False)
        gradients(pairs)
        results.append(gradients.buffer.clone())
    assert distance(*results) < 1e-4


@pytest.mark.parametrize(
    ("stock_class", "settings"),
    [
        (
            lr_scheduler.MultiStepRestartLR,
            {"milestones": [3, 7, 12], "gamma": 0.5, "restarts": [0, 9], "restart_weights": [1, 0.7]},
        ),
        (lr_scheduler.CosineAnnealingRestartLR, {"periods": [6, 10], "restart_weights": [1, 0.5], "eta_min": 0.01}),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_learning_rates_equal_basicsrs(stock_class, settings):
    optimiser = torch.optim.SGD([torch.zeros(1)], 2.0)
    stock, ours = stock_class(optimiser, **settings), blocks.Schedule(type=stock_class.__name__, **settings)
    for step in range(1, 16):
        assert learning_rate(2.0, ours, -1, step) == pytest.approx(optimiser.param_groups[0]["lr"])
        stock.step()
    assert learning_rate(2.0, ours, 10, 3) == pytest.approx(0.6)
