"""Cutting photos, or ready-made pairs, into sub-images for training."""

import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from supgan_data.errors import UserError
from supgan_data.pictures.codecs import png
from supgan_data.pictures.formats import LEFT_OUT_SHEET
from supgan_data.pictures.rgb import write_rgb

from .left_out import LeftOut
from .photos import Photo, Source, Unusable
from .screening import DUPLICATE, Duplicates, fault_of, thumbnail
from .stores import file_writer, lmdb_writer, new_folder, write_list


@dataclass
class Tile:
    name: str
    pixels: np.ndarray
    fault: str | None
    thumbnail: np.ndarray
    files: list[bytes]
    """As PNG: the tile, and its input if it has one. None are made of a tile with a fault."""


@dataclass(frozen=True)
class Tiling:
    size: int
    stride: int
    scales: Sequence[float] = (1,)
    input_scale: int | None = None
    """How many times smaller the ready-made inputs are."""
    keep_all: bool = False

    def cut(self, number: int, photo: Photo) -> list[Tile]:
        truth, *inputs = photo.read(math.ceil(self.size / max(self.scales)))
        step = self.input_scale or 1
        if inputs and inputs[0].shape[:2] != (truth.shape[0] // step, truth.shape[1] // step):
            raise Unusable(f"{photo.origin}: its input is not 1/{step} of its {truth.shape[1]}×{truth.shape[0]}.")
        # BasicSR cuts a listed name at its first dot or space, and needs ASCII keys.
        name = re.sub(r"[^A-Za-z0-9-]+", "_", photo.name.rpartition("/")[2])[:40]
        grey_truth = cv2.cvtColor(truth, cv2.COLOR_RGB2GRAY)
        tiles: list[Tile] = []
        for scale, scaled in self._scaled(truth):
            for top, left in product(*(self._starts(side, step) for side in scaled.shape[:2])):
                crops = [scaled[top:, left:][: self.size, : self.size]]
                crops += [lq[top // step :, left // step :][: self.size // step, : self.size // step] for lq in inputs]
                grey = cv2.cvtColor(crops[0], cv2.COLOR_RGB2GRAY)
                fault = None if self.keep_all else fault_of(grey, grey_truth, top, left, scale)
                files = [] if fault else [b"".join(png.encode(crop)) for crop in crops]
                tiles.append(Tile(f"{number:06}_{name}_{len(tiles):03}", crops[0], fault, thumbnail(grey), files))
        return tiles

    def _scaled(self, photo: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        image = Image.fromarray(photo)
        for scale in dict.fromkeys(self.scales):
            height, width = (round(side * scale) for side in photo.shape[:2])
            if min(height, width) >= self.size:
                yield (
                    scale,
                    photo if scale == 1 else np.asarray(image.resize((width, height), Image.Resampling.LANCZOS)),
                )

    def _starts(self, length: int, step: int) -> list[int]:
        """Multiples of `step`, evenly spread from edge to edge, about `stride` apart."""
        room = length - self.size
        starts = np.linspace(0, room // step, round(room / max(self.stride, step)) + 1).round().astype(int) * step
        return list(dict.fromkeys(starts.tolist()))


def scale_of_pairs(source: Source) -> int:
    """That of the first pair which can be read and has one."""
    for photo in source.photos():
        with suppress(Unusable):
            truth, lq = photo.read(1)
            scale = max(1, len(truth) // len(lq))
            if lq.shape[:2] == (truth.shape[0] // scale, truth.shape[1] // scale):
                return scale
    raise UserError(f"{source.path}: no picture in it is a whole number of times as large as its input.")


def make_tiles(source: Source, target: Path, tiling: Tiling, lmdb: bool) -> tuple[int, LeftOut]:
    """Returns how many were written. Pairs go into `gt` and `lq` below `target`."""
    sides = {"": tiling.size}
    if tiling.input_scale:
        suffix = ".lmdb" if lmdb else ""
        sides = {f"gt{suffix}": tiling.size, f"lq{suffix}": tiling.size // tiling.input_scale}
    names, left_out, duplicates = [], LeftOut(), Duplicates()
    with new_folder(target) as folder, ExitStack() as stack:
        writers = [stack.enter_context((lmdb_writer if lmdb else file_writer)(folder / part)) for part in sides]
        for tiles in source.each(tiling.cut):
            for tile in tiles:
                variant = zlib.crc32(b"".join(tile.files[1:]))  # one photo under two degradations makes two pairs
                if not (tiling.keep_all or tile.fault or duplicates.is_new(tile.thumbnail, variant)):
                    tile.fault = DUPLICATE
                if tile.fault:
                    left_out.add(tile.fault, tile.name, tile.pixels)
            kept = [tile for tile in tiles if not tile.fault]
            for index, write in enumerate(writers):
                write([(tile.name, tile.files[index]) for tile in kept])
            names += [tile.name for tile in kept]
        if not names:
            raise UserError(f"{source.path}: every sub-image was left out ({left_out}). --keep-all keeps them.")
        # An LMDB has its list inside. In a folder of pairs, BasicSR would take a list for a picture.
        for part, side in (sides if lmdb else {"": tiling.size}).items():
            write_list(folder / part, names, side)
        if left_out.counts:
            write_rgb(folder / LEFT_OUT_SHEET, left_out.sheet())
    return len(names), left_out
