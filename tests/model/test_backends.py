import copy
import importlib.util
import os
import subprocess
import sys
import weakref
from types import SimpleNamespace

import pytest
import torch
from basicsr.archs import swinir_arch
from hypothesis import given
from hypothesis import strategies as st
from spandrel.architectures.PLKSR import RealPLKSR
from spandrel.architectures.SPAN import SPAN
from spandrel.architectures.Swin2SR import Swin2SR
from spandrel.architectures.SwinIR import SwinIR
from support.gpus import fake_gpus  # noqa: F401
from support.networks import BUILDERS, random_network, saved
from torch import nn

from supgan_arch.kernels import allocation, endings, llvm, winograd
from supgan_arch.kernels.swin_inference import CompiledBlock
from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_model.hardware import computes_in_bfloat16
from supgan_model.inference import engine as engine_module
from supgan_model.inference.backends import Plain, Work, base, cpu, cpu_openvino, cpu_swinir, cuda, rewriting, trial
from supgan_model.inference.backends.cpu_mfeb import FusedMFEBGenerator
from supgan_model.inference.engine import Engine
from supgan_model.networks.generator import LoadedGenerator, load_generator

CPU = torch.device("cpu")
OTHERS = {
    "span": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=12, upscale=2, norm=False),
    "wide_span": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=20, upscale=3, norm=False),
    "plksr": lambda: RealPLKSR(dim=16, n_blocks=1, upscaling_factor=2, kernel_size=11),
    "swinir": lambda: SwinIR(
        img_size=16, embed_dim=20, depths=[2], num_heads=[2], window_size=4, upscale=2, upsampler="pixelshuffledirect"
    ),
    "swin2sr": lambda: Swin2SR(
        img_size=16, embed_dim=12, depths=[2], num_heads=[2], window_size=4, upscale=2, upsampler="pixelshuffle"
    ),
}


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def loaded(kind, folder):
    return load_generator(saved(OTHERS[kind]() if kind in OTHERS else random_network(kind), folder))


def attentive(net):
    for name, weight in net.named_parameters():
        if ".attn." in name:
            weight.normal_(0, 0.5)  # as they start, attention is too even to show a wrong mask
    return net


def assert_agrees(result, expected, tolerance=1e-4):
    torch.testing.assert_close(result.clamp(0, 1), expected.clamp(0, 1), atol=tolerance, rtol=0)


# LLVM splits vectors that are wider than the processor's, so the kernels for AVX-512 and for ARM run anywhere.
@pytest.mark.parametrize(("lanes", "registers"), [(8, 16), (16, 32), (4, 32)])
@given(
    size=st.sampled_from([3, 5]),
    channels=st.tuples(st.integers(1, 40), st.integers(1, 52)),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 50)),
    double=st.booleans(),
    threads=st.sampled_from([1, 3]),
    openmp=st.booleans(),
)
def test_winograd_gives_the_direct_convolution_and_writes_nowhere_else(
    lanes, registers, size, channels, shape, double, threads, openmp
):
    conv, slopes = nn.Conv2d(*channels, size, padding="same"), torch.randn(channels[1])
    source = torch.randn(*shape, channels[0])
    image = nn.Upsample(scale_factor=1 + double)(winograd.as_image(source))
    addend = torch.randn(*image.shape[2:], channels[1])
    expected = torch.prelu(conv(image) + winograd.as_image(addend), slopes)
    surroundings = torch.full([side + 2 for side in addend.shape], 7.0)
    target = surroundings[1:-1, 1:-1, 1:-1]
    processor = llvm.Processor(llvm.host().name, llvm.host().features, lanes, registers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "host", lambda: processor)
        patch.setattr(torch, "get_num_threads", lambda: threads)
        if not openmp:
            patch.setattr(llvm, "_openmp", lambda: None)
        winograd.Conv(conv.weight, conv.bias, slopes)(source, target, addend, double=double)
    torch.testing.assert_close(winograd.as_image(target), expected, atol=2e-4, rtol=0)
    target.fill_(7)
    assert (surroundings == 7).all()


