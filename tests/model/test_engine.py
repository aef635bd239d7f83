import copy

import pytest
import torch
from basicsr.archs.swinir_arch import SwinIR
from hypothesis import given
from hypothesis import strategies as st
from support.gpus import fake_gpus  # noqa: F401
from support.networks import engine_of, random_network, saved
from torch import nn
from torch.nn import functional as F

from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
from supgan_data.errors import UserError
from supgan_model.inference import devices, memory
from supgan_model.inference.devices import best_device
from supgan_model.inference.engine import Engine
from supgan_model.inference.tiling import Tiler, spans
from supgan_model.networks.generator import LoadedGenerator, load_generator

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


def test_a_grey_model_takes_the_colours_one_by_one():
    net, image = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.PixelShuffle(2)), torch.rand(1, 3, 5, 6)
    engine = Engine(LoadedGenerator(net, arch={"num_in_ch": 1}), CPU)
    torch.testing.assert_close(engine.enlarge(image), net(image.transpose(0, 1)).transpose(0, 1))


def test_the_memory_that_a_network_holds_at_once_is_measured():
    net = nn.Sequential(nn.Conv2d(3, 100, 1), nn.ReLU(), nn.Conv2d(100, 10, 1), nn.ReLU(), nn.Conv2d(10, 3, 1))
    assert memory.bytes_per_pixel(LoadedGenerator(net), CPU) == 1.25 * 2 * 100 * 4


@pytest.mark.parametrize(("free", "shrinks"), [(24e9, False), (2e9, True)])
def test_the_first_tile_on_a_gpu_fits_its_free_memory(free, shrinks, fake_gpus, tmp_path):  # noqa: F811
    fake_gpus.free = free
    engine = Engine(load_generator(saved(random_network("rrdb"), tmp_path)), torch.device("cuda", 0))
    sizes = []

    def forward(tile):
        sizes.append(tile[0, 0].numel())
        return torch.zeros(()).expand(1, 3, 4 * tile.shape[2], 4 * tile.shape[3])

    engine.tiler.forward = forward
    engine.tiler.run(torch.zeros(1, 3, 1000, 1000), lambda *_: None)
    two_maps = 2 * 32 * 16 * 2  # bytes for each input pixel: 32 channels of float16 at ×4
    assert (len(sizes) > 1) == shrinks
    assert free / 12 < max(sizes) * two_maps < free


def test_a_large_picture_on_a_cpu_spends_little_on_margins():
    net = MFEBGenerator(trunk="plain", num_block=10, upsampler="light")
    engine, sizes = Engine(LoadedGenerator(net), CPU), []

    def forward(tile):
        sizes.append(tile[0, 0].numel())
        return torch.zeros(()).expand(1, 3, 4 * tile.shape[2], 4 * tile.shape[3])

    engine.tiler.forward = forward
    engine.tiler.run(torch.zeros(()).expand(1, 3, 3000, 4000), lambda *_: None)
    assert 12e6 < sum(sizes) < 1.1 * 12e6


def test_a_gpu_that_cannot_be_used_is_announced_or_refused(monkeypatch, capsys):
    monkeypatch.setattr(devices, "usable_gpus", lambda: 0)
    monkeypatch.setattr(devices, "why_no_gpu", lambda: "No kernels for this V100.")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert best_device() == best_device("auto") == best_device("cpu") == CPU
    assert capsys.readouterr().err == "No kernels for this V100. Running on the CPU.\n"
    with pytest.raises(UserError, match="V100"):
        best_device("cuda:0")


def test_overflow_in_half_precision_is_redone_in_float32(tmp_path):
    net, image = random_network("compact"), torch.rand(1, 3, 6, 7)
    net.body[0].weight *= 3e4
    net.body[2].weight *= 100
    net.body[4].weight /= 3e6
    engine = Engine(load_generator(saved(net, tmp_path)), CPU, "float16")
    torch.testing.assert_close(engine.forward(image).clamp(0, 1), net(image).clamp(0, 1), atol=1e-4, rtol=0)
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
