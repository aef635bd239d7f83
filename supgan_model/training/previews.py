"""A few validation pictures for TensorBoard."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from supgan_data.degradation.filters import to_uint8
from supgan_data.errors import UserError

_COUNT = 4
_SIDE = 256


def previews(dataset: Any, enlarge: Callable[[Tensor], Tensor], scale: int) -> Iterator[tuple[str, Tensor]]:
    """A name and a (3, H, W) uint8 strip of the middle of each: the input, the output and any ground truth."""
    for index in range(0, len(dataset), -(-len(dataset) // _COUNT)):
        try:
            item = dataset[index]
            lq = item["lq"]
            (top, bottom), (left, right) = (_middle(side, _SIDE // scale) for side in lq.shape[1:])
            lq = lq[None, :, top:bottom, left:right]
            panels = [F.interpolate(lq, scale_factor=scale)[0], enlarge(lq)[0].cpu()]
        except UserError:  # the validation has named it
            continue
        if "gt" in item:
            panels.append(item["gt"][:, top * scale : bottom * scale, left * scale : right * scale])
        alike = [to_uint8(panel) for panel in panels if panel.shape == panels[0].shape]
        yield f"{index + 1} {Path(item['lq_path']).stem}", torch.cat(alike, 2)


def _middle(length: int, wanted: int) -> tuple[int, int]:
    start = max(0, (length - wanted) // 2)
    return start, min(length, start + wanted)
