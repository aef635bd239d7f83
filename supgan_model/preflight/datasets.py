"""Checks of the sets that an option file names."""

import os

from basicsr.utils.registry import DATASET_REGISTRY

from supgan_model.options.files import Values
from supgan_model.options.problems import Problems, UnknownKey, check_block, look_up
from supgan_model.options.schema import RunOptions, folder_name


def check_datasets(options: RunOptions, training: bool, problems: Problems) -> list[str]:
    if training and not options.datasets.get("train"):
        problems.append(("datasets:train", "is missing"))
    absent: Problems = []
    checked: dict[str, Values | None] = {}
    for key, block in options.datasets.items():
        prefix, phase = f"datasets:{key}:", key.split("_")[0]
        if key != "train" and phase != "val" and (training or phase != "test"):
            allowed = "train, val and val_<x>" if training else "test and test_<x>"
            problems.append(UnknownKey(f"datasets:{key}", f". The sets here are {allowed}"))
            continue
        if block is None or (key == "train" and not training):
            continue
        scale = getattr(options, "scale", 1)
        if block.get("scale", scale) != scale:
            problems.append((f"{prefix}scale", f"{block['scale']} disagrees with scale ({scale})"))
        block, found = _check_dataset({"name": key} | block | {"phase": phase, "scale": scale}, prefix, problems)
        roots = [root for name in ("dataroot_lq", "dataroot_gt") if isinstance(root := block.get(name), str)]
        if not training and not all(map(os.path.isdir, roots)):
            absent += found
            continue
        problems += found
        checked[key] = block
    problems += check_names({key: block for key, block in checked.items() if block})
    if not training and not checked:
        problems += absent or [("datasets", "names no test set")]
    options.datasets = checked
    return [f"{key}: {message}" for key, message in absent]


def check_names(sets: dict[str, Values]) -> Problems:
    """Each set's results get a folder of its name, on file systems that ignore the case too."""
    problems: Problems = []
    taken: set[str] = set()
    for key, name in ((key, str(block["name"])) for key, block in sets.items() if key != "train"):
        if name.casefold() in taken:
            problems.append((f"datasets:{key}:name", f"two sets are called {name}"))
        taken.add(name.casefold())
        problems += check_name(f"datasets:{key}:name", name)
    return problems


def check_name(key: str, name: str) -> Problems:
    try:
        folder_name(name)
    except ValueError as error:
        return [(key, str(error))]
    return []


def normalising_keys(block: Values) -> list[str]:
    """Those of a BasicSR dataset that take its pictures out of 0 to 1."""
    return [key for key, neutral in (("mean", 0), ("std", 1)) if block.get(key) not in (None, [neutral] * 3)]


def _check_dataset(block: Values, prefix: str, problems: Problems) -> tuple[Values, Problems]:
    dataset = look_up(DATASET_REGISTRY, block.get("type"), f"{prefix}type", problems)
    if hasattr(dataset, "Options"):
        if parsed := check_block(dataset.Options, block, prefix, problems):
            return parsed.model_dump(mode="json"), [(prefix + key, message) for key, message in parsed.problems()]
        return block, []
    # A dataset from elsewhere has no schema. These keys mean the same to all of BasicSR's.
    roots = {
        key: os.path.expanduser(block[key]) for key in ("dataroot_gt", "dataroot_lq") if isinstance(block.get(key), str)
    }
    found = [(prefix + key, f"no such folder: {root}") for key, root in roots.items() if not os.path.isdir(root)]
    for key in normalising_keys(block):
        found.append((prefix + key, "would take pictures out of 0 to 1, where this model's are. Remove it"))
    if block["phase"] == "train":
        keys = ("batch_size_per_gpu", "num_worker_per_gpu")
        found += [(prefix + key, "needs a whole number") for key in keys if not isinstance(block.get(key), int)]
    return block | roots, found
