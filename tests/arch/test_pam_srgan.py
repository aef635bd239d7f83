import os
import subprocess
import sys

import pytest
import torch
from basicsr.archs import build_network
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from supgan_arch.kernels import diagonal_attention
from supgan_arch.layers.pyramid_attention import PyramidAttention
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator


def equation_13(module, x):
    """One query position at a time, with the constants of Mei et al. written out."""

    def patch(features, row, column):
        return F.pad(features, (1, 1, 1, 1))[:, row : row + 3, column : column + 3]

    def all_patches(embed, pyramid):
        maps = [embed(level)[0] for level in pyramid]
        return torch.stack([patch(m, r, c) for m in maps for r in range(m.shape[1]) for c in range(m.shape[2])])

    outputs = []
    for p in x.split(1):
        scales = [s for s in (1.0, 0.9, 0.8, 0.7, 0.6) if s * min(p.shape[2:]) >= 1]
        pyramid = [F.interpolate(p, scale_factor=s, mode="bicubic") for s in scales]
        keys, values, query = all_patches(module.key, pyramid), all_patches(module.value, pyramid), module.query(p)[0]
        keys = keys / keys.flatten(1).norm(dim=1).clamp_min(1e-4).view(-1, 1, 1, 1)
        total = F.pad(torch.zeros_like(p[0]), (1, 1, 1, 1))
        for row in range(p.shape[2]):
            for column in range(p.shape[3]):
                phi = torch.exp(10 * (keys * patch(query, row, column)).sum((1, 2, 3)))
                total[:, row : row + 3, column : column + 3] += (phi.view(-1, 1, 1, 1) * values).sum(0) / phi.sum()
        outputs.append(p[0] + total[:, 1:-1, 1:-1] / 4)
    return torch.stack(outputs)


@pytest.mark.parametrize(("kernel", "block"), [("sdpa", 1), ("diagonal", 1), ("diagonal", 6000), ("diagonal", 2**20)])
@pytest.mark.parametrize("size", [(7, 10), (1, 4), (3, 1)])
def test_attention_equals_equation_13_in_values_and_gradients(kernel, block, size, monkeypatch):
    monkeypatch.setattr(diagonal_attention, "_CPU_BLOCK", block)
    torch.manual_seed(0)
    module = PyramidAttention(6, kernel=kernel).double()
    x = torch.randn(2, 6, *size, dtype=torch.float64, requires_grad=True)
    direction = torch.randn_like(x)
    ours, direct = (
        (output, *torch.autograd.grad(output, [x, *module.parameters()], direction))
        for output in (module(x), equation_13(module, x))
    )
    torch.testing.assert_close(ours, direct, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("kernel", ["sdpa", "diagonal"])
def test_keys_of_zero_give_finite_gradients(kernel):
    module = PyramidAttention(4, kernel=kernel)
    torch.nn.init.zeros_(module.key[0].bias)
    x = torch.zeros(1, 4, 5, 5, requires_grad=True)
    module(x).sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *module.parameters()))


@pytest.mark.parametrize("size", [(17, 5), (28, 29), (40, 41)])
def test_window_weights_sum_to_one(size, monkeypatch):
    module = PyramidAttention(2, window=16)
    monkeypatch.setattr(module, "_gather", lambda x: 4 * x)
    x = torch.rand(1, 2, *size)
    torch.testing.assert_close(module(x), 2 * x)


def test_a_window_attends_to_itself_alone():
    module = PyramidAttention(4, window=16).double()
    x = torch.randn(1, 4, 40, 40, dtype=torch.float64)
    torch.testing.assert_close(module(x)[..., 16:24, 16:24], module(x[..., 12:28, 12:28])[..., 4:12, 4:12])


def test_arithmetic_grows_with_the_area():
    def flops(side):
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            PyramidAttention(4, window=16)(torch.zeros(1, 4, side, side))
        return counter.get_total_flops()

    assert flops(4 * 12 + 4) == 4 * flops(2 * 12 + 4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_128_pixel_input_needs_far_less_than_a_gigabyte():
    script = """
import re, torch
from supgan_arch.layers.pyramid_attention import PyramidAttention
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
before = peak()
PyramidAttention()(torch.randn(1, 64, 128, 128)).sum().backward()
print(peak() - before)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert int(result.stdout) < 600_000  # KiB


@pytest.mark.parametrize(("scale", "size"), [(4, (9, 6)), (2, (2, 1)), (3, (5, 5)), (8, (3, 4))])
def test_every_generator_parameter_learns_from_a_bicubic_start(scale, size):
    torch.manual_seed(0)
    net = build_network({"type": "PAMSRGANGenerator", "scale": scale, "num_feat": 8, "num_block": 2})
    image = torch.rand(2, 3, *size)
    output = net(image)
    assert (output - F.interpolate(image, scale_factor=scale, mode="bicubic")).abs().max() < 0.02
    output.square().mean().backward()
    assert [name for name, parameter in net.named_parameters() if not parameter.grad.any()] == []


def test_the_ablation_differs_in_the_attention_alone():
    states = []
    for attention in (True, False):
        torch.manual_seed(0)
        states.append(PAMSRGANGenerator(num_feat=8, num_block=2, attention=attention).state_dict())
    assert {key.split(".")[0] for key in states[0].keys() - states[1].keys()} == {"attention"}
    assert all(torch.equal(states[0][key], value) for key, value in states[1].items())


@pytest.mark.parametrize("kernel", ["sdpa", "diagonal"])
def test_autocast_keeps_pixels_in_float32(kernel):
    torch.manual_seed(0)
    net = PAMSRGANGenerator(num_feat=8, num_block=2, attention_kernel=kernel).to(memory_format=torch.channels_last)
    image = torch.rand(2, 3, 12, 12).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        output = net(image)
    output.mean().backward()
    torch.testing.assert_close(output, net(image), atol=0.5 / 255, rtol=0)


@pytest.mark.parametrize("side", [32, 48])
def test_discriminator_gives_logits_and_features(side):
    net = build_network({"type": "SRGANDiscriminator", "num_feat": 4, "input_size": 32})
    image = torch.rand(3, 3, side, side)
    logits, features = net(image, return_features=True)
    assert logits.shape == (3, 1)
    assert torch.equal(logits, net(image))
    assert [tuple(f.shape[1:3]) for f in features] == [
        (4, side // 2),
        (8, side // 4),
        (16, side // 8),
        (32, side // 16),
    ]
    logits.sum().backward()
    assert all(parameter.grad.any() for parameter in net.parameters())