def test_winograd_refuses_a_map_of_the_wrong_shape():
    conv = winograd.Conv(torch.zeros(16, 16, 3, 3), None)
    with pytest.raises(ValueError, match="expected a float32 map"):
        conv(torch.zeros(4, 4, 16), torch.zeros(4, 3, 16))


@pytest.fixture(scope="module", params=[*BUILDERS, *OTHERS])
def fast_and_plain(request, tmp_path_factory):
    generator = loaded(request.param, tmp_path_factory.mktemp("net"))
    return cpu.Winograd(Work(generator, CPU, torch.float32, "auto")), generator


@given(height=st.integers(1, 20), width=st.integers(1, 30), band=st.sampled_from([1, 10**5]))
def test_the_fast_cpu_path_agrees_with_the_plain_network(fast_and_plain, height, width, band):
    (fast, generator), image, launches = fast_and_plain, torch.rand(1, 3, height, width), []
    run, empty = llvm.run_on_threads, winograd.empty
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_BAND_PIXELS", band)
        patch.setattr(winograd, "empty", lambda *shape: empty(*shape).fill_(torch.nan))
        patch.setattr(llvm, "run_on_threads", lambda *given: launches.append(run(*given)))
        assert_agrees(fast(image), generator(image))
    assert len(launches) >= 4


@pytest.mark.parametrize("network", [SwinIR, swinir_arch.SwinIR])
@pytest.mark.parametrize(
    "settings",
    [
        {"upsampler": "nearest+conv", "upscale": 4, "resi_connection": "3conv"},
        {"upsampler": "pixelshuffle", "upscale": 3, "patch_norm": False},
        {"upsampler": "pixelshuffle", "upscale": 2, "window_size": 7},
        {"upsampler": "", "upscale": 1, "in_chans": 1},
    ],
)
@pytest.mark.parametrize("rows", [3, 10, 50, 60])
def test_each_kind_of_swinir_agrees_when_it_runs_in_parts(network, settings, rows, monkeypatch):
    monkeypatch.setattr(rewriting, "_HEAD_SIDE", 12)
    for name, value in (("_FEWEST_ROWS", rows), ("_BAND_PIXELS", 0), ("_END_SIDE", 30)):
        monkeypatch.setattr(cpu_swinir, name, value)
    net = network(
        **{"img_size": 28, "embed_dim": 24, "depths": [2, 3], "num_heads": [2, 3], "window_size": 4} | settings
    )
    generator = LoadedGenerator(attentive(net), arch=settings)
    image = torch.rand(1, generator.channels, 53, 34)
    fast, expected = cpu.Winograd(Work(generator, CPU, torch.float32, "auto")), generator(image)
    monkeypatch.setattr(type(net.layers[0].residual_group.blocks[0]), "forward", None)
    torch.testing.assert_close(fast(image), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("channels", "scale"), [(1, 4), (4, 2), (6, 1)])
def test_the_light_upsampler_agrees_for_any_channels(channels, scale):
    net = MFEBGenerator(channels, channels, scale, num_feat=16, num_block=1, upsampler="light", trunk="plain")
    net.head.subpixel.reset_parameters()
    image = torch.rand(1, channels, 7, 10)
    assert_agrees(FusedMFEBGenerator(net)(image), net(image))


def test_a_small_job_stays_plain_and_a_large_one_does_not(tmp_path, monkeypatch):
    engine, image = Engine(loaded("compact", tmp_path), CPU), torch.rand(1, 3, 20, 20)
    weights = sum(parameter.numel() for parameter in engine.generator.parameters())
    monkeypatch.setattr(cpu, "_DUE_AFTER_MULTIPLICATIONS", 1.5 * 400 * weights / torch.get_num_threads())
    used = []
    for _ in range(3):
        assert_agrees(engine.enlarge(image), engine.generator(image))
        used.append(type(engine.backend))
    assert used == [Plain, Plain, cpu.Winograd]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the compiled kernels are tested instead")
