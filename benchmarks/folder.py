"""A folder through `supgan upscale`, against the read-run-write loop of Real-ESRGAN's script."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import torch
from basicsr.archs.srvgg_arch import SRVGGNetCompact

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
