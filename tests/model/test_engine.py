import copy
import importlib.util

import pytest
import torch
from basicsr.archs.swinir_arch import SwinIR
from hypothesis import given
from hypothesis import strategies as st
from support.networks import BUILDERS, engine_of, random_network, saved
from torch import nn
from torch.nn import functional as F

from supgan_arch.kernels import winograd
from supgan_arch.mfeb_arch import LightHead
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
from supgan_data.errors import UserError
from supgan_model.inference.backends import rewriting
from supgan_model.inference.devices import best_device
from supgan_model.inference.engine import Engine
from supgan_model.inference.tiling import Tiler, spans
from supgan_model.networks.generator import load_generator

CPU = torch.device("cpu")
sides = st.integers(1, 70)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@given(st.integers(1, 5000), st.integers(1, 700), st.integers(0, 60), st.sampled_from([1, 2, 4, 7, 48]))
def test_spans_cover_an_axis_once_and_keep_clear_of_cuts(length, size, margin, multiple):
    plan = spans(length, size, margin, multiple)
    assert [i for span in plan for i in range(span.keep_start, span.keep_stop)] == list(range(length))
    for span in plan:
        assert span.start % multiple == 0
        assert span.start == 0 or span.keep_start - span.start >= margin
        assert span.stop == length or span.stop - span.keep_stop >= margin
        assert span.stop - span.start <= max(size, 2 * margin) + 3 * multiple


@given(sides, sides, st.integers(1, 40), st.integers(1, 4))
def test_tiles_give_the_whole_image_result(height, width, core, scale):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 5, padding=2), nn.Conv2d(4, 3 * scale**2, 3, padding=1), nn.PixelShuffle(scale))
    image = torch.rand(1, 3, height, width)
    torch.testing.assert_close(Tiler(net, scale, core + 6, margin=3).whole(image), net(image))


def test_tiles_shrink_until_they_fit_and_stay_small():
    sizes = []

    def forward(tile):
        sizes.append(tile[0, 0].numel())
        if sizes[-1] > 60 * 60:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return F.interpolate(tile, scale_factor=2)

    tiler, image = Tiler(forward, 2, 500, margin=4), torch.rand(1, 3, 150, 170)
    assert torch.equal(tiler.whole(image), F.interpolate(image, scale_factor=2))
    sizes.clear()
    tiler.whole(image)
    assert max(sizes) <= 60 * 60
    with pytest.raises(UserError, match="out of memory"):
        Tiler(forward, 2, 500, margin=40).whole(image)


def test_enlarge_leaves_a_training_network_as_it_was():
    net, image = PAMSRGANGenerator(num_feat=4, num_block=2, attention=False), torch.rand(1, 3, 9, 11)
    net.stem.eval()
    before = copy.deepcopy(net)
    result = engine_of(net).enlarge(image)
    assert [module.training for module in net.modules()] == [module.training for module in before.modules()]
    torch.testing.assert_close(net.state_dict(), before.state_dict(), check_stride=True)
    torch.testing.assert_close(result, before.eval()(image))


def test_enlarge_pads_for_networks_that_need_it():
    swin = SwinIR(img_size=8, embed_dim=4, depths=[2], num_heads=[1], window_size=4, upsampler="pixelshuffledirect")
    for net in (swin, random_network("rrdb_x2")):
        assert engine_of(net).enlarge(torch.rand(1, 3, 1, 7)).shape == (1, 3, 2, 14)


@pytest.mark.parametrize("kind", ["mfeb", "mfeb_plain", "mfeb_light_x2", "attention"])
def test_tiles_share_a_networks_grid(kind, monkeypatch):
    if kind == "attention":
        net = PAMSRGANGenerator(scale=2, num_feat=4, num_block=2, attention_window=16).eval()
        net.detail.weight *= 100
    else:
        net = random_network(kind)
    image, calls = torch.rand(1, 3, 3, 701), []
    expected = net(image)
    net.register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setattr(
        "supgan_model.inference.tiling.tiles", lambda h, w, *rest: [(spans(h, h, 0)[0], s) for s in spans(w, *rest)]
    )
    torch.testing.assert_close(engine_of(net, tile=1).enlarge(image), expected, atol=1e-5, rtol=0)
    assert len(calls) > 2


@pytest.fixture(scope="module", params=BUILDERS)
def generator(request, tmp_path_factory):
    return load_generator(saved(random_network(request.param), tmp_path_factory.mktemp("net")))


@given(height=st.integers(1, 20), width=st.integers(1, 90), strip=st.sampled_from([1, 600, 6144]))
def test_the_fast_cpu_path_agrees_with_the_plain_network(generator, height, width, strip):
    image = torch.rand(1, 3, height, width)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_STRIP_PIXELS", strip)
        torch.testing.assert_close(
            Engine(generator, CPU).forward(image).clamp(0, 1), generator(image), atol=2e-5, rtol=0
        )


@pytest.mark.skipif(torch.cuda.is_available(), reason="the compiled kernels are tested instead")
def test_the_gpu_kernels_agree_with_the_plain_network_in_tritons_interpreter(generator, monkeypatch):
    pytest.importorskip("supgan_arch.kernels.dense_triton")  # needs Triton, and must not be imported as interpreted
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    spec = importlib.util.find_spec("supgan_arch.kernels.conv_triton")
    kernels = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernels)
    fast, image = rewriting.rewrite(copy.deepcopy(generator), kernels, on_cpu=False), torch.rand(1, 3, 5, 7)
    assert any(isinstance(module, kernels.Chain | LightHead) for module in fast.modules())
    torch.testing.assert_close(fast(image).clamp(0, 1), generator(image), atol=1e-5, rtol=0)


def test_a_cpu_without_onednn_gets_the_same_result(generator, monkeypatch):
    monkeypatch.setattr("supgan_model.inference.engine._has_onednn", lambda: False)
    image = torch.rand(1, 3, 9, 13)
    torch.testing.assert_close(Engine(generator, CPU).forward(image).clamp(0, 1), generator(image))


def test_overflow_in_half_precision_is_redone_in_float32(tmp_path):
    net, image = random_network("compact"), torch.rand(1, 3, 6, 7)
    net.body[0].weight *= 3e4
    net.body[2].weight *= 100
    net.body[4].weight /= 3e6
    engine = Engine(load_generator(saved(net, tmp_path)), CPU, "float16")
    torch.testing.assert_close(engine.forward(image), net(image), atol=1e-4, rtol=0)
    assert engine.dtype == torch.float32


def test_a_model_that_gives_nan_is_refused(tmp_path):
    net = random_network("compact")
    net.body[2].bias[0] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        Engine(load_generator(saved(net, tmp_path)), CPU).forward(torch.rand(1, 3, 4, 4))


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_a_missing_device_is_named(name):
    with pytest.raises(UserError, match=name):
        best_device(name)
