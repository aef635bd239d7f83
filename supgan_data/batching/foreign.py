"""Datasets from elsewhere, such as BasicSR's own, held to what ours promise: a bad file is named and passed over."""

import os
import random
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from torch.utils.data import Dataset

from supgan_data.errors import UserError
from supgan_data.listing.sources import Entry
from supgan_data.pictures.rgb import SampleReader

_MOST_SKIPS = 100


def cause_of(error: Exception) -> str:
    """In one line. BasicSR's classes index their block of options without a check."""
    if isinstance(error, KeyError) and str(*error.args[:1]).isidentifier():
        return f"it needs the key {error}"
    return " ".join(str(error).split()) or type(error).__name__


class _Unreadable(BaseException):
    """Passes through BasicSR's handlers, which sleep for seconds and then read another file in its place."""


class _Files:
    """In place of BasicSR's `FileClient`, which cannot be pickled for a spawned worker, nor open an LMDB twice."""

    def __init__(self, backend: Mapping[str, Any]) -> None:
        roots = backend.get("db_paths", [])
        keys = backend.get("client_keys", ["default"])
        self.databases = dict(zip(keys, [roots] if isinstance(roots, str) else roots, strict=False))
        self.asked: list[Entry] = []
        self.reader = SampleReader()
        self.decodes = False

    def entry(self, path: str, key: str) -> Entry:
        return Entry(self.databases[key], str(path), True) if self.databases else Entry(*os.path.split(path))

    def get(self, filepath: str, client_key: str = "default") -> bytes:
        self.asked.append(self.entry(filepath, client_key))
        try:
            if not self.decodes:
                return self.asked[-1].content()
            # OpenCV knows fewer formats and no colour profiles, so it gets the plain pixels.
            pixels = self.asked[-1].read(self.reader)
        except UserError as error:
            raise _Unreadable(error) from error
        return cv2.imencode(".bmp", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


class ForeignDataset(Dataset[Any]):
    """A sample that fails raises `UserError`. In training another takes its place, and lists it under `skipped`."""

    def __init__(self, dataset: Any, training: bool, our_decoder: bool = False) -> None:
        self.dataset, self.training = dataset, training
        backend = getattr(dataset, "io_backend_opt", {})
        self.files = _Files(backend)
        self.files.decodes = our_decoder
        if backend.get("type") in ("disk", "lmdb") and getattr(dataset, "file_client", False) is None:
            dataset.file_client = self.files
            if not training and isinstance(getattr(dataset, "paths", None), list):
                dataset.paths.sort(key=str)  # they come in the disk's order, and machines share them out by index

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dataset":  # asked for while it is unpickled
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        if not self.training:
            return self._with_skipped(self._read(index), [])
        skipped: dict[int, str] = {}
        for _ in range(_MOST_SKIPS):
            try:
                return self._with_skipped(self._read(index), list(skipped.values()))
            except UserError as error:
                skipped[index] = " ".join(str(error).splitlines())
            if len(skipped) == len(self):
                break
            index = random.randrange(len(self))
        raise UserError("\n  ".join([f"no usable picture among {len(skipped)} tried.", *list(skipped.values())[:3]]))

    def _with_skipped(self, sample: Any, files: list[str]) -> Any:
        return sample | {"skipped": "\n".join(files + self.files.reader.skipped)}

    def _read(self, index: int) -> Any:
        self.files.asked, self.files.reader = [], SampleReader()
        try:
            return self.dataset[index]
        except _Unreadable as error:
            raise UserError(*error.args) from error
        except UserError:
            raise
        except Exception as error:  # a registered class can raise anything
            for entry in self.files.asked:
                entry.read()  # our decoder says what is wrong with a file, where OpenCV returns nothing
                if not self.files.decodes and cv2.imdecode(np.frombuffer(entry.content(), np.uint8), 1) is None:
                    raise UserError(f"{entry}: OpenCV, which this dataset reads with, cannot open it.") from error
            place = " and ".join(map(str, self.files.asked)) or f"Sample {index} of {type(self.dataset).__name__}"
            raise UserError(f"{place}: {cause_of(error)}") from error

    def listed_entries(self) -> list[Entry]:
        """The files that a dataset of BasicSR's kind will read."""
        if getattr(self.dataset, "file_client", None) is not self.files:
            return []
        entries = []
        for paths in getattr(self.dataset, "paths", ()):
            if isinstance(paths, dict):
                entries += [
                    self.files.entry(paths[f"{key}_path"], key) for key in ("gt", "lq") if f"{key}_path" in paths
                ]
            elif isinstance(paths, str):
                entries.append(self.files.entry(paths, next(iter(self.files.databases), "")))
        return sorted(entries, key=lambda entry: entry.name)
