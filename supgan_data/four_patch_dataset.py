"""The training set: crops, their edge shares, and the kernels that will blur them."""

import errno
import os
import random
import time
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import cv2
import numpy as np
import torch
from basicsr.utils.registry import DATASET_REGISTRY
from pydantic import BeforeValidator, Field
from torch.utils.data import Dataset

from .batching.seeding import seed_host
from .degradation.blur_kernels import KernelOptions, draw_kernels
from .edges import edge_share
from .errors import UserError
from .listing.sources import Entry, list_entries, list_pairs
from .options import Count, LoaderOptions, Number, Range, UserPath, Weight
from .pictures.rgb import SampleReader

Roots = Annotated[list[UserPath], Field(min_length=1), BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
CropSize = Annotated[int, Field(ge=8, le=4096), Number]
_PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)  # seconds; five minutes in all
_FAULTS_OF_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP)
_WHERE_TO_GET_DATA = (
    "Name any folder of sharp photos. The paper uses DIV2K (https://data.vision.ee.ethz.ch/cvl/DIV2K), "
    "Flickr2K and OST; `supgan prepare` cuts them up"
)


class FourPatchOptions(KernelOptions, LoaderOptions):
    dataroot_gt: Roots
    """A folder (read at every depth) or an LMDB, or a list of them."""
    dataroot_lq: Roots | None = None
    """Ready-made inputs with the same names. Nothing is degraded then."""
    filename_tmpl: str = "{}"
    """An input's name from its ground truth's, such as `{}x4`."""
    meta_info: UserPath | None = None
    """A list of the pictures to use, one a line."""
    gt_size: CropSize = 256
    """Side of the crop that the losses see. Smaller pictures are skipped."""
    crop_size: CropSize | None = None
    """Side of the crop that is degraded; by default 400/256 of `gt_size`."""
    use_hflip: bool = True
    """Mirror half of the crops."""
    use_rot: bool = False
    """Also flip vertically and transpose."""
    canny_thresholds: Range = (100, 200)
    """Of the edge detector."""
    canny_blur: Weight = 0
    """σ of a Gaussian blur before the edge detector."""
    cache_mb: Count = 0
    """Memory in which each worker keeps decoded pictures. Worth setting for a small dataset."""

    @property
    def context_size(self) -> int:
        if self.dataroot_lq:
            return self.gt_size
        return self.crop_size or self.scale * round(self.gt_size * 400 / 256 / self.scale)

    def problems(self) -> list[tuple[str, str]]:
        found = self.kernel_problems()
        if self.phase != "train":
            found.append(("type", "FourPatchDataset is for training. Validate and test on an ImageFolderDataset"))
        for key, advice in (("dataroot_gt", f". {_WHERE_TO_GET_DATA}"), ("dataroot_lq", "")):
            if missing := [root for root in getattr(self, key) or () if not os.path.isdir(root)]:
                found.append((key, f"no such folder: {', '.join(missing)}{advice}"))
        if self.meta_info and not os.path.isfile(self.meta_info):
            found.append(("meta_info", f"no such file: {self.meta_info}. Set it to ~ to use the whole folder"))
        if self.dataroot_lq and len(self.dataroot_lq) != len(self.dataroot_gt):
            found.append(("dataroot_lq", "needs one folder for each of dataroot_gt"))
        for key in ("gt_size", "crop_size"):
            if (size := getattr(self, key)) and size % self.scale:
                found.append((key, f"{size} is not a multiple of scale ({self.scale})"))
        if self.crop_size and self.crop_size < self.gt_size:
            found.append(("crop_size", f"{self.crop_size} is less than gt_size ({self.gt_size})"))
        return found


