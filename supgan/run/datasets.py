"""Opening a run's datasets, before anything is written."""

import copy
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from basicsr.utils.registry import DATASET_REGISTRY

from supgan_data.batching.foreign import ForeignDataset, cause_of
from supgan_data.errors import UserError
from supgan_data.listing.folders import find_files, is_picture_name
from supgan_data.listing.sources import is_lmdb
from supgan_model.options.files import Values
from supgan_model.options.registry import registered
from supgan_model.options.unused import value_at
from supgan_model.preflight.datasets import normalising_keys

from .settings import RunSettings
from .stock import is_for_pictures, is_for_videos, takes_pairs

_NOT_RECURSIVE = ("PairedImageDataset", "SingleImageDataset")


def open_datasets(settings: RunSettings) -> dict[str, Any]:
    """By their keys. What they warn of is kept for the run's log, which does not exist yet."""

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            settings.warnings.append(record.getMessage())
        return record.levelno < logging.WARNING

    logger = logging.getLogger("basicsr")
    logger.addFilter(keep)
    try:
        return _opened(settings)
    finally:
        logger.removeFilter(keep)


def _opened(settings: RunSettings) -> dict[str, Any]:
    """A class from elsewhere has no schema, so it is tried."""
    datasets = {}
    for key, block in settings.values["datasets"].items():
        dataset_class = registered(DATASET_REGISTRY, block["type"])
        if settings.ours and hasattr(dataset_class, "Options"):
            datasets[key] = _built(dataset_class, block)
            continue
        try:
            dataset = _built(dataset_class, block)
            datasets[key] = (
                _tried(dataset, block) if settings.ours else _tried_for_stock(dataset, block, settings.values)
            )
        except Exception as error:  # a registered class can raise anything
            cause = error if isinstance(error, UserError) else cause_of(error)
            raise UserError(f"{settings.args.opt}: datasets:{key}: {block['type']} failed: {cause}") from error
    return datasets


def _built(dataset_class: type, block: Values) -> Any:
    """BasicSR's classes take an LMDB by its name's last letters, and every file of a folder for a picture."""
    if hasattr(dataset_class, "Options"):
        return dataset_class(copy.deepcopy(block))
    roots = {
        key: os.path.normpath(root) for key in ("dataroot_gt", "dataroot_lq") if isinstance(root := block.get(key), str)
    }
    on_disk = value_at(block, "io_backend:type") == "disk"
    if on_disk and (databases := list(filter(is_lmdb, roots.values()))):
        raise UserError(f"{databases[0]} is an LMDB. Set io_backend:type to lmdb.")
    try:
        return dataset_class(copy.deepcopy(block | {key: root for key, root in roots.items() if is_lmdb(root)}))
    except AssertionError as error:
        files = [path for root in roots.values() if on_disk for path in sorted(Path(root).glob("[!.]*"))]
        if strays := [str(path) for path in files if path.is_file() and not is_picture_name(path.name)]:
            raise UserError(
                f"{cause_of(error)} It counts other files as pictures too: {', '.join(strays[:3])}."
            ) from error
        raise


def _guarded(dataset: Any, block: Values, our_decoder: bool = False) -> ForeignDataset:
    if not len(dataset):
        raise UserError("it found no pictures.")
    return ForeignDataset(dataset, training=block["phase"] == "train", our_decoder=our_decoder)


def _tried(dataset: Any, block: Values) -> ForeignDataset:
    dataset = _guarded(dataset, block, our_decoder=type(dataset).__module__.startswith("basicsr."))
    sample = ForeignDataset(dataset, training=True)[0]  # the first that can be read
    if dataset.training and "offset" in sample:  # it has what `PairMaker` makes inputs from
        return dataset
    _check_keys(sample, block, f"Use {'FourPatchDataset' if dataset.training else 'ImageFolderDataset'}")
    _check_shapes(sample, block["scale"] if dataset.training else None)
    return dataset


def _check_keys(sample: Mapping[str, Any], block: Values, way_to_inputs: str) -> None:
    if "lq" not in sample:
        raise UserError(f"it has no inputs. {way_to_inputs} to have them made.")
    if block["phase"] == "train" and "gt" not in sample:
        raise UserError("it has no ground truths to train on.")
    if block["phase"] != "train" and "lq_path" not in sample:
        raise UserError("its samples have no `lq_path` to name them by.")


def _check_shapes(sample: Mapping[str, Any], scale: int | None) -> None:
    shape = tuple(sample["lq"].shape)
    if len(shape) != 3 or shape[0] != 3:
        raise UserError(f"its inputs are {shape}, where single RGB pictures are needed, without `color: y`.")
    if scale and tuple(sample["gt"].shape) != (3, shape[1] * scale, shape[2] * scale):
        raise UserError(f"its inputs are {shape} and its targets {tuple(sample['gt'].shape)}, but scale is {scale}.")


def _warn_of_surprises(block: Values) -> None:
    """What BasicSR's own models and datasets do as they always have, and a user would not expect."""
    log = logging.getLogger("basicsr")
    if block["phase"] == "train" and (keys := normalising_keys(block)):
        log.warning("With %s, the weights will not give right colours in `supgan upscale` or chaiNNer.", keys[0])
    listed = any(key.startswith("meta_info") and block[key] for key in block)
    root = block.get("dataroot_lq") or ""
    flat = block["type"] in _NOT_RECURSIVE and not listed and os.path.isdir(root)
    if flat and (deeper := sum("/" in name for name in find_files(root) if is_picture_name(name))):
        log.warning("%s: %s passes over the pictures in subfolders: %d.", root, block["type"], deeper)


def _tried_for_stock(dataset: Any, block: Values, values: Values) -> Any:
    if hasattr(dataset, "file_client"):  # of BasicSR's kind; any other may give anything
        dataset = _guarded(dataset, block)
    if is_for_pictures(values):
        _warn_of_surprises(block)
    if is_for_videos(values) and getattr(dataset[0].get("lq"), "ndim", 0) < 4:
        raise UserError(
            f"it gives single pictures, and {values['model_type']} is for videos. Use SRModel or BHFTMModel."
        )
    if takes_pairs(values) or (is_for_pictures(values) and block["phase"] != "train"):
        _check_keys(sample := dataset[0], block, "Use BHFTMModel with FourPatchDataset and ImageFolderDataset")
        if not sample["lq"].is_floating_point():
            raise UserError("only BHFTMModel takes its samples.")
    if is_for_pictures(values) and block["phase"] != "train":
        scale = block.get("scale")
        for index in range(len(dataset)):  # these models cannot pass one over, so it fails now and not hours later
            sample = dataset[index]
            if scale and "gt" in sample and list(sample["gt"].shape[1:]) != [n * scale for n in sample["lq"].shape[1:]]:
                raise UserError(f"{sample['lq_path']}: is not 1/{scale} of its ground truth.")
    return dataset
