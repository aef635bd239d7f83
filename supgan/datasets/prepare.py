"""Making training sub-images and validation pairs from a folder of photos."""

import math
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import TypeVar

import cv2
import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from supgan_data.batching.seeding import derive_seed, seed_host
from supgan_data.degradation import degrade
from supgan_data.degradation.blur_kernels import KernelOptions, draw_kernels
from supgan_data.degradation.draws import Draws
from supgan_data.degradation.options import DegradationOptions
from supgan_data.errors import UserError
from supgan_data.listing.pairing import unique_names
from supgan_data.listing.sources import Entry, list_root
from supgan_data.pictures.rgb import write_rgb
from supgan_data.storage.files import PARTIAL_PREFIX
from supgan_data.storage.threads import read_ahead, usable_cores

T = TypeVar("T")


class _Unusable(UserError):
    """A photo to name and skip, unlike a failure to write."""


@contextmanager
def _new_folder(target: Path) -> Iterator[Path]:
    """A hidden folder that becomes `target` when the block succeeds, so nobody trains on half a dataset."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target}: already exists. Name a new folder.")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=target.parent) as hidden:
        (folder := Path(hidden, "data")).mkdir()
        yield folder
        if target.exists():
            target.rmdir()
        shutil.move(folder, target)


def _each_photo(entries: Sequence[Entry], source: str, least: int, job: Callable[[int, np.ndarray], T]) -> Iterator[T]:
    """`job(index, photo)` for each usable photo, in order, on every core."""

    def work(index: int) -> T:
        try:
            photo = entries[index].read()
        except UserError as error:
            raise _Unusable(error) from error
        if min(photo.shape[:2]) < least:
            raise _Unusable(f"{entries[index]}: {photo.shape[1]}×{photo.shape[0]} is smaller than {least} pixels.")
        return job(index, photo)

    used = 0
    results = read_ahead(work, range(len(entries)), usable_cores())
    for _, result in tqdm(results, total=len(entries), unit="photo", disable=None):
        try:
            yield result.result()
            used += 1
        except _Unusable as error:
            tqdm.write(f"Skipped {error}", sys.stderr)
    if not used:
        raise UserError(f"{source}: no usable picture among {len(entries)} found.")


def _starts(length: int, size: int, stride: int) -> list[int]:
    """Evenly spread from edge to edge, about `stride` apart."""
    return np.linspace(0, length - size, round((length - size) / stride) + 1).round().astype(int).tolist()


def sub_images(photo: np.ndarray, size: int, stride: int, scales: Sequence[float]) -> Iterator[np.ndarray]:
    for scale in dict.fromkeys(scales):
        height, width = (round(side * scale) for side in photo.shape[:2])
        if min(height, width) < size:
            continue
        scaled = np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.LANCZOS))
        for top in _starts(height, size, stride):
            yield from (scaled[top : top + size, left : left + size] for left in _starts(width, size, stride))


def make_sub_images(source: str, target: Path, size: int, stride: int, scales: Sequence[float], lmdb: bool) -> int:
    entries = list_root(source)

    def cut(index: int, photo: np.ndarray) -> list[tuple[str, bytes]]:
        # BasicSR cuts a listed name at its first dot or space, and needs ASCII keys.
        name = re.sub(r"[^A-Za-z0-9-]+", "_", entries[index].stem.rpartition("/")[2])[:40]
        crops = sub_images(cv2.cvtColor(photo, cv2.COLOR_RGB2BGR), size, stride, scales)
        return [(f"{index:06}_{name}_{n:03}", cv2.imencode(".png", crop)[1].tobytes()) for n, crop in enumerate(crops)]

    lines = []
    with _new_folder(target) as folder, (_lmdb_writer if lmdb else _file_writer)(folder) as write:
        for files in _each_photo(entries, source, math.ceil(size / max(scales)), cut):
            write(files)
            lines += [f"{key}.png ({size},{size},3) 1\n" for key, _ in files]
        (folder / "meta_info.txt").write_text("".join(lines), encoding="utf-8")
    return len(lines)


Writer = Callable[[list[tuple[str, bytes]]], None]


@contextmanager
def _file_writer(folder: Path) -> Iterator[Writer]:
    def write(files: list[tuple[str, bytes]]) -> None:
        for key, content in files:
            (folder / f"{key}.png").write_bytes(content)

    yield write


@contextmanager
def _lmdb_writer(folder: Path) -> Iterator[Writer]:
    import lmdb

    def write(files: list[tuple[str, bytes]]) -> None:
        used = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
        database.set_mapsize(used + 2 * sum(len(content) + 2**14 for _, content in files) + 2**24)
        with database.begin(write=True) as transaction:
            for key, content in files:
                transaction.put(key.encode(), content)

    try:
        with lmdb.open(str(folder), sync=False) as database:
            yield write
            database.sync(True)
    except lmdb.Error as error:
        raise UserError(f"Cannot write the LMDB: {error}.") from error


def make_pairs(source: str, target: Path, options: DegradationOptions, seed: int) -> int:
    """A photo's degradation follows from `seed` and its name, whatever else is in the folder."""
    entries = list_root(source)
    names = unique_names([f"{entry.name}.png" if entry.in_lmdb else entry.name for entry in entries])
    global_random_state = Lock()

    def write_pair(index: int, photo: np.ndarray) -> None:
        height, width = (side - side % options.scale for side in photo.shape[:2])
        gt = np.ascontiguousarray(photo[:height, :width])
        own_seed = derive_seed(seed % 2**64, zlib.crc32(os.fsencode(names[index])))
        with global_random_state:
            seed_host(own_seed)
            kernels = {key: torch.from_numpy(kernel)[None] for key, kernel in draw_kernels(KernelOptions()).items()}
        batch = torch.tensor(gt).permute(2, 0, 1)[None].contiguous()
        lq = degrade(batch, kernels, options, Draws(own_seed, 1, batch.device, options.four_patch))
        write_rgb(folder / "gt" / f"{names[index]}.png", gt)
        write_rgb(folder / "lq" / f"{names[index]}.png", lq[0].permute(1, 2, 0).contiguous().numpy())

    with _new_folder(target) as folder:
        return sum(1 for _ in _each_photo(entries, source, 8 * options.scale, write_pair))
