"""From a loader's batch to the pairs that a training step sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from supgan_data.degradation import degrade
from supgan_data.degradation.draws import Draws, to_device
from supgan_data.degradation.filters import to_uint8
from supgan_data.degradation.options import DegradationOptions
from supgan_data.edges import edge_share
from supgan_data.errors import UserError

from .seeding import DEGRADATION, POOL, derive_seed

Pairs = dict[str, Tensor]
"""`lq` (B, 3, h, w) and `gt` (B, 3, H, W), both uint8, and `edge_share` (B,)."""


def crop_each(images: Tensor, offsets: Tensor, size: int) -> Tensor:
    """A square from each of (B, C, H, W), at its own (top, left) of `offsets`, (B, 2)."""
    windows = images.unfold(2, size, 1).unfold(3, size, 1)
    return windows[torch.arange(len(images), device=images.device), :, offsets[:, 0], offsets[:, 1]]


class PairPool:
    """Mixes batches, since the samples of one batch share their resize factors and kind of noise."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.held: Pairs = {}

    def exchange(self, pairs: Pairs, seed: int) -> Pairs:
        """Put `pairs` in and take as many out at random. Until the pool is full, they also pass straight through."""
        if any(held.shape[1:] != pairs[key].shape[1:] for key, held in self.held.items()):
            self.held = {}  # resumed with another crop size
        count, filled = len(pairs["gt"]), len(self.held.get("gt", ()))
        if filled < self.size:
            room = self.size - filled
            self.held = {key: torch.cat((self.held.get(key, new[:0]), new[:room])) for key, new in pairs.items()}
        if filled < max(self.size, count):
            return pairs
        slots = to_device(np.random.default_rng(seed).choice(filled, count, replace=False), pairs["gt"].device)
        taken = {key: held[slots] for key, held in self.held.items()}
        for key, held in self.held.items():
            held.index_copy_(0, slots, pairs[key])
        return taken


class PairMaker:
    def __init__(self, options: DegradationOptions, pool_size: int, device: torch.device, seed: int, rank: int) -> None:
        self.options, self.device, self.key = options, device, (seed, rank)
        self.pool = PairPool(pool_size)
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    def __call__(self, batch: Mapping[str, Any], step: int) -> Pairs:
        """A GPU makes them beside the last step, so a chain that uses the host does not wait for that to end."""
        if self.stream is None:
            return self._make(batch, step)
        training = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self.stream):
            pairs = self._make(batch, step)
        training.wait_stream(self.stream)
        for tensor in pairs.values():
            tensor.record_stream(training)
        return pairs

    def _make(self, batch: Mapping[str, Any], step: int) -> Pairs:
        if "lq" in batch:
            return self._ready_made(batch)
        if "offset" not in batch:
            raise UserError("datasets:train: this dataset has no inputs. Use FourPatchDataset to have them made.")
        keys = ("gt", "offset", "edge_share", "kernel1", "kernel2", "sinc_kernel")
        data = {key: to_device(batch[key], self.device) for key in keys}
        draws = Draws(derive_seed(DEGRADATION, *self.key, step), len(data["gt"]), self.device, self.options.four_patch)
        lq = degrade(data["gt"], data, self.options, draws)
        scale, gt_size = self.options.scale, int(batch["gt_size"][0])
        pairs = {
            "lq": crop_each(lq, data["offset"], gt_size // scale),
            "gt": crop_each(data["gt"], data["offset"] * scale, gt_size),
            "edge_share": data["edge_share"],
        }
        return self.pool.exchange(pairs, derive_seed(POOL, *self.key, step))

    def _ready_made(self, batch: Mapping[str, Any]) -> Pairs:
        """BasicSR's paired datasets give floats in [0, 1], and no edge share."""
        pairs = {key: to_uint8(batch[key]) for key in ("lq", "gt")}
        if "edge_share" in batch:
            pairs["edge_share"] = batch["edge_share"]
        else:
            pairs["edge_share"] = torch.tensor([edge_share(gt) for gt in pairs["gt"].permute(0, 2, 3, 1).cpu().numpy()])
        return {key: to_device(value, self.device) for key, value in pairs.items()}
