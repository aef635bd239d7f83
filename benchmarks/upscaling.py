"""Upscaling against the plain PyTorch forward, and against the read-run-write loop, that Real-ESRGAN runs.

python benchmarks/upscaling.py [DEVICE] prints the figures alone; run.py includes them.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from basicsr.archs.srvgg_arch import SRVGGNetCompact
from torch import nn

from supgan_model.inference.devices import arithmetic, best_device
from supgan_model.inference.engine import Engine
from supgan_model.networks.generator import load_generator

PHOTOS = 100
# What Real-ESRGAN's script does for each file, without tiles.
_STOCK_LOOP = """
import sys, pathlib, supgan_compat, cv2, numpy as np, torch
from basicsr.archs.srvgg_arch import SRVGGNetCompact
model, source, target, device = sys.argv[1:]
dtype = torch.float16 if device.startswith("cuda") else torch.float32
net = SRVGGNetCompact()
net.load_state_dict(torch.load(model)["params"])
net = net.eval().to(device, dtype)
pathlib.Path(target).mkdir()
for path in sorted(pathlib.Path(source).iterdir()):
    image = cv2.cvtColor(cv2.imread(str(path), cv2.IMREAD_UNCHANGED).astype(np.float32) / 255, cv2.COLOR_BGR2RGB)
    with torch.no_grad():
        result = net(torch.from_numpy(image.transpose(2, 0, 1)).float()[None].to(device).to(dtype))
    result = result.squeeze().float().cpu().clamp_(0, 1).numpy()[[2, 1, 0]].transpose(1, 2, 0)
    cv2.imwrite(f"{target}/{path.name}", (result * 255).round().astype(np.uint8))
"""


def _seconds(job: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    job()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - start


@torch.no_grad()
def _forward_case(name: str, net: nn.Module, width: int, height: int, device: torch.device, seconds: float) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"params": net.state_dict()}, f"{folder}/net.pth")
        engine = Engine(load_generator(f"{folder}/net.pth"), device)
    engine.tune(height, width)  # as any job does after its first two seconds
    stock = net.eval().to(device, engine.dtype)
    image = torch.rand(1, 3, height, width, device=device)
    plain = image.to(engine.dtype)
    jobs = {"ours": lambda: engine.forward(image), "stock": lambda: stock(plain)}
    for _ in range(1 if device.type == "cpu" else 4):
        for job in jobs.values():
            _seconds(job, device)
    times: dict[str, list[float]] = {side: [] for side in jobs}
    end = time.perf_counter() + seconds
    while len(times["ours"]) < 3 or time.perf_counter() < end:
        for side, job in jobs.items():
            times[side].append(_seconds(job, device))
    return {"work": f"Upscaling, {name}, {width}×{height}"} | {side: statistics.median(t) for side, t in times.items()}


def forward_cases(device: torch.device | str, seconds: float) -> list[dict]:
    """One forward pass of each network, timed for about `seconds` a case."""
    device = torch.device(device)
    rrdb_sizes, compact_sizes = [(128, 128)], [(320, 320)]
    if device.type != "cpu":
        rrdb_sizes, compact_sizes = [(256, 256), (960, 540)], [(320, 320), (960, 540)]
    torch.manual_seed(0)
    with arithmetic():
        cases = [_forward_case("RRDBNet", RRDBNet(3, 3), *size, device, seconds) for size in rrdb_sizes]
        return cases + [_forward_case("compact", SRVGGNetCompact(), *size, device, seconds) for size in compact_sizes]


def _write_photos(folder: Path, width: int, height: int) -> None:
    """JPEGs with a photo's falling spectrum, upright and sideways."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for index in range(PHOTOS):
        size = (width, height) if index % 3 else (height, width)
        layers = [cv2.resize(random.random((n, n, 3), np.float32) - 0.5, size) * n**-0.4 for n in (4, 16, 64, 256)]
        cv2.imwrite(str(folder / f"{index:03}.jpg"), (128 + 255 * np.sum(layers, 0)).clip(0, 255).astype(np.uint8))


def folder_case(device: torch.device | str, scratch: Path) -> dict:
    """A folder through the compact model, each side as a whole process, once: the run is its own average."""
    device = torch.device(device)
    width, height = (320, 240) if device.type == "cpu" else (800, 600)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    photos, model = folder / "photos", folder / "compact.pth"
    _write_photos(photos, width, height)
    torch.manual_seed(0)
    torch.save({"params": SRVGGNetCompact().state_dict()}, model)
    commands: dict[str, list[Any]] = {
        "ours": ["-m", "supgan", "upscale", photos, "-o", folder / "ours", "--model", model, "--device", device],
        "stock": ["-c", _STOCK_LOOP, model, photos, folder / "stock", device],
    }
    case: dict[str, Any] = {"work": f"A folder of {PHOTOS} photos, {width}×{height}, compact, whole process"}
    for side, command in commands.items():
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
        case[side] = time.perf_counter() - start
    shutil.rmtree(folder)
    return case


if __name__ == "__main__":
    chosen = best_device(sys.argv[1] if len(sys.argv) > 1 else None)
    with tempfile.TemporaryDirectory() as temporary:
        for row in [*forward_cases(chosen, 2.0), folder_case(chosen, Path(temporary))]:
            ours, stock = row["ours"], row["stock"]
            print(f"{row['work']}: {ours:.4f} s against {stock:.4f} s, {stock / ours:.2f}×")
