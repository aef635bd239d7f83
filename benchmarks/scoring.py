"""Our metrics against BasicSR's, on a picture the size of a BSDS100 result.

Run `python benchmarks/scoring.py [DEVICE]`. BasicSR's metrics run on the CPU whatever the device.
"""

import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import torch
from basicsr import metrics as stock
from skimage import data

from supgan_model.metrics import METRICS

WIDTH, HEIGHT = 1924, 1284
ROUNDS = 3


def _pictures() -> list[np.ndarray]:
    """Two enlargements, in BGR, of a photo that comes with scikit-image."""
    photo = cv2.cvtColor(data.astronaut()[: HEIGHT // 4, : WIDTH // 4], cv2.COLOR_RGB2BGR)
    return [cv2.resize(photo, (WIDTH, HEIGHT), interpolation=mode) for mode in (cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)]


def _seconds(job: Callable[[], float]) -> float:
    start = time.perf_counter()
    job()  # it returns a Python number, so a GPU has finished
    return time.perf_counter() - start


def metric_case(name: str, device: torch.device | str) -> dict[str, Any]:
    """Median seconds for one picture, taken in turn. Ours include the copy to the device."""
    arrays = _pictures()[: 1 if name == "niqe" else 2]
    tensors = [torch.from_numpy(cv2.cvtColor(one, cv2.COLOR_BGR2RGB)).permute(2, 0, 1) for one in arrays]

    def ours() -> float:
        return METRICS[name](*(one.to(device) for one in tensors))

    def theirs() -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # flat blocks
            return float(getattr(stock, f"calculate_{name}")(*arrays, crop_border=0))

    if abs((value := ours()) - (expected := theirs())) > 0.02:
        raise RuntimeError(f"{name} on {device} is {value}, but BasicSR's is {expected}")
    our_times, their_times = zip(*((_seconds(ours), _seconds(theirs)) for _ in range(ROUNDS)), strict=True)
    work = f"{name.upper()} of one {WIDTH}×{HEIGHT} picture"
    return {"work": work, "ours": statistics.median(our_times), "stock": statistics.median(their_times)}


def niqe_case(device: torch.device | str) -> dict[str, Any]:
    return metric_case("niqe", device)


if __name__ == "__main__":
    for metric in ("niqe", "psnr", "ssim"):
        case = metric_case(metric, sys.argv[1] if len(sys.argv) > 1 else "cpu")
        speed = case["stock"] / case["ours"]
        print(f"{case['work']}: {case['ours']:.4f} s, BasicSR {case['stock']:.4f} s ({speed:.1f}× as fast)")
