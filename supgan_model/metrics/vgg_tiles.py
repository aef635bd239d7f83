"""VGG16's features of a large picture, a tile at a time, for LPIPS and DISTS."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn

LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3", "relu5_3")
STRIDE = 16


@dataclass(frozen=True)
class Span:
    """Along one side of the picture."""

    read: slice
    counted: slice
    """Of what is read, the part that no other tile counts."""


@dataclass(frozen=True)
class Tile:
    rows: Span
    columns: Span

    def cut(self, image: Tensor) -> Tensor:
        """(3, H, W) to the tile with its margins, (1, 3, h, w)."""
        return image[None, :, self.rows.read, self.columns.read].contiguous(memory_format=torch.channels_last)

    def own(self, features: Tensor, level: int) -> Tensor:
        """Without the margins, for a layer that has been halved `level` times."""
        rows, columns = self.rows.counted, self.columns.counted
        return features[..., rows.start >> level : rows.stop >> level, columns.start >> level : columns.stop >> level]

    def features(self, vgg: nn.Module, image: Tensor) -> list[Tensor]:
        """The tile's own part of each of `LAYERS`."""
        return [self.own(layer, level) for level, layer in enumerate(vgg(self.cut(image)))]


def tiles(image: Tensor, margin: int, side: int | None = None) -> Iterator[Tile]:
    """Equal tiles that cover (3, H, W), of up to `side` px without their margins."""
    if side is None:
        roomy = image.is_cuda and torch.cuda.get_device_properties(image.device).total_memory > 2**34
        side = 2048 if roomy else 1024
    for rows, columns in product(_spans(image.shape[1], side, margin), _spans(image.shape[2], side, margin)):
        yield Tile(rows, columns)


def _spans(size: int, side: int, margin: int) -> Iterator[Span]:
    step = math.ceil(size / math.ceil(size / side) / STRIDE) * STRIDE
    for start in range(0, size, step):
        first = max(start - margin, 0)
        yield Span(slice(first, start + step + margin), slice(start - first, start - first + step))