@pytest.mark.parametrize(
    ("kind", "chained", "dense"),
    [("compact_x3", 4, 0), ("mfeb_plain", 3, 0), ("rrdb_x2", 3, 0), ("mfeb_light_x2", 0, 15)],
)
def test_the_gpu_kernels_agree_with_the_plain_network_in_tritons_interpreter(
    kind, chained, dense, tmp_path, monkeypatch
):
    tl = pytest.importorskip("triton.language")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(tl, "zeros", lambda shape, dtype: tl.full(shape, 0, dtype))  # its own is already compiled
    launches = []
    for name, kernel in (("dense_triton", "_convolve"), ("conv_triton", "_add_bias_and_activate")):
        spec = importlib.util.find_spec(f"supgan_arch.kernels.{name}")
        kernels = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(kernels)
        monkeypatch.setitem(sys.modules, spec.name, kernels)  # only for this test, since it is interpreted
        getattr(kernels, kernel).add_pre_run_hook(lambda *_, name=name, **__: launches.append(name))
    generator, image = loaded(kind, tmp_path), torch.rand(1, 3, 5, 7)
    fast = rewriting.rewrite(copy.deepcopy(generator).half(), kernels, on_cpu=False)
    assert_agrees(fast(image.half()).float(), generator(image), 0.005)
    assert (launches.count("conv_triton"), launches.count("dense_triton")) == (chained, dense)


def test_engines_on_two_gpus_capture_on_their_own_streams(fake_gpus, tmp_path):  # noqa: F811
    generator, gpus = loaded("compact", tmp_path), [torch.device("cuda", index) for index in (0, 1)]
    for gpu in gpus:
        backend = cuda.Graphs(Work(generator, gpu, torch.float32, "auto"))
        for _ in range(3):
            backend(torch.rand(1, 3, 4, 4))
    assert [stream.device for stream in fake_gpus.captures] == gpus


@pytest.mark.parametrize(("seconds", "error", "adopted"), [(0.5, 0, True), (3, 0, False), (0.5, 0.02, False)])
def test_gpu_kernels_are_adopted_only_if_right_and_faster(seconds, error, adopted, fake_gpus, tmp_path, monkeypatch):  # noqa: F811
    """A tile takes the plain kernels a second, and Triton's `seconds`: more, on a card where it has no tensor cores."""
    pytest.importorskip("triton")
    clock = SimpleNamespace(now=0.0)

    def run(backend, tile):
        fused = isinstance(backend, cuda.FusedKernels)
        clock.now += seconds if fused else 1
        return tile.float() + error * fused

    monkeypatch.setattr(trial, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    for kind in (Plain, cuda.Graphs):
        monkeypatch.setattr(kind, "run", run)
    engine = Engine(loaded("rrdb", tmp_path), torch.device("cuda", 0))
    engine.tune()
    assert type(engine.backend) is (cuda.FusedKernels if adopted else cuda.Graphs)


@pytest.mark.parametrize("fault", ["making", "nan", "later"])
def test_the_plain_network_takes_over_from_a_back_end_that_fails(fault, tmp_path, monkeypatch):
    class Faulty(Plain):
        def __init__(self, work):
            if fault == "making":
                raise ImportError("no such library")
            super().__init__(work)

        def run(self, tile):
            if tile.shape[2] == 3:
                raise RuntimeError("no kernel for this size")
            return super().run(tile) * (torch.nan if fault == "nan" else 1)

    monkeypatch.setattr(engine_module, "BACKENDS", (Faulty,))
    engine = Engine(loaded("compact", tmp_path), CPU)
    for height, expected in ((5, Faulty if fault == "later" else Plain), (3, Plain)):
        image = torch.rand(1, 3, height, 4)
        assert_agrees(engine.enlarge(image), engine.generator(image))
        assert type(engine.backend) is expected


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("swin2sr", "OpenVINO"),
        ("swin2sr", "OpenVINOBfloat16"),
        ("swinir", "OpenVINOBfloat16"),
        ("mfeb_light_x2", "OpenVINOBfloat16"),
    ],
)
def test_openvino_agrees_with_the_plain_network_at_other_sizes_than_it_traced(kind, name, tmp_path, monkeypatch):
    """On a CPU without bfloat16, OpenVINO computes in float32 whatever it is asked."""
    generator = loaded(kind, tmp_path)
    with torch.inference_mode():
        backend = getattr(cpu_openvino, name)(Work(generator, CPU, torch.float32, "auto"))
    images = [torch.rand(1, 3, *size) for size in ((9, 31), (9, 31), (16, 16), (1, 2))]
    expected = [generator(image) for image in images]
    monkeypatch.setattr(nn.functional, "linear", None)
    monkeypatch.setattr(nn.functional, "silu", None)
    for result, plain in zip([backend(image) for image in images], expected, strict=True):
        assert trial.psnr(result, plain) > (80 if name == "OpenVINO" else 40)


