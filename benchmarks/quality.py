"""How soon Muon reaches the PSNR that 2,000 steps of BasicSR's own training give, with the same network and pairs."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import torch
from basicsr.data import build_dataloader, build_dataset
from basicsr.data.data_sampler import EnlargedSampler
from basicsr.models import build_model
from PIL import Image
from table import Row
from torchvision.transforms.functional import to_tensor
from training import Step, stepper

import supgan
from supgan_data.batching.steps import StepBatches, stream

_STOCK_STEPS = 2000
_STEPS_BETWEEN_SCORES = 10
_BATCH, _CROP, _TILE = 4, 96, 192
_HELD_OUT = "dogs.jpg"
_ADAM = {"type": "Adam", "lr": 2e-4, "betas": [0.9, 0.99]}  # Real-ESRGAN's first phase
_MUON = {"type": "Muon", "lr": 1e-3}

Pair = tuple[torch.Tensor, torch.Tensor]


def _reduced(picture: Image.Image) -> Image.Image:
    return picture.resize((picture.width // 4, picture.height // 4), Image.Resampling.BICUBIC)


def _make_pairs(folder: Path) -> Pair:
    """Writes the training pairs, and returns the input and truth of the photo that is held out."""
    photos = {path.name: Image.open(path) for path in Path(supgan.__file__).with_name("samples").glob("photos/*")}
    truth = photos.pop(_HELD_OUT).crop((0, 0, 480, 480))
    for name in ("gt", "lq"):
        (folder / name).mkdir(parents=True)
    for name, photo in photos.items():
        for top in range(0, photo.height - _TILE + 1, _TILE // 2):
            for left in range(0, photo.width - _TILE + 1, _TILE // 2):
                tile = photo.crop((left, top, left + _TILE, top + _TILE))
                tile.save(folder / "gt" / f"{name[:-4]}_{top}_{left}.png")
                _reduced(tile).save(folder / "lq" / f"{name[:-4]}_{top}_{left}.png")
    return to_tensor(_reduced(truth))[None], to_tensor(truth)[None]


def _options(folder: Path, device: torch.device, ours: bool) -> dict[str, Any]:
    data = {"name": "pairs", "dataroot_gt": str(folder / "gt"), "dataroot_lq": str(folder / "lq"), "gt_size": _CROP}
    data |= {"use_hflip": True, "use_rot": True, "io_backend": {"type": "disk"}, "phase": "train", "scale": 4}
    data |= {"batch_size_per_gpu": _BATCH, "num_worker_per_gpu": 0 if device.type == "cpu" else 4}
    train = {"total_iter": _STOCK_STEPS, "ema_decay": 0.999, "pixel_opt": {"type": "L1Loss"}}
    train |= {"optim_g": dict(_MUON if ours else _ADAM), "scheduler": {"type": "MultiStepLR", "milestones": [10**9]}}
    return {
        "name": "quality", "model_type": "BHFTMModel" if ours else "SRModel", "scale": 4, "manual_seed": 0,
        "num_gpu": int(device.type == "cuda"), "is_train": True, "dist": False, "train": train,
        "datasets": {"train": data | {"type": "FourPatchDataset" if ours else "PairedImageDataset"}},
        "network_g": {"type": "SRVGGNetCompact" if ours else "SRVGGNetCompact_basicsr", "num_conv": 16, "upscale": 4},
        "path": {"experiments_root": str(folder)},
    }  # fmt: skip


@torch.no_grad()
def _psnr(network: torch.nn.Module, pair: Pair, device: torch.device) -> float:
    small, truth = pair
    return -10 * (network(small.to(device)).cpu().clamp(0, 1) - truth).square().mean().log10().item()


def _clock(step: Step, device: torch.device) -> Iterator[tuple[int, float]]:
    """The steps and the seconds of training so far, between which the caller may take its time."""
    seconds = 0.0
    for done in range(_STEPS_BETWEEN_SCORES, _STOCK_STEPS + 1, _STEPS_BETWEEN_SCORES):
        start = time.perf_counter()
        for _ in range(_STEPS_BETWEEN_SCORES):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        seconds += time.perf_counter() - start
        yield done, seconds


def quality_case(device: torch.device, scratch: Path) -> Row:
    """Stock is credited with the better of its weights and their average; ours with what it saves for use.

    Ours goes on for an eighth of stock's time, since stock may hardly have begun to learn.
    """
    folder = scratch / "quality"
    pair = _make_pairs(folder)

    opt = _options(folder, device, ours=False)
    dataset = build_dataset(block := opt["datasets"]["train"])
    loader = build_dataloader(dataset, block, sampler=EnlargedSampler(dataset, 1, 0, _STOCK_STEPS), seed=0)
    torch.manual_seed(0)
    stock = build_model(opt)
    *_, (_, stock_seconds) = _clock(stepper(stock, iter(loader)), device)
    goal = max(_psnr(network, pair, device) for network in (stock.net_g, stock.net_g_ema))

    opt = _options(folder, device, ours=True)
    batches = StepBatches(build_dataset(block := opt["datasets"]["train"]), _BATCH, 0)
    torch.manual_seed(0)
    ours = build_model(opt)
    reached = None
    with closing(stream(batches, range(1, 10**9), block["num_worker_per_gpu"], device.type == "cuda")) as source:
        for steps, seconds in _clock(stepper(ours, source), device):
            psnr = _psnr(ours.ema, pair, device)
            if reached is None and psnr >= goal:
                reached = (steps, seconds)
            if reached and seconds >= stock_seconds / 8:
                work = f"Training to stock's {goal:.2f} dB: {reached[0]} steps. {psnr:.2f} dB after {seconds:.3g} s"
                return {"work": work, "ours": reached[1], "stock": stock_seconds}
    raise RuntimeError(f"{goal:.2f} dB was not reached")
