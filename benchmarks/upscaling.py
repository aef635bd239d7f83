"""Upscaling against the plain forward pass, and against the fastest runtimes that a user could move to.

python benchmarks/upscaling.py [NETWORK...] prints these rows alone; run.py includes them.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import supgan_compat  # noqa: F401

import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from basicsr.archs.srvgg_arch import SRVGGNetCompact
from spandrel.architectures.PLKSR import RealPLKSR
from spandrel.architectures.SPAN import SPAN
from spandrel.architectures.SwinIR import SwinIR
from table import Row, print_table
from torch import Tensor, nn

import supgan
from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_data.pictures.rgb import read_rgb_tensor
from supgan_model.inference.backends.cpu_openvino import compile_model, traced
from supgan_model.inference.backends.plain import frozen_copy
from supgan_model.inference.devices import arithmetic, best_device
from supgan_model.inference.engine import Engine
from supgan_model.inference.export_onnx import runtime_session
from supgan_model.networks.generator import LoadedGenerator, load_generator

Job = Callable[[], object]
_SWINIR_M = {"embed_dim": 180, "depths": [6] * 6, "num_heads": [6] * 6, "window_size": 8, "mlp_ratio": 2}
# The published sizes, with random weights, and the side of the picture that a CPU gets.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "default": (lambda: MFEBGenerator(trunk="plain", num_block=10, upsampler="light"), 256),
    "compact": (SRVGGNetCompact, 256),
    "SPAN": (lambda: SPAN(num_in_ch=3, num_out_ch=3), 256),
    "ESRGAN": (lambda: RRDBNet(3, 3), 96),
    "MFEB": (MFEBGenerator, 96),
    "RealPLKSR": (RealPLKSR, 128),
    "SwinIR": (lambda: SwinIR(upscale=4, upsampler="nearest+conv", **_SWINIR_M), 96),
}
_GPU_SIZES = ((320, 320), (960, 540))
_LARGE = (4000, 3000)


def _loaded(build: Callable[[], nn.Module]) -> LoadedGenerator:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"params": build().state_dict()}, f"{folder}/net.pth")
        return load_generator(f"{folder}/net.pth")


def _photo(width: int, height: int) -> Tensor:
    photo = read_rgb_tensor(Path(supgan.__file__).with_name("samples") / "photos" / "pier.jpg")[None] / 255
    return nn.functional.interpolate(photo, (height, width), mode="area")


def _runtimes(generator: LoadedGenerator, image: Tensor) -> dict[str, Job]:
    """Each at its fastest: for this one size, with every optimisation, in bfloat16 where OpenVINO has that."""
    generator, pixels = frozen_copy(generator), image.contiguous().numpy()
    onnx = traced(generator.net, image.contiguous(), any_size=False)
    request = compile_model(onnx, PERFORMANCE_HINT="LATENCY").create_infer_request()
    session = runtime_session(onnx)
    return {
        "OpenVINO": lambda: request.infer(pixels, share_inputs=True, share_outputs=True),
        "ONNX Runtime": lambda: session.run(None, {"input": pixels}),
    }


def _seconds(job: Job, device: torch.device) -> float:
    if device.type == "cpu":
        time.sleep(0.2)  # the last runtime's threads spin for a while
    start = time.perf_counter()
    job()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - start


def race(jobs: dict[str, Job], device: torch.device) -> dict[str, float]:
    """The medians of several rounds, in each of which all take a turn."""
    warm_ups, rounds = (1, 7) if device.type == "cpu" else (5, 15)
    times = [[_seconds(job, device) for job in jobs.values()] for _ in range(warm_ups + rounds)]
    return dict(zip(jobs, map(statistics.median, zip(*times[warm_ups:], strict=True)), strict=True))


@torch.no_grad()
def _forward_case(name: str, width: int, height: int, device: torch.device, rival: str = "") -> Row:
    generator, image = _loaded(NETWORKS[name][0]), _photo(width, height).to(device)
    engine = Engine(generator, device)
    engine.tune(height, width)  # as a long job does by itself
    if rival:
        generator = _loaded(lambda: SRVGGNetCompact(num_conv=32))
    stock, plain = frozen_copy(generator).net.to(device, engine.dtype), image.to(engine.dtype).contiguous()
    jobs: dict[str, Job] = {"ours": lambda: engine.forward(image)}
    if device.type == "cpu":
        jobs |= _runtimes(generator, image)
    elif device.type == "cuda":
        torch.compiler.reset()  # it gives up on a function after eight shapes or networks
        compiled = torch.compile(stock, mode="reduce-overhead", dynamic=False)
        jobs["torch.compile"] = lambda: compiled(plain)
    jobs["stock"] = lambda: stock(plain)  # last, so that the closest rivals run closest in time
    with arithmetic():
        return {"work": f"Upscaling, {name}{rival}, {width}×{height} ({type(engine.backend).__name__})"} | race(
            jobs, device
        )


def forward_cases(device: torch.device, names: Iterable[str] = NETWORKS) -> Iterator[Row]:
    for name in names:
        for size in [(NETWORKS[name][1],) * 2] if device.type == "cpu" else _GPU_SIZES:
            yield _forward_case(name, *size, device)
            if name == "default":
                yield _forward_case(name, *size, device, " against realesr-general-x4v3")


def large_case(device: torch.device, name: str = "default", whole: bool = True) -> Row:
    """A 12-megapixel photo once, against as many pixels in small pictures, which need no tiles.

    Unless `whole`, only its first tile is timed, and stands for the others by their areas.
    """
    build, side = NETWORKS[name]
    engine, small, large = Engine(_loaded(build), device), _photo(side, side), _photo(*_LARGE)
    engine.tune(side, side)
    before = race({"small": lambda: engine.forward(small)}, device)["small"]
    if whole:
        seconds = _seconds(lambda: engine.tiler.run(large, lambda *part: None), device)
    else:
        engine.tiler.prepare(large)
        tiles = [large[..., rows.seen, columns.seen] for rows, columns in engine.tiler.plan(*large.shape[2:])]
        seconds = _seconds(lambda: engine.forward(tiles[0]), device) * sum(map(Tensor.numel, tiles)) / tiles[0].numel()
        name += f", from one of {len(tiles)} tiles of {tiles[0].shape[3]}×{tiles[0].shape[2]}"
    pace = (before + race({"small": lambda: engine.forward(small)}, device)["small"]) / 2 / side**2
    return {
        "work": f"Upscaling, {name}, 4000×3000",
        "ours": seconds,
        f"at the pace of {side}×{side}": pace * large[0, 0].numel(),
    }


if __name__ == "__main__":
    chosen = best_device()
    print_table(chosen, forward_cases(chosen, sys.argv[1:] or NETWORKS))