@pytest.mark.parametrize(("lanes", "registers"), [(8, 16), (16, 32), (4, 32)])
@pytest.mark.parametrize(("channels", "heads", "side", "shift"), [(60, 6, 8, 4), (28, 2, 7, 3), (16, 1, 9, 0)])
def test_a_compiled_swin_block_gives_the_plain_ones_result(lanes, registers, channels, heads, side, shift, monkeypatch):
    processor = llvm.Processor(llvm.host().name, llvm.host().features, lanes, registers)
    monkeypatch.setattr(llvm, "host", lambda: processor)
    size = (2 * side, 3 * side)
    block = swinir_arch.SwinTransformerBlock(channels, size, heads, side, shift, 2.5, qkv_bias=bool(shift))
    for weight in block.parameters():
        weight.normal_(0, 0.5)
    surroundings = 3 * torch.randn(size[0] + 2, size[1], channels) + 10
    expected = surroundings.clone()
    expected[1:-1] = block(surroundings[1:-1].flatten(0, 1)[None], size).view(*size, -1)
    CompiledBlock(block, paired=False).change_in_place(surroundings[1:-1], size, shift, shift + size[0])
    torch.testing.assert_close(surroundings, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("precision", "has_bfloat16", "due"), [("auto", 1, 1), ("float32", 1, 0), ("auto", 0, 0)])
def test_swinir_takes_bfloat16_with_the_hardware_and_the_users_leave(precision, has_bfloat16, due, monkeypatch):
    monkeypatch.setattr(base, "computes_in_bfloat16", lambda device: has_bfloat16)
    work = Work(LoadedGenerator(OTHERS["swinir"]()), CPU, torch.float32, precision, 10**9)
    assert cpu.SwinIRBfloat16.is_due(work, Plain(work)) == due
    assert not cpu.Winograd.is_due(work, object.__new__(cpu.SwinIRBfloat16))


@pytest.mark.skipif(not computes_in_bfloat16(CPU), reason="needs a CPU with AVX-512 bfloat16")
def test_swinir_in_bfloat16_is_close_to_the_plain_network():
    generator, image = LoadedGenerator(attentive(OTHERS["swinir"]())), torch.rand(1, 3, 19, 26)
    backend = cpu.SwinIRBfloat16(Work(generator, CPU, torch.float32, "auto"))
    assert 45 < trial.psnr(backend(image), generator(image)) < 100


