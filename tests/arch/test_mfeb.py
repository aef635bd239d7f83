import re

import pytest
import torch
from basicsr.archs.discriminator_arch import UNetDiscriminatorSN
from basicsr.archs.rrdbnet_arch import RRDBNet
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from supgan_arch.layers.unet_discriminator import _Double
from supgan_arch.mfeb_arch import MFEB, MFEBGenerator
from supgan_data.errors import UserError
from supgan_model.networks.build import build_network, load_start
from supgan_model.options.schema import Paths

SMALL = {"num_feat": 8, "num_block": 2, "num_grow_ch": 4}


def started_from(state, path, **arguments):
    torch.save(state, path)
    network = MFEBGenerator(**SMALL | arguments)
    load_start(network, Paths(pretrain_network_g=str(path)), "g")
    return network


def test_pathways_are_those_of_section_3_1():
    described = [
        " ".join(f"k{conv.kernel_size[0]}-n{conv.out_channels}-s{conv.stride[0]}" for conv in pathway)
        for pathway in MFEB(3, 64).pathways
    ]
    assert described == [
        "k1-n64-s1",
        "k1-n32-s1 k3-n64-s1",
        "k1-n32-s1 k3-n48-s1 k3-n64-s1",
        "k1-n32-s1 k3-n40-s1 k3-n48-s1 k5-n64-s1",
        "k1-n32-s1 k3-n40-s1 k3-n48-s1 k5-n56-s1 k5-n64-s1",
    ]


def test_block_is_equation_1():
    block, x = MFEB(3, 8), torch.rand(1, 3, 8, 6)
    features = [F.pixel_shuffle(F.silu(pathway(F.pixel_unshuffle(x, 2))), 2) for pathway in block.pathways]
    torch.testing.assert_close(block(x), block.mix(torch.cat(features, 1)))


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([1, 2, 4]), st.sampled_from(["esrgan", "light"]))
def test_any_input_size(height, width, scale, upsampler):
    network = MFEBGenerator(scale=scale, upsampler=upsampler, **SMALL)
    assert network(torch.rand(1, 3, height, width)).shape == (1, 3, scale * height, scale * width)


@pytest.mark.parametrize(("scale", "size"), [(4, (7, 9)), (2, (10, 6)), (1, (4, 12))])
def test_warm_start_gives_the_esrgans_output(scale, size, tmp_path):
    esrgan, x = RRDBNet(3, 3, scale, **SMALL), torch.rand(2, 3, *size)
    network = started_from({"params_ema": esrgan.state_dict()}, tmp_path / "e.pth", scale=scale)
    assert (network(x) - esrgan(x)).abs().max() < 1e-5


def bsrgan_name(key):
    for new, old in (
        ("conv_body", "trunk_conv"),
        ("body", "RRDB_trunk"),
        ("rdb", "RDB"),
        ("conv_up", "upconv"),
        ("conv_hr", "HRconv"),
    ):
        key = key.replace(new, old)
    return key


def first_esrgan_name(key):
    places = {
        "conv_first": "0",
        "conv_body": "1.sub.2",
        "conv_up1": "3",
        "conv_up2": "6",
        "conv_hr": "8",
        "conv_last": "10",
    }
    module, _, rest = key.partition(".")
    return (
        f"model.{places[module]}.{rest}"
        if module in places
        else re.sub(r"body\.(\d)\.rdb(\d)\.(conv\d)", r"model.1.sub.\1.RDB\2.\3.0", key)
    )


@pytest.mark.parametrize("rename", [bsrgan_name, first_esrgan_name, "module.{}".format])
def test_warm_start_from_older_names(rename, tmp_path):
    esrgan, x = RRDBNet(3, 3, **SMALL), torch.rand(1, 3, 5, 5)
    network = started_from({rename(key): value for key, value in esrgan.state_dict().items()}, tmp_path / "e.pth")
    assert (network(x) - esrgan(x)).abs().max() < 1e-5


def test_warm_start_from_real_esrgan(assets):
    path, x = assets / "weights" / "RealESRGAN_x4plus.pth", torch.rand(1, 3, 15, 17)
    esrgan, network = RRDBNet(3, 3), MFEBGenerator()
    esrgan.load_state_dict(torch.load(path)["params_ema"])
    load_start(network, Paths(pretrain_network_g=str(path)), "g")
    with torch.no_grad():
        assert (network(x) - esrgan(x)).abs().max() < 1e-5


def test_every_weight_learns_after_a_warm_start(tmp_path):
    network = started_from(RRDBNet(3, 3, **SMALL).state_dict(), tmp_path / "e.pth")
    before = {name: parameter.clone() for name, parameter in network.named_parameters()}
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(2):
        optimiser.zero_grad()
        F.l1_loss(network(torch.rand(2, 3, 8, 8)), torch.rand(2, 3, 32, 32)).backward()
        optimiser.step()
    assert [name for name, parameter in network.named_parameters() if torch.equal(parameter, before[name])] == []


def test_checkpoint_of_another_shape_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"stem.weight is \(8, 3, 3, 3\) there and \(16, 3, 3, 3\) here"):
        started_from(RRDBNet(3, 3, **SMALL).state_dict(), tmp_path / "e.pth", num_feat=16)


@pytest.mark.parametrize(
    ("stock_class", "arguments"),
    [(RRDBNet, {"num_in_ch": 3, "num_out_ch": 3} | SMALL), (UNetDiscriminatorSN, {"num_in_ch": 3, "num_feat": 4})],
)
def test_our_layers_equal_basicsrs(stock_class, arguments):
    stock, ours = stock_class(**arguments), build_network({"type": stock_class.__name__} | arguments)
    ours.load_state_dict(stock.state_dict())
    x = torch.rand(2, 3, 16, 16)
    for _ in range(2):  # the spectral norm's vectors move on
        outputs = ours(x), stock(x)
        torch.testing.assert_close(*outputs)
        for output in outputs:
            output.square().sum().backward()
    torch.testing.assert_close(*({name: p.grad for name, p in net.named_parameters()} for net in (ours, stock)))


def test_gradient_of_the_bilinear_doubling():
    assert torch.autograd.gradcheck(_Double.apply, torch.rand(1, 2, 3, 4, dtype=torch.float64, requires_grad=True))
