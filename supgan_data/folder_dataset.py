"""Validation and test sets that are plain folders of pictures."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from basicsr.utils.registry import DATASET_REGISTRY
from torch import Tensor
from torch.utils.data import Dataset

from .degradation.bicubic import reduce_bicubic
from .errors import UserError
from .listing.folders import require_pictures, survey
from .listing.pairing import pair_files, unique_names
from .options import DatasetOptions, UserPath
from .pictures.rgb import SampleReader, as_tensor, read_rgb_tensor

_PAIRS_TRIED = 20


class ImageFolderOptions(DatasetOptions):
    dataroot_lq: UserPath | None = None
    """The folder of inputs. Without it, they are `dataroot_gt` reduced by bicubic."""
    dataroot_gt: UserPath | None = None
    """The folder of ground truths, with the same names as the inputs. Without it, only NIQE and PPL apply."""

    def problems(self) -> list[tuple[str, str]]:
        roots = {"dataroot_lq": self.dataroot_lq, "dataroot_gt": self.dataroot_gt}
        if not any(roots.values()):
            return [("dataroot_lq", "a set needs dataroot_lq, dataroot_gt or both.")]
        if self.phase == "train":
            return [("type", "ImageFolderDataset is for validation and tests. Train on a FourPatchDataset.")]
        found = [(key, problem) for key, root in roots.items() if root and (problem := _folder_problem(root))]
        if found or not (self.dataroot_lq and self.dataroot_gt):
            return found
        inputs, truths = survey(self.dataroot_lq).files, survey(self.dataroot_gt).files
        if pairs := pair_files(inputs, truths):
            paths = [(Path(self.dataroot_lq, lq), Path(self.dataroot_gt, gt)) for lq, gt in pairs.items()]
            return [("dataroot_lq", problem)] if (problem := _scale_problem(paths, self.scale)) else []
        return [("dataroot_gt", f"no name agrees with one in dataroot_lq: compare {truths[0]} with {inputs[0]}.")]


def _folder_problem(root: str) -> str | None:
    try:
        files = require_pictures(root).files
    except UserError as error:
        return str(error)
    for file in files:
        try:
            read_rgb_tensor(os.path.join(root, file))
        except UserError as error:
            problem = f"no picture can be read. {error}"
        else:
            return None
    return problem


def _scale_problem(pairs: list[tuple[Path, Path]], scale: int) -> str | None:
    """A single misfit is reported when it is scored. If no pair of a spread-out sample fits, the set is wrong."""
    problem = None
    for lq_path, gt_path in pairs[:: -(-len(pairs) // _PAIRS_TRIED)]:
        with suppress(UserError):
            lq, gt = read_rgb_tensor(lq_path), read_rgb_tensor(gt_path)
            size = tuple(side * scale for side in lq.shape[1:])
            if fit_reference(gt, size, scale).shape[1:] == size:
                return None
            problem = problem or (
                f"the pairs do not fit scale {scale}: {lq_path} is {lq.shape[2]}×{lq.shape[1]}, "
                f"and {gt_path} is {gt.shape[2]}×{gt.shape[1]}."
            )
    return problem


@DATASET_REGISTRY.register()
class ImageFolderDataset(Dataset):
    """Whole pictures: `lq`, `lq_path` and, where there is a ground truth, `gt` and `gt_path`. RGB in [0, 1].

    A damaged file raises `UserError` when it is asked for, which `score_dataset` reports before it goes on.
    """

    Options = ImageFolderOptions

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        known = {key: value for key, value in opt.items() if key in ImageFolderOptions.model_fields}
        options = ImageFolderOptions.model_validate({"type": type(self).__name__} | known)
        self.scale, self.lq_root, self.gt_root = options.scale, options.dataroot_lq, options.dataroot_gt
        root = self.lq_root or self.gt_root
        if not root:
            raise UserError(f"{options.name}: needs dataroot_lq, dataroot_gt or both.")
        self.root = root
        self.files = require_pictures(root).noted(root)
        self.names = unique_names(self.files)
        truths = survey(self.gt_root).noted(self.gt_root) if self.lq_root and self.gt_root else []
        self.truths = pair_files(self.files, truths)
        self.without_input = sorted({*truths} - {*self.truths.values()})

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        reader = SampleReader()
        return self._sample(self.files[index], reader) | {"skipped": "\n".join(reader.skipped)}

    def _sample(self, file: str, reader: SampleReader) -> dict[str, Any]:
        path = os.path.join(self.root, file)
        if self.lq_root and self.gt_root:
            if file not in self.truths:
                raise UserError(f"{path}: has no ground truth of that name in {self.gt_root}.")
            gt_path = os.path.join(self.gt_root, self.truths[file])
            gt, lq = (as_tensor(reader.read(one)) for one in (gt_path, path))
            gt = fit_reference(gt, [side * self.scale for side in lq.shape[1:]], self.scale)
            return {"lq": lq / 255, "gt": gt / 255, "lq_path": path, "gt_path": gt_path}
        picture = as_tensor(reader.read(path))
        if not self.lq_root:
            height, width = (side - side % self.scale for side in picture.shape[1:])
            if not height or not width:
                raise UserError(f"{path}: too small to reduce by {self.scale}.")
            gt = picture[:, :height, :width].float()
            lq = reduce_bicubic(gt, self.scale).clamp(0, 255).round()
            return {"lq": lq / 255, "gt": gt / 255, "lq_path": path, "gt_path": path}
        return {"lq": picture / 255, "lq_path": path}


def fit_reference(reference: Tensor, size: Sequence[int], scale: int) -> Tensor:
    """Cut off the last rows and columns that a reduction by `scale` lost. Any other size is left as it is."""
    fits = all(0 <= own - wanted < scale for own, wanted in zip(reference.shape[1:], size, strict=True))
    return reference[:, : size[0], : size[1]] if fits else reference
