import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from supgan_arch.kernels import cpu_convolutions, llvm, winograd, winograd_autograd
from supgan_arch.kernels.cpu_convolutions import FastConvolutions
from supgan_model.hardware import fast_convolutions, plain_convolutions
from supgan_model.training.fallbacks import Fallbacks
from supgan_model.training.gradients import Gradients


def images(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


def assert_near(results, expected):
    for result, value in zip(results, expected, strict=True):
        assert result.shape == value.shape
        assert (result - value).norm() <= 2e-4 * value.norm()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("lanes", "registers"), [(8, 16), (16, 32), (4, 32)])
@given(
    size=st.sampled_from([3, 5]),
    channels=st.tuples(st.integers(4, 40), st.integers(4, 52)),
    shape=st.tuples(st.integers(1, 3), st.integers(3, 30), st.integers(3, 30)),
    threads=st.sampled_from([1, 3]),
    wide=st.booleans(),
)
def test_result_and_gradients_are_the_direct_convolutions(lanes, registers, size, channels, shape, threads, wide):
    conv, x = nn.Conv2d(*channels, size, padding="same"), images(shape[0], channels[0], *shape[1:])
    expected = conv(x)
    leaves, gradient = [x, conv.weight, conv.bias], torch.randn_like(expected)
    processor = llvm.Processor(llvm.host().name, llvm.host().features, lanes, registers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "host", lambda: processor)
        patch.setattr(torch, "get_num_threads", lambda: threads)
        patch.setattr(winograd, "_GRADIENT_PATCHES", 7)
        patch.setattr(winograd, "_CACHED_WEIGHTS", 0 if wide else 10**9)
        result = winograd_autograd.Layer(conv.weight, conv.bias)(x)
        ours = torch.autograd.grad(result, leaves, gradient)
    assert_near([result, *ours], [expected, *torch.autograd.grad(expected, leaves, gradient)])


@pytest.mark.parametrize(
    ("settings", "taken"),
    [
        ({"padding": 1}, True),
        ({"padding": "same", "bias": False}, True),
        ({"kernel_size": 5, "padding": 2}, True),
        ({"kernel_size": 4, "stride": 2, "padding": 1}, True),
        ({"kernel_size": 17, "padding": 8}, True),
        ({"kernel_size": 11, "padding": "same", "bias": False}, True),
        ({"kernel_size": 4, "stride": 2, "padding": 0}, False),
        ({"kernel_size": 12, "padding": 6}, False),
        ({"padding": 0}, False),
        ({"padding": (1, 0)}, False),
        ({"padding": 1, "padding_mode": "reflect"}, False),
        ({"padding": 1, "stride": 2}, False),
        ({"padding": "same", "dilation": 2}, False),
        ({"padding": 1, "groups": 2}, False),
        ({"kernel_size": (3, 5), "padding": "same"}, False),
        ({"padding": 1, "dtype": torch.float64}, False),
    ],
)
def test_the_mode_takes_only_what_it_computes_alike(settings, taken):
    conv = nn.Conv2d(32, 32, **{"kernel_size": 3} | settings)
    x = images(2, 32, 60, 72).to(conv.weight.dtype)
    with FastConvolutions() as mode:
        result = conv(x)
    assert mode.used == taken
    if taken:
        pair = (result.tanh_(), conv(x.contiguous()).tanh_())
        assert_near(*([y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])] for y in pair))


def test_a_network_that_is_not_channels_last_stays_so():
    with FastConvolutions():
        assert nn.Conv2d(32, 32, 3, padding=1)(torch.randn(2, 32, 48, 48)).is_contiguous()


def test_weights_that_are_not_declared_frozen_may_change():
    frozen, averaged = (nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False) for _ in range(2))
    mode, x = FastConvolutions(frozen.parameters()), images(2, 32, 48, 48)
    for _ in range(2):
        averaged.weight.data.normal_()
        with mode:
            result = frozen(averaged(x))
        expected = frozen(averaged(x))
        assert_near(*([y, *torch.autograd.grad(y.square().sum(), x)] for y in (result, expected)))


def test_a_gradient_for_the_input_alone_costs_none_for_the_weights(monkeypatch):
    conv, x = nn.Conv2d(32, 32, 3, padding=1), images(2, 32, 48, 48)
    with FastConvolutions() as mode:
        result = conv(x)
    monkeypatch.setattr(winograd_autograd, "weight_gradient", None)
    assert mode.used
    assert_near(*(torch.autograd.grad(y.sum(), x) for y in (result, conv(x))))


def test_a_gradient_penalty_is_right():
    first, second = (nn.Conv2d(32, 32, 3, padding=1) for _ in range(2))
    x = images(2, 32, 48, 48)

    def penalty_gradients():
        (slope,) = torch.autograd.grad(second(F.silu(first(x))).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [first.weight, first.bias, second.weight])

    with FastConvolutions() as mode:
        ours = penalty_gradients()
    assert mode.used
    assert_near(ours, penalty_gradients())


def test_kernels_that_do_not_compile_are_not_used(monkeypatch):
    monkeypatch.setattr(cpu_convolutions, "works", winograd_autograd.works.__wrapped__)
    monkeypatch.setattr(llvm, "run_on_threads", None)
    conv, x = nn.Conv2d(32, 32, 3, padding=1), images(2, 32, 48, 48)
    with FastConvolutions():
        result = conv(x)
    assert torch.equal(result, conv(x))


def test_a_network_that_recomputes_its_activations_trains():
    net, x = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.SiLU()), images(2, 32, 48, 48).detach()

    def objective(batch):
        loss = checkpoint(net, batch["x"], use_reentrant=False).sum()
        return {"g": loss}, {"loss": loss}

    Fallbacks(Gradients(objective, {"g": net}, kernels=FastConvolutions())).compute({"x": x})
    assert_near([weight.grad for weight in net.parameters()], torch.autograd.grad(net(x).sum(), net.parameters()))


@given(height=st.integers(1, 30), width=st.integers(1, 30))
def test_a_large_kernel_is_right_on_pictures_smaller_than_itself(height, width):
    conv, x = nn.Conv2d(3, 2, 17, padding=8), images(2, 3, height, width)
    with FastConvolutions() as mode:
        result = conv(x)
    assert mode.used
    assert_near([result], [conv(x)])


def test_under_autocast_only_large_kernels_are_taken():
    small, large = nn.Conv2d(32, 16, 3, padding=1), nn.Conv2d(16, 16, 17, padding=8)
    with torch.autocast("cpu", torch.bfloat16), FastConvolutions() as mode:
        features = small(images(2, 32, 48, 70))
        assert (features.dtype, mode.used) == (torch.bfloat16, False)
        result = large(features)
    pair = (result, large(features.float()))
    assert_near(*([y, *torch.autograd.grad(y.square().sum(), large.weight)] for y in pair))


@pytest.mark.parametrize("context", [fast_convolutions, plain_convolutions])
def test_a_dilated_depthwise_convolution_has_the_right_gradient_in_bfloat16(context):
    conv = nn.Conv2d(32, 32, 7, dilation=2, groups=32).to(memory_format=torch.channels_last)
    x = images(2, 32, 64, 64) + 1
    with torch.autocast("cpu", torch.bfloat16), context(x.device):
        result = conv(x)
    ours, expected = (torch.autograd.grad(y.float().sum(), conv.weight)[0] for y in (result, conv(x)))
    assert (ours - expected).norm() < 0.02 * expected.norm()
