"""What has to stay the same for a resume to be exact, or for two processes to be parts of one run."""

import hashlib
import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY
from pydantic_core import to_jsonable_python

from supgan_data.errors import UserError
from supgan_data.face_box_dataset import FaceBoxDataset
from supgan_data.folder_dataset import ImageFolderDataset
from supgan_data.four_patch_dataset import FourPatchDataset
from supgan_data.listing.sources import Entry
from supgan_model import ranks
from supgan_model.options.components import Optimiser
from supgan_model.options.files import Values
from supgan_model.options.problems import Problems, check_block
from supgan_model.options.registry import registered
from supgan_model.options.schema import RunOptions
from supgan_model.options.unused import unused_keys, without

from .checkpoints import Content
from .optimisers import build_optimiser

PLACES_OF_DATA = tuple(f"datasets:*:{key}" for key in ("dataroot_*", "meta_info*", "box_file", "partition_file"))
"""Patterns of the keys whose whole effect is in a set's `fingerprint`."""
READING_SPEED = ("datasets:*:num_worker_per_gpu", "datasets:*:cache_mb", "datasets:*:io_backend")
_BESIDE_TRAINING = (
    *("name", "path", "val", "logger", "dist_params", "train:total_iter"),
    *("datasets:val*", "datasets:*:name"),
)
_PICTURES_READ = 8


def differences(old: object, new: object, ignored: Iterable[str], key: str = "") -> Iterator[tuple[str, str, str]]:
    """(key, old value, new value), for keys that match none of the `ignored` patterns. Absent is the same as `~`."""
    if any(fnmatchcase(key, pattern) for pattern in ignored):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), ignored, f"{key}:{name}" if key else name)
    elif old != new:
        yield key, _worded(old), _worded(new)


def _worded(value: object) -> str:
    return "not set" if value is None else "set" if isinstance(value, dict) else str(value)


def inexactness(state: Content, options: RunOptions, now: Content) -> list[str]:
    """What differs between a state and the run that resumes it, as far as it changes the weights.

    `now` has the state's `pictures`, `fingerprint` and `precision`. A state may lack the last two.
    """
    knows_files = bool(state.get("fingerprint") and now["fingerprint"])
    changes = option_changes(state["options"], options, PLACES_OF_DATA if knows_files else ())
    if len(state["ranks"]) != ranks.world_size():
        changes.append(f"the number of processes was {len(state['ranks'])} and is {ranks.world_size()}")
    if state["pictures"] != now["pictures"]:
        changes.append(f"the number of pictures was {state['pictures']} and is {now['pictures']}")
    elif knows_files and state["fingerprint"] != now["fingerprint"]:
        changes.append("the training set has as many pictures, but not the same files")
    # A state that names no precision was not made in float16.
    if (precision := state.get("precision", now["precision"].replace("fp16", "fp32"))) != now["precision"]:
        changes.append(f"the precision in use was {precision} and is {now['precision']}")
    return changes


def option_changes(saved: Values, options: RunOptions, ignored: Iterable[str]) -> list[str]:
    idle = unused_keys(options)
    if then := check_block(type(options), saved, "", []):  # it fills in the keys that are newer than the state
        saved, idle = then.model_dump(mode="json"), idle + unused_keys(then)
    old, new = (_spelled_alike(without(values, idle)) for values in (saved, options.model_dump(mode="json")))
    found = differences(old, new, (*_BESIDE_TRAINING, *READING_SPEED, *ignored))
    return [f"{key} was {was} and is {now}" for key, was, now in found]


def _spelled_alike(values: Values) -> Values:
    """With the defaults of the blocks that the schema leaves to their own classes."""
    for key in ("network_g", "network_d"):
        if (block := values.get(key)) and (network := registered(ARCH_REGISTRY, block["type"])):
            parameters = inspect.signature(network).parameters.values()
            defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
            values[key] = to_jsonable_python(defaults, fallback=str) | block
    block = values["datasets"]["train"]
    schema = getattr(registered(DATASET_REGISTRY, block["type"]), "Options", None)
    if schema and (checked := check_block(schema, block, "", [])):
        values["datasets"]["train"] = checked.model_dump(mode="json")
    return values


def same_kind_of_state(saved: Values, block: Optimiser) -> bool:
    """Whether the optimiser of a `saved` block kept the tensors that `block`'s does, as a trial step shows."""
    problems: Problems = []
    if (then := check_block(Optimiser, saved, "", problems)) is None or problems:
        return False
    return then == block or _state_keys(then) == _state_keys(block)


def _state_keys(block: Optimiser) -> list[set[str]]:
    weights = [torch.ones(16, 16), torch.ones(16)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimiser = build_optimiser(block, weights)
    optimiser.step()
    return [set(optimiser.state[weight]) for weight in weights]


def digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def fingerprint(dataset: Any) -> str | None:
    """Of each picture's name and size in bytes, and the contents of a few, but not of where the set lies.

    None for a dataset that does not say what it reads.
    """
    if not (entries := _entries(dataset)):
        return None
    sizes, contents = [], []
    for entry in entries:
        with suppress(OSError):  # it is named when it is read
            sizes.append((entry.name, 0 if entry.in_lmdb else os.path.getsize(str(entry))))
    for entry in entries[:: -(-len(entries) // _PICTURES_READ)]:
        with suppress(UserError):
            contents.append(hashlib.sha256(entry.content()).hexdigest())
    boxes = [rows for _, rows in dataset.samples] if isinstance(dataset, FaceBoxDataset) else None
    return digest(sizes, contents, boxes)


def pictures_in_common(first: Any, second: Any) -> int:
    real = cache(os.path.realpath)
    one, other = ({os.path.join(real(e.root), e.name) for e in _entries(dataset)} for dataset in (first, second))
    return len(one & other)


def _entries(dataset: Any) -> list[Entry]:
    if isinstance(dataset, FourPatchDataset):
        return [entry for sample in dataset.entries for entry in sample]
    if isinstance(dataset, FaceBoxDataset):
        return [entry for entry, _ in dataset.samples]
    if isinstance(dataset, ImageFolderDataset):
        truths = [Entry(str(dataset.gt_root), name) for name in dataset.truths.values()]
        return [Entry(dataset.root, name) for name in dataset.files] + truths
    return dataset.listed_entries() if hasattr(dataset, "listed_entries") else []