@DATASET_REGISTRY.register()
class FourPatchDataset(Dataset[dict[str, Any]]):
    """Samples for `PairMaker`, which degrades them in batches on the training device.

    A sample has `gt` (3, C, C) uint8 RGB, the `offset` (2,) of the loss's crop within it in input pixels, that
    crop's side `gt_size` and `edge_share`, and either three kernels or a ready-made `lq`. `skipped` names, one a
    line, the files and frames that were passed over on the way to it.
    """

    Options: ClassVar[type[FourPatchOptions]] = FourPatchOptions

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        self.options = self.Options.model_validate(opt)
        self.entries = self.list_entries()
        self._known: dict[int, list[np.ndarray] | str] = {}
        self._unread: dict[int, list[str]] = {}
        self._cache_room = self.options.cache_mb * 2**20
        reasons = []
        for index in range(len(self)):
            if not isinstance(outcome := self._pictures(index), str):
                return
            reasons.append(outcome)
        raise self._nothing_usable(reasons)

    def list_entries(self) -> Sequence[tuple[Entry, ...]]:
        """(ground truth,) or (ground truth, input) for each sample."""
        options = self.options
        if options.dataroot_lq:
            return list_pairs(options.dataroot_gt, options.dataroot_lq, options.meta_info, options.filename_tmpl)
        return [(entry,) for entry in list_entries(options.dataroot_gt, options.meta_info)]

    def load(self, entry: Entry, reader: SampleReader) -> np.ndarray:
        """(H, W, 3) uint8 RGB."""
        return entry.read(reader)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        # BasicSR's own loader gives NumPy and Python the same seed in every epoch, but PyTorch a new one.
        seed_host(int(torch.randint(2**62, ())))
        skipped: dict[int, str] = {}
        while isinstance(pictures := self._pictures(index), str):
            skipped[index] = pictures
            if len(skipped) == len(self):
                raise self._nothing_usable(list(skipped.values()))
            index = random.randrange(len(self))
        lines = [*skipped.values(), *self._unread.get(index, ())]
        return self._sample(pictures) | {"gt_path": str(self.entries[index][0]), "skipped": "\n".join(lines)}

    def _nothing_usable(self, reasons: list[str]) -> UserError:
        summary = f"{', '.join(self.options.dataroot_gt)}: no usable picture among {len(self)} found."
        return UserError("\n  ".join([summary, *reasons[:5]]))

    def _pictures(self, index: int) -> list[np.ndarray] | str:
        """The decoded pictures, or why they are unusable. A fault of the disk is waited out, and never remembered."""
        for pause in (*_PAUSES, None):
            if index in self._known:
                return self._known[index]
            try:
                reader = SampleReader()
                pictures = [self.load(entry, reader) for entry in self.entries[index]]
                self._check_sizes(self.entries[index], pictures)
                break
            except UserError as error:
                reason, cause = " ".join(str(error).splitlines()), error.__cause__
                if not (isinstance(cause, OSError) and cause.errno):
                    self._known[index] = reason
                    return reason
                if cause.errno in _FAULTS_OF_ONE_FILE and all(_has_files(entry.root) for entry in self.entries[index]):
                    return reason
                if pause is None:
                    raise UserError(f"{reason} Once its disk is back, run again with --auto_resume.") from error
                time.sleep(pause)
        if reader.skipped:
            self._unread[index] = reader.skipped
        if (size := sum(picture.nbytes for picture in pictures)) <= self._cache_room:
            self._known[index] = pictures
            self._cache_room -= size
        return pictures

    def _check_sizes(self, entries: tuple[Entry, ...], pictures: list[np.ndarray]) -> None:
        height, width = pictures[0].shape[:2]
        gt_size, scale = self.options.gt_size, self.options.scale
        if min(height, width) < gt_size:
            raise UserError(f"{entries[0]}: {width}×{height} is smaller than gt_size ({gt_size}).")
        if len(pictures) == 2 and pictures[1].shape[:2] != (height // scale, width // scale):
            raise UserError(f"{entries[1]}: is not 1/{scale} of its ground truth's {width}×{height}.")

    def _sample(self, pictures: list[np.ndarray]) -> dict[str, Any]:
        options = self.options
        scale, gt_size, context = options.scale, options.gt_size, options.context_size
        top, left = (random.randint(0, max(0, side - context)) for side in pictures[0].shape[:2])
        if len(pictures) == 2:
            top, left = top - top % scale, left - left % scale
        flips = [on and random.random() < 0.5 for on in (options.use_hflip, options.use_rot, options.use_rot)]
        crops = [
            _flipped(picture[top // s : (top + context) // s, left // s : (left + context) // s], *flips)
            for picture, s in zip(pictures, (1, scale), strict=False)
        ]
        # A picture smaller than the context is mirrored to fill it. The loss's crop stays on the real part.
        height, width = crops[0].shape[:2]
        offset = [random.randint(0, (side - gt_size) // scale) for side in (height, width)]
        seen = crops[0][offset[0] * scale :, offset[1] * scale :][:gt_size, :gt_size]
        crops[0] = cv2.copyMakeBorder(crops[0], 0, context - height, 0, context - width, cv2.BORDER_REFLECT_101)
        arrays = {key: np.stack(cv2.split(crop)) for key, crop in zip(("gt", "lq"), crops, strict=False)}
        if "lq" not in arrays:
            arrays |= draw_kernels(options)
        return {key: torch.from_numpy(array) for key, array in arrays.items()} | {
            "offset": torch.tensor(offset),
            "gt_size": gt_size,
            "edge_share": torch.tensor(edge_share(seen, options.canny_thresholds, options.canny_blur)),
        }


def _has_files(root: str) -> bool:
    """False for a disk that is not mounted."""
    try:
        with os.scandir(root) as entries:
            return any(entries)
    except OSError:
        return False


def _flipped(crop: np.ndarray, horizontally: bool, vertically: bool, diagonally: bool) -> np.ndarray:
    crop = cv2.flip(crop, 1) if horizontally else crop
    crop = cv2.flip(crop, 0) if vertically else crop
    return cv2.transpose(crop) if diagonally else crop
