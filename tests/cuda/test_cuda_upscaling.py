import numpy as np
import pytest
import torch
from PIL import Image
from spandrel.architectures.SPAN import SPAN
from support.networks import BUILDERS, engine_of, random_network, saved

from supgan import Upscaler
from supgan.cli import main
from supgan_model.inference.backends import cuda
from supgan_model.inference.engine import Engine
from supgan_model.networks.generator import load_generator

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda", 0)
LEVEL = 1 / 255


@pytest.fixture
def no_race(monkeypatch):
    monkeypatch.setattr(cuda.FusedKernels, "race_seconds", 0)


def largest_difference(result, expected):
    return (result.cpu().clamp(0, 1) - expected.clamp(0, 1)).abs().max()


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("kind", BUILDERS)
def test_half_precision_kernels_and_graphs_agree_with_the_cpu(kind, tuned, tmp_path, no_race):
    generator = load_generator(saved(random_network(kind), tmp_path))
    engine = Engine(generator, CUDA)
    if tuned:
        engine.tune()
        assert isinstance(engine.backend, cuda.FusedKernels)
    for _ in range(5):  # the third round captures graphs, and later ones replay them in turn, on new pixels
        images = [torch.rand(1, 3, *size) for size in ((37, 50), (24, 9), (1, 1), (7, 1), (1, 7))]
        results = [engine.forward(image) for image in images]
        for image, result in zip(images, results, strict=True):
            assert largest_difference(result, generator(image)) < 2 * LEVEL
    assert engine.dtype == torch.float16
    assert not tuned or engine.backend.graphs


def test_a_long_job_tunes_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "_DUE_AFTER_SECONDS", 0)
    engine = Engine(load_generator(saved(random_network("rrdb"), tmp_path)), CUDA, "float32")
    image = torch.rand(1, 3, 20, 30)
    first = engine.enlarge(image)
    assert not isinstance(engine.backend, cuda.Graphs)
    assert largest_difference(engine.enlarge(image), first) < LEVEL
    assert isinstance(engine.backend, cuda.Graphs)


@pytest.mark.parametrize("tuned", [False, True])
def test_overflow_is_redone_in_float32(tuned, tmp_path):
    net = random_network("compact")
    net.body[0].weight.data *= 3e4
    net.body[2].weight.data *= 100
    net.body[4].weight.data /= 3e6
    engine = Engine(load_generator(saved(net, tmp_path)), CUDA)
    if tuned:
        engine.tune()
    image = torch.rand(1, 3, 20, 30)
    assert largest_difference(engine.forward(image), net(image)) < LEVEL
    assert engine.dtype == torch.float32


def test_tiles_shrink_when_the_gpu_is_full(tmp_path):
    upscaler = Upscaler(saved(random_network("rrdb"), tmp_path), device="cuda")
    image = np.random.default_rng(0).integers(0, 256, (700, 900, 3), np.uint8)
    expected, side = upscaler(image), upscaler.engine.tiler.side
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 600e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        result = upscaler(image)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert upscaler.engine.tiler.side < side
    assert np.abs(result.astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("dtype", "white", "channels"), [(np.uint8, 255, 4), (np.uint16, 65535, 3), (np.float32, 1, 1)]
)
def test_every_depth_agrees_with_the_cpu(dtype, white, channels, tmp_path):
    model = saved(random_network("compact"), tmp_path)
    image = (np.random.default_rng(0).random((45, 61, channels)) * white).astype(dtype)
    on_gpu, on_cpu = (Upscaler(model, device=device, tile=20)(image) for device in ("cuda", "cpu"))
    assert on_gpu.dtype == dtype
    assert np.abs(on_gpu.astype(float) - on_cpu).max() / white <= 2 * LEVEL


def test_a_tensor_stays_on_its_device(tmp_path):
    net, image = random_network("compact"), torch.rand(2, 3, 9, 11)
    result = Upscaler(saved(net, tmp_path))(image.cuda())
    assert result.is_cuda
    assert largest_difference(result, net(image)) < 2 * LEVEL


def test_enlarge_takes_a_cpu_image_and_a_gpu_network():
    net, image = random_network("mfeb"), torch.rand(1, 3, 31, 1100)
    expected = net(image)
    assert largest_difference(engine_of(net, "cuda").enlarge(image), expected) < LEVEL


def test_graphs_are_captured_while_threads_read_and_write(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "_DUE_AFTER_SECONDS", 0)
    model = saved(random_network("compact"), tmp_path)
    images = np.random.default_rng(0).integers(0, 256, (12, 40, 50, 3), np.uint8)
    (tmp_path / "in").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "in" / f"{index}.png")
    assert main(["upscale", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--model", str(model)]) == 0
    on_cpu = Upscaler(model, device="cpu")
    for index, image in enumerate(images):
        assert np.abs(np.array(Image.open(tmp_path / "out" / f"{index}.png"), int) - on_cpu(image)).max() <= 2


@pytest.mark.parametrize("weights", ["RealESRGAN_x4plus.pth", "realesr-animevideov3.pth"])
def test_fused_kernels_lose_no_more_than_plain_float16_with_trained_weights(weights, assets, no_race):
    generator = load_generator(assets / "weights" / weights)
    photo = np.array(Image.open(sorted((assets / "kodak").iterdir())[4]).convert("RGB"))[100:260, 200:360]
    image = torch.from_numpy(photo).permute(2, 0, 1)[None] / 255
    expected, engine = generator(image), Engine(generator, CUDA)
    plain = largest_difference(engine.forward(image), expected)
    engine.tune()
    assert largest_difference(engine.forward(image), expected) < max(1.5 * plain, LEVEL)


def test_another_network_is_compiled_for_the_size_that_keeps_coming(tmp_path):
    torch.manual_seed(0)
    generator = load_generator(saved(SPAN(num_in_ch=3, num_out_ch=3, feature_channels=16, norm=False), tmp_path))
    engine = Engine(generator, CUDA)
    engine.tune()
    images = torch.rand(6, 1, 3, 24, 40)
    for image, result in zip(images, [engine.forward(image) for image in images], strict=True):
        assert largest_difference(result, generator(image)) < 2 * LEVEL
    assert engine.backend.checked == {images[0].shape}
