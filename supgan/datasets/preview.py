"""One picture of what an option file trains on."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import numpy as np
import torch
from basicsr.utils.registry import DATASET_REGISTRY
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from tqdm import tqdm

from supgan_data.batching.seeding import DEGRADATION, derive_seed
from supgan_data.batching.steps import StepBatches, stream
from supgan_data.degradation import degrade
from supgan_data.degradation.draws import Draws
from supgan_data.edges import edge_map
from supgan_data.errors import UserError
from supgan_data.four_patch_dataset import FourPatchDataset
from supgan_data.resizing import MODES
from supgan_data.storage.files import atomic_path, check_replaceable, signature
from supgan_data.storage.threads import usable_cores
from supgan_model.objective import sample_weights
from supgan_model.options.files import read_options
from supgan_model.options.recipe import BHFTM
from supgan_model.options.registry import registered
from supgan_model.options.schema import BHFTMOptions
from supgan_model.options.unused import not_used, unused_in_making_pairs
from supgan_model.preflight import check_data_options, schema_of

_MARK = "gold"
_CREATOR: dict[str, Any] = {"metadata": {"Creator": signature("preview")}}
_COMMENT: dict[str, Any] = {"pil_kwargs": {"comment": signature("preview")}}
_SIGNED = {".png": _CREATOR, ".svg": _CREATOR, ".pdf": _CREATOR, ".jpg": _COMMENT, ".jpeg": _COMMENT}


def draw_preview(option_file: str, overrides: Sequence[str], output: Path | None, samples: int, crops: int) -> Path:
    if output is not None:
        if output.suffix.lower() not in _SIGNED:
            raise UserError(f"{output}: needs to end in .png, .jpg, .svg or .pdf.")
        check_replaceable(output, "preview")
    file = read_options(option_file, overrides)
    options = check_data_options(file, BHFTMOptions) if schema_of(file) is BHFTMOptions else None
    block = options and options.datasets["train"]
    dataset = block and registered(DATASET_REGISTRY, block["type"])(block)
    if not (isinstance(options, BHFTMOptions) and options.train and isinstance(dataset, FourPatchDataset)):
        raise UserError(f"{option_file}: a preview needs BHFTMModel, a train block, and one of our training sets.")
    output = output or Path("results", f"{options.name}_preview.png")
    for line in not_used(unused_in_making_pairs(options), file.values):
        print(line, file=sys.stderr)

    seed = options.manual_seed or 0
    figure = Figure(figsize=(2.6 * max(samples, 3), 10.6), layout="constrained")
    grid = figure.add_gridspec(4, samples, height_ratios=(1, 1, 1, 0.8))
    shares, skipped = [], set()
    batches = stream(StepBatches(dataset, 1, seed), range(1, crops + 1), usable_cores(), pin_memory=False)
    for index, batch in enumerate(tqdm(batches, total=crops, unit="crop", disable=None, delay=2, leave=False)):
        shares.append(float(batch["edge_share"]))
        skipped |= set(batch["skipped"][0].splitlines())
        if index < samples:
            draws = Draws(derive_seed(DEGRADATION, seed, 0, index + 1), 1, torch.device("cpu"), options.four_patch)
            _draw_sample([figure.add_subplot(grid[row, index]) for row in range(3)], batch, options, dataset, draws)
    for axes, label in zip(
        figure.axes, ("ground truth, and the loss's crop", "input", "edges of the crop"), strict=False
    ):
        axes.set_ylabel(label)
    _draw_histogram(figure.add_subplot(grid[3, :]), np.array(shares), options)
    with atomic_path(output) as partial:
        figure.savefig(partial, dpi=100, **_SIGNED[output.suffix.lower()])
    for reason in sorted(skipped):
        print(f"Skipped {reason}")
    return output


def _draw_sample(
    column: list[Axes], batch: dict[str, Any], options: BHFTMOptions, dataset: FourPatchDataset, draws: Draws
) -> None:
    assert options.train is not None
    lq = batch["lq"] if "lq" in batch else degrade(batch["gt"], batch, options, draws)
    gt, lq = (image[0].permute(1, 2, 0).numpy() for image in (batch["gt"], lq))
    top, left = (batch["offset"][0] * options.scale).tolist()
    size = dataset.options.gt_size
    edges = edge_map(gt[top:, left:][:size, :size], dataset.options.canny_thresholds, dataset.options.canny_blur)
    for axes, image in zip(column, (gt, lq, edges), strict=True):
        axes.imshow(image, "gray", vmin=0, vmax=255, interpolation="nearest" if image is lq else "antialiased")
        axes.set(xticks=[], yticks=[])
    column[0].add_patch(Rectangle((left - 0.5, top - 0.5), size, size, fill=False, color=_MARK))
    column[0].set_title(Path(batch["gt_path"][0]).name[-28:], fontsize=9, parse_math=False)
    if draws.last_layouts is not None:
        column[1].set_title("modes of the last resize", fontsize=9)
        column[1].axhline(len(lq) // 2 - 0.5, color=_MARK, linewidth=1)
        column[1].axvline(len(lq) // 2 - 0.5, color=_MARK, linewidth=1)
        style: dict[str, Any] = {"color": _MARK, "fontsize": 8, "va": "top", "bbox": {"color": "black", "pad": 1}}
        for quadrant, mode in enumerate(draws.last_layouts[0]):
            x, y = 0.02 + quadrant % 2 / 2, 0.98 - quadrant // 2 / 2
            column[1].text(x, y, MODES[mode], transform=column[1].transAxes, **style)
    alpha = float(sample_weights(options.train, batch["edge_share"]))
    column[2].set_title(f"p = {float(batch['edge_share']):.3f}   α = {alpha:.2f}")


def _draw_histogram(axes: Axes, shares: np.ndarray, options: BHFTMOptions) -> None:
    assert options.train is not None
    threshold = (options.train.bhftm_opt or BHFTM()).threshold
    alpha = float(sample_weights(options.train, torch.from_numpy(shares)).mean())
    axes.hist(shares, np.arange(0, max(0.4, shares.max()) + 0.02, 0.01).tolist())
    axes.axvline(threshold, color="crimson", label=f"threshold {threshold:g}: {(shares > threshold).mean():.1%} above")
    axes.set(xlabel="edge share p", ylabel="crops", title=f"{len(shares)} crops; mean α = {alpha:.2f}")
    axes.legend()
