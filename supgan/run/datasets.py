"""Opening a run's datasets, before anything is written."""

import copy
from collections.abc import Mapping
from typing import Any

from basicsr.utils.registry import DATASET_REGISTRY

from supgan_data.batching.foreign import ForeignDataset, cause_of
from supgan_data.errors import UserError
from supgan_model.options.files import Values
from supgan_model.options.registry import registered

from .settings import RunSettings


def open_datasets(settings: RunSettings) -> dict[str, Any]:
    """By their keys. A class from elsewhere has no schema, so it is tried."""
    datasets = {}
    for key, block in settings.values["datasets"].items():
        dataset_class = registered(DATASET_REGISTRY, block["type"])
        if settings.ours and hasattr(dataset_class, "Options"):
            datasets[key] = dataset_class(copy.deepcopy(block))
            continue
        try:
            dataset = dataset_class(copy.deepcopy(block))
            datasets[key] = _tried(dataset, block) if settings.ours else _tried_for_stock(dataset, block)
        except Exception as error:  # a registered class can raise anything
            cause = error if isinstance(error, UserError) else cause_of(error)
            raise UserError(f"{settings.args.opt}: datasets:{key}: {block['type']} failed: {cause}") from error
    return datasets


def _guarded(dataset: Any, block: Values) -> ForeignDataset:
    if not len(dataset):
        raise UserError("it found no pictures.")
    return ForeignDataset(dataset, training=block["phase"] == "train")


def _tried(dataset: Any, block: Values) -> ForeignDataset:
    dataset = _guarded(dataset, block)
    sample, scale = ForeignDataset(dataset, training=True)[0], block["scale"]  # the first that can be read
    if "lq" not in sample and not (dataset.training and "offset" in sample):
        other = "FourPatchDataset" if dataset.training else "ImageFolderDataset"
        raise UserError(f"it has no inputs. Use {other} to have them made.")
    if (needed := "gt" if dataset.training else "lq_path") not in sample:
        raise UserError(f"its samples have no `{needed}`.")
    if "lq" in sample:
        _check_shapes(sample, scale if dataset.training else None)
    return dataset


def _check_shapes(sample: Mapping[str, Any], scale: int | None) -> None:
    shape = tuple(sample["lq"].shape)
    if len(shape) != 3 or shape[0] != 3:
        raise UserError(f"its inputs are {shape}, where single RGB pictures are needed, without `color: y`.")
    if scale and tuple(sample["gt"].shape) != (3, shape[1] * scale, shape[2] * scale):
        raise UserError(f"its inputs are {shape} and its targets {tuple(sample['gt'].shape)}, but scale is {scale}.")


def _tried_for_stock(dataset: Any, block: Values) -> Any:
    """BasicSR's models cannot pass over a validation picture, so all are read now and not hours later."""
    if not hasattr(dataset, "file_client"):  # it is not of BasicSR's kind, and may give anything
        return dataset
    dataset = _guarded(dataset, block)
    for index in range(len(dataset) if block["phase"] == "val" else 1):
        dataset[index]
    return dataset