@pytest.mark.parametrize(
    ("ending", "plain"),
    [
        (lambda code, x, *_: endings.gelu(code, x), lambda x, other: nn.functional.gelu(x)),
        (endings.silu, lambda x, other: nn.functional.silu(x)),
        (endings.mish, lambda x, other: nn.functional.mish(x)),
        (endings.gate, lambda x, other: other * x.sigmoid()),
        (endings.span_attention, lambda x, other: (x + other) * (x.sigmoid() - 0.5)),
    ],
)
def test_each_ending_is_right_from_tiny_values_to_huge_ones(ending, plain):
    sizes, other = torch.logspace(-4, 6, 200), torch.randn(1, 1, 401)
    x = torch.cat([-sizes, torch.zeros(1), sizes])
    result = winograd.Conv(torch.zeros(401, 1, 3, 3), x, ending=ending)(torch.zeros(1, 1, 1), addend=other)
    torch.testing.assert_close(result, plain(x.expand_as(other), other), atol=1e-5, rtol=1e-5)


def test_recycled_memory_is_never_a_result_that_is_still_held(tmp_path):
    generator = loaded("mfeb_plain", tmp_path)
    fast, images = cpu.Winograd(Work(generator, CPU, torch.float32, "auto")), torch.rand(4, 1, 3, 12, 12)
    for result, image in zip([fast(image)[..., 1:] for image in images], images, strict=True):
        assert_agrees(result, generator(image)[..., 1:])


def test_a_recycler_lends_a_block_again_until_the_tiles_change_size():
    recycler = allocation.Recycler()
    with recycler.for_tile(100):
        allocation.empty(1000).fill_(7)
    with recycler.for_tile(90):
        assert (allocation.empty(900) == 7).all()
    (block,) = map(weakref.ref, recycler._spare.values())
    with recycler.for_tile(101):
        assert block() is None


def test_a_recycler_frees_blocks_above_its_limit():
    recycler = allocation.Recycler()
    with recycler.for_tile(100, largest=5000):
        allocation.empty(1000), allocation.empty(2000)
    assert [len(block) // 1000 for block in recycler._spare.values()] == [1]


@pytest.mark.parametrize(("precision", "has_amx", "due"), [("auto", 1, 1), ("float32", 1, 0), ("auto", 0, 0)])
def test_convolutions_in_bfloat16_need_matrix_units_and_a_long_job(precision, has_amx, due, monkeypatch):
    monkeypatch.setattr(base, "computes_in_bfloat16", lambda device: True)
    monkeypatch.setattr(cpu_openvino, "has_matrix_units", lambda: has_amx)
    generator = LoadedGenerator(random_network("compact"))
    for seconds, expected in ((1, False), (100, due)):
        work = Work(generator, CPU, torch.float32, precision, 10**6, seconds)
        assert cpu_openvino.OpenVINOBfloat16.is_due(work, Plain(work)) == expected


_WATCHED = """
import sys, supgan_compat, torch
from supgan_model.inference.backends import OpenVINOBfloat16, Work
from supgan_model.networks.generator import LoadedGenerator

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        print(event, flush=True)
        raise OSError(event)

sys.addaudithook(refuse)
work = Work(LoadedGenerator(torch.nn.Conv2d(3, 3, 1)), torch.device("cpu"), torch.float32, "auto")
OpenVINOBfloat16(work)(torch.rand(1, 3, 8, 8))
print("loaded", sorted({name.partition(".")[0] for name in sys.modules if name.startswith("openvino")}))
"""


def test_openvino_sends_no_telemetry(tmp_path):
    """Its telemetry is off where CI is set, and keeps an identifier in the home folder."""
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"HOME": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", _WATCHED], env=environment, text=True)
    assert output == "loaded ['openvino']\n"
    assert not (tmp_path / "intel").exists()


_SIGNALLED = """
import gc, signal, supgan_compat, torch
from supgan_model.inference.backends import OpenVINOBfloat16, Work
from supgan_model.networks.generator import LoadedGenerator

work = Work(LoadedGenerator(torch.nn.Conv2d(3, 3, 1)), torch.device("cpu"), torch.float32, "auto")
backends = [OpenVINOBfloat16(work) for _ in range(2)]
while backends:
    del backends[0]
    gc.collect()
try:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_signals_still_arrive_after_openvino_back_ends_are_freed():
    assert subprocess.check_output([sys.executable, "-c", _SIGNALLED], text=True) == "interrupted\n"
