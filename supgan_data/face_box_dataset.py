"""Photos with boxes around their faces, in CelebA's format, for fine-tuning the detector."""

import os
from typing import Annotated, Any

import numpy as np
import torch
from basicsr.utils.registry import DATASET_REGISTRY
from pydantic import Field
from torch.utils.data import Dataset

from .errors import UserError
from .listing.celeba_lists import read_boxes
from .listing.celeba_partitions import ALIGNED, PartitionOptions, bare_name, match_entries
from .listing.sources import list_root
from .options import Number, UserPath
from .pictures.resize import resize
from .pictures.rgb import SampleReader

_ZOOMS = (0.4, 1.0)
_BACKGROUND = (123, 117, 104)  # zero, to the network


class FaceBoxOptions(PartitionOptions):
    dataroot_gt: UserPath
    """A folder or an LMDB of photos. For CelebA, the unaligned ones (`img_celeba`), which its boxes describe."""
    box_file: UserPath
    """`image_id x_1 y_1 width height` for each face: CelebA's `list_bbox_celeba` as text or CSV."""
    image_size: Annotated[int, Field(ge=32, le=2048), Number] = 320
    """Side of the square that each training photo is placed in."""
    use_hflip: bool = True
    """Mirror half of the photos."""

    def problems(self) -> list[tuple[str, str]]:
        found = [] if os.path.isdir(self.dataroot_gt) else [("dataroot_gt", f"no such folder: {self.dataroot_gt}")]
        files = {"box_file": self.box_file, "partition_file": self.partition_file}
        return found + [(key, f"no such file: {f}") for key, f in files.items() if f and not os.path.isfile(f)]


@DATASET_REGISTRY.register()
class FaceBoxDataset(Dataset[dict[str, Any]]):
    """`image` (H, W, 3) uint8 RGB, and `boxes` (N, 4): centre x, centre y, width and height in pixels.

    In training, each photo gets a random size and place in a square, and `boxes` is padded with zeros.
    """

    Options = FaceBoxOptions

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        self.options = options = FaceBoxOptions.model_validate(opt)
        everything = list_root(options.dataroot_gt)
        entries = [entry for entry in everything if ALIGNED not in str(entry)]
        if everything and not entries:
            raise UserError(
                f"{options.dataroot_gt}: CelebA's boxes describe its unaligned photos (img_celeba), not these crops."
            )
        boxes = {name: rows for name, rows in read_boxes(options.box_file).items() if rows}
        if partition := options.partition_names([options.dataroot_gt], entries):
            wanted = set(map(bare_name, partition[1]))
            boxes = {name: rows for name, rows in boxes.items() if bare_name(name) in wanted}
        found = match_entries(entries, sorted(boxes), options.box_file)
        self.samples = [(entry, boxes[name]) for name, entry in found.items()][: options.limit]
        self.most_boxes = max(len(rows) for _, rows in self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    def read(self, index: int, reader: SampleReader | None = None) -> tuple[np.ndarray, torch.Tensor]:
        entry, rows = self.samples[index]
        image, boxes = entry.read(reader), torch.tensor(rows)
        boxes[:, :2] += boxes[:, 2:] / 2
        if ((boxes[:, :2] < 0) | (boxes[:, :2] > torch.tensor(image.shape[1::-1]))).any():
            raise UserError(f"{entry}: its box in {self.options.box_file} lies outside the picture.")
        return image, boxes

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.options.phase != "train":
            return dict(zip(("image", "boxes"), self.read(index), strict=True))
        skipped: list[str] = []
        for offset in range(len(self)):
            try:
                sample = self._placed(*self.read((index + offset) % len(self), reader := SampleReader()))
                return sample | {"skipped": "\n".join(skipped + reader.skipped)}
            except UserError as error:
                skipped.append(" ".join(str(error).splitlines()))
        raise UserError(f"{self.options.dataroot_gt}: no usable picture among {len(self)}. {skipped[0]}")

    def _placed(self, image: np.ndarray, boxes: torch.Tensor) -> dict[str, Any]:
        size, (zoom, down, across, flip) = self.options.image_size, torch.rand(4).tolist()
        zoom = float(np.interp(zoom, (0, 1), _ZOOMS)) * size / max(image.shape[:2])
        height, width = (max(1, round(side * zoom)) for side in image.shape[:2])
        top, left = round(down * (size - height)), round(across * (size - width))
        square = np.full((size, size, 3), _BACKGROUND, np.uint8)
        square[top : top + height, left : left + width] = resize(image, height=height, width=width)
        boxes = boxes * torch.tensor([width / image.shape[1], height / image.shape[0]] * 2)
        boxes[:, :2] += torch.tensor([left, top])
        if self.options.use_hflip and flip < 0.5:
            square, boxes[:, 0] = square[:, ::-1].copy(), size - boxes[:, 0]
        padding = boxes.new_zeros(self.most_boxes - len(boxes), 4)
        return {"image": torch.from_numpy(square), "boxes": torch.cat((boxes, padding))}
