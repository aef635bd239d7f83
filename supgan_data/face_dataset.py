"""Faces to train, validate and test on: CelebA as it is distributed, a folder of crops, or an LMDB."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from basicsr.utils.registry import DATASET_REGISTRY
from PIL import Image

from .degradation.bicubic import reduce_bicubic
from .errors import UserError
from .four_patch_dataset import CropSize, FourPatchDataset, FourPatchOptions
from .listing.celeba_partitions import ALIGNED, UNALIGNED, PartitionOptions, match_entries
from .listing.pairing import unique_names
from .listing.sources import Entry, list_entries
from .pictures.rgb import SampleReader

_WHERE_TO_GET_FACES = (
    "Name the folder of CelebA (https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html), "
    "or one that `supgan faces extract` made"
)


class FaceOptions(PartitionOptions, FourPatchOptions):
    gt_size: CropSize = 128
    """Each picture's central square is reduced to this side. Smaller pictures are skipped."""

    @property
    def context_size(self) -> int:
        return self.crop_size or self.gt_size

    def problems(self) -> list[tuple[str, str]]:
        own = ("type", "dataroot_gt", "dataroot_lq")
        found = [(key, message) for key, message in super().problems() if key not in own]
        if missing := [root for root in self.dataroot_gt if not os.path.isdir(root)]:
            found.append(("dataroot_gt", f"no such folder: {', '.join(missing)}. {_WHERE_TO_GET_FACES}"))
        if self.dataroot_lq:
            found.append(("dataroot_lq", "FaceDataset makes its inputs. For pairs, use FourPatchDataset"))
        if self.partition_file and not os.path.isfile(self.partition_file):
            found.append(("partition_file", f"no such file: {self.partition_file}"))
        return found


@DATASET_REGISTRY.register()
class FaceDataset(FourPatchDataset):
    """In training, `FourPatchDataset`'s samples. Otherwise `gt` and its bicubic reduction `lq`, RGB in [0, 1]."""

    Options: ClassVar[type[FaceOptions]] = FaceOptions
    options: FaceOptions

    def list_entries(self) -> Sequence[tuple[Entry, ...]]:
        options = self.options
        entries = list_entries(options.dataroot_gt, options.meta_info)
        if any(ALIGNED in entry.name for entry in entries):  # the full download also holds the photos unaligned
            entries = [entry for entry in entries if UNALIGNED not in entry.name]
        if partition := options.partition_names(options.dataroot_gt, entries):
            entries = list(match_entries(entries, partition[1], partition[0]).values())
        return [(entry,) for entry in entries[: options.limit]]

    def load(self, entry: Entry, reader: SampleReader) -> np.ndarray:
        picture, size = entry.read(reader), self.options.gt_size
        height, width = picture.shape[:2]
        side = min(height, width)
        if side < size:
            raise UserError(f"{entry}: {width}×{height} is smaller than gt_size ({size}).")
        square = picture[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        if side == size:
            return np.ascontiguousarray(square)
        return np.array(Image.fromarray(square).resize((size, size), Image.Resampling.BICUBIC))

    @property
    def names(self) -> list[str]:
        """What each picture is called among the results."""
        return unique_names([entry.file_name for entry, *_ in self.entries])

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.options.phase == "train":
            return super().__getitem__(index)
        (entry,) = self.entries[index]
        gt = torch.tensor(self.load(entry, reader := SampleReader())).permute(2, 0, 1).float()
        lq = reduce_bicubic(gt, self.options.scale).clamp(0, 255).round()
        paths = {"lq_path": str(entry), "gt_path": str(entry)}
        return {"lq": lq / 255, "gt": gt / 255, "skipped": "\n".join(reader.skipped)} | paths
