"""A video through `Upscaler.upscale_file`, against a loop that feeds the plain forward pass into the same encoder.

python benchmarks/video.py [DEVICE] prints that figure. With CLIP [MODEL] after the device, it measures how much
the model, by default the bundled one, flickers in the first frames of that clip.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import av
import cv2
import numpy as np
import torch
from basicsr.archs.srvgg_arch import SRVGGNetCompact
from torch import nn

from supgan import Upscaler
from supgan.upscale.video import VideoJob
from supgan_data.pictures.video.colour import Converter
from supgan_data.pictures.video.options import VideoOptions
from supgan_model.inference.devices import best_device

PHOTO = Path(__file__).parents[1] / "supgan" / "samples" / "photos" / "pier.jpg"
ROUNDS = 3
FLICKER_FRAMES = 30


def _write_pan(path: Path, width: int, height: int, frames: int) -> None:
    """A pan over a photo, so that no frame repeats."""
    photo = cv2.resize(np.asarray(cv2.imread(str(PHOTO))), (width + frames, height), interpolation=cv2.INTER_AREA)
    with av.open(str(path), "w") as file:
        track = file.add_stream("libx264", 25, width=width, height=height)
        for left in range(frames):
            file.mux(track.encode(av.VideoFrame.from_ndarray(photo[:, left : left + width].astype(np.uint8), "bgr24")))
        file.mux(track.encode(None))


@torch.no_grad()
def _plain_loop(net: nn.Module, job: VideoJob) -> None:
    """What Real-ESRGAN's script does for each frame. The encoder has its own threads, as it does behind a pipe."""
    weight = next(net.parameters())
    with av.open(str(job.source)) as source, av.open(str(job.target), "w") as target:
        track = target.add_stream("libx264", job.encoding.rate)
        job.encoding.open(track.cctx)
        for frame in source.decode(video=0):
            image = frame.to_ndarray(format="rgb24").astype(np.float32) / 255
            result = net(torch.from_numpy(image.transpose(2, 0, 1))[None].to(weight.device).to(weight.dtype))
            result = result.squeeze().float().cpu().clamp_(0, 1).numpy().transpose(1, 2, 0)
            large = av.VideoFrame.from_ndarray((result * 255).round().astype(np.uint8), "rgb24")
            large.pts, large.time_base = frame.pts, frame.time_base
            target.mux(track.encode(large))
        target.mux(track.encode(None))


def video_case(device: torch.device | str, scratch: Path) -> dict[str, Any]:
    """From the file to the finished file, with the compact model already loaded."""
    device = torch.device(device)
    width, height, frames = (640, 360, 6) if device.type == "cpu" else (640, 360, 300)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    _write_pan(folder / "pan.mp4", width, height, frames)
    torch.manual_seed(0)
    net = SRVGGNetCompact().eval()
    torch.save({"params": net.state_dict()}, folder / "compact.pth")
    upscaler = Upscaler(folder / "compact.pth", device=device)
    net.to(device, torch.float32 if device.type == "cpu" else torch.float16)
    stock = VideoJob(upscaler, folder / "pan.mp4", folder / "stock.mp4", VideoOptions())
    sides = {
        "ours": lambda: upscaler.upscale_file(folder / "pan.mp4", folder / "ours.mp4"),
        "stock": lambda: _plain_loop(net, stock),
    }
    times: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, run in sides.items():
            start = time.perf_counter()
            run()
            times[side].append(time.perf_counter() - start)
    work = f"A video of {frames} frames, {width}×{height}, compact"
    return {"work": work} | {side: statistics.median(seconds) for side, seconds in times.items()}


def _frames(clip: str) -> Iterator[np.ndarray]:
    converter = Converter()
    with av.open(clip) as file:
        yield from islice(map(converter.to_rgb, file.decode(video=0)), FLICKER_FRAMES)


def flicker(device: torch.device, clip: str, model: str | None = None) -> dict[str, float]:
    """The root mean square change of luma from frame to frame, in levels of 255, where the clip stands still.

    Still means that no frame is more than 4 levels from the others within 8 pixels, after a blur that hides the noise.
    """
    upscaler, frames = Upscaler(model, device=device), list(_frames(clip))
    smooth = [cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (0, 0), 2) for frame in frames]
    still = cv2.erode((np.ptp(smooth, axis=0) <= 4).astype(np.uint8), np.ones((17, 17), np.uint8))
    size = upscaler.output_size(*still.shape[::-1])
    mask = cv2.resize(still, size, interpolation=cv2.INTER_NEAREST).astype(bool)
    ways = {
        "bicubic": lambda frame: cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC),
        "model": upscaler.enlarge_frame,
    }
    figures = {"still share": float(mask.mean())}
    for name, enlarge in ways.items():
        lumas = np.array([cv2.cvtColor(enlarge(frame), cv2.COLOR_RGB2GRAY)[mask] for frame in frames], np.int16)
        figures[name] = float(np.sqrt(np.mean(np.diff(lumas, axis=0) ** 2.0)))
    return figures


if __name__ == "__main__":
    chosen = best_device(sys.argv[1] if len(sys.argv) > 1 else None)
    if len(sys.argv) > 2:
        print(", ".join(f"{name} {value:.3f}" for name, value in flicker(chosen, *sys.argv[2:]).items()))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            row = video_case(chosen, Path(temporary))
        print(f"{row['work']}: {row['ours']:.2f} s against {row['stock']:.2f} s, {row['stock'] / row['ours']:.2f}×")
