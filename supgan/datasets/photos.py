"""What `supgan prepare` reads, and working through it on every core."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
from tqdm import tqdm

from supgan_data.errors import UserError
from supgan_data.listing.folders import by_kind, holds_prepared_inputs, is_derived, is_input, is_prepared, survey
from supgan_data.listing.pairing import unique_names
from supgan_data.listing.sources import Entry, is_lmdb, list_pairs, list_root
from supgan_data.pictures.rgb import SampleReader
from supgan_data.pictures.video.formats import is_video
from supgan_data.storage.threads import read_ahead, usable_cores


class Unusable(UserError):
    """A photo to name and skip, unlike a failure to write."""


@dataclass(frozen=True)
class Photo:
    name: str
    """A relative path without a suffix, which no other photo of the source has."""
    origin: str
    """For messages."""
    readers: Sequence[Callable[[SampleReader], np.ndarray]]
    """Of the photo, and of its ready-made input if it has one."""
    video: str = ""
    """That it is a frame of."""

    def read(self, least: int) -> list[np.ndarray]:
        reader = SampleReader()
        try:
            pictures = [read(reader) for read in self.readers]
        except UserError as error:
            raise Unusable(error) from error
        height, width = pictures[0].shape[:2]
        if min(height, width) < least:
            raise Unusable(f"{self.origin}: {width}×{height} is smaller than {least} pixels.")
        for part in reader.skipped:
            tqdm.write(f"Skipped {part}", sys.stderr)
        return pictures


class Source:
    """The photos of a file, a folder or an LMDB, and then the distinct frames of its videos.

    With `inputs`, only the photos, each with its namesake there.
    """

    def __init__(self, path: str, inputs: str | None = None) -> None:
        self.path = path
        self._given_up: set[str] = set()
        """Videos with a frame that was too small, as the others will be."""
        self._rows: Sequence[tuple[Entry, ...]]
        if inputs is not None:
            self._rows = list_pairs([path], [inputs])
        elif is_lmdb(path):
            self._rows = [(entry,) for entry in list_root(path)]
        else:
            root, files = originals(path, is_input)
            self._rows = [(Entry(root, file),) for file in files]

    def photos(self) -> Iterator[Photo]:
        pictures = [row for row in self._rows if not is_video(row[0].file_name)]
        videos = [row[0] for row in self._rows if is_video(row[0].file_name)]
        with tqdm(total=len(self._rows), unit="file", disable=None, delay=0.5) as bar:
            for name, row in zip(unique_names([row[0].file_name for row in pictures]), pictures, strict=True):
                yield Photo(name, str(row[0]), [entry.read for entry in row])
                bar.update()
            for video in videos:
                yield from takewhile(lambda frame: frame.video not in self._given_up, _frames(video))
                bar.update()

    def each[T](self, job: Callable[[int, Photo], T]) -> Iterator[T]:
        """`job(number, photo)` for each photo, in order. Those that it finds `Unusable` are named."""
        used = 0
        for (_, photo), result in read_ahead(lambda item: job(*item), enumerate(self.photos()), usable_cores()):
            try:
                outcome = result.result()
            except Unusable as error:
                if photo.video not in self._given_up:
                    tqdm.write(f"Skipped {error}", sys.stderr)
                if photo.video:
                    self._given_up.add(photo.video)
            else:
                used += 1
                yield outcome
        if not used:
            raise UserError(f"{self.path}: no usable picture among {len(self._rows)} found.")


def originals(source: str, wanted: Callable[[str], bool]) -> tuple[str, list[str]]:
    """A folder, and the one file or the `wanted` ones in it, without what was prepared or enlarged from them."""
    if os.path.isfile(source):
        return os.path.dirname(source), [os.path.basename(source)]
    if inputs := next(filter(holds_prepared_inputs, Path(source).glob("lq*")), None):
        raise UserError(f"{source}: holds pairs. Name {inputs.with_stem('gt')}, and its inputs with --lq.")
    files, others = survey(source, wanted, lambda folder: is_prepared(folder) or is_derived(folder))
    if others:
        print(f"Passed over: {by_kind(others)}.", file=sys.stderr)
    return source, files


def _already_read(pixels: np.ndarray, reader: SampleReader) -> np.ndarray:
    return pixels


def _frames(video: Entry) -> Iterator[Photo]:
    """Named by the video, with its ending, and their time in milliseconds."""
    try:
        from supgan_data.pictures.video.training import distinct_frames  # photos alone need no FFmpeg

        for time, pixels in distinct_frames(str(video)):
            name, origin = f"{video.name}_{round(time * 1000):08}", f"{video} at {float(time):.1f} s"
            yield Photo(name, origin, [partial(_already_read, pixels)], str(video))
    except UserError as error:
        tqdm.write(f"Skipped {error}", sys.stderr)
