"""Everything that can be known to be wrong before the first step, reported in one message."""

import os
from typing import Any

from basicsr.utils.registry import DATASET_REGISTRY, MODEL_REGISTRY

from supgan_data.errors import UserError
from supgan_model import metrics
from supgan_model.metrics.lpips import PerceptualDistance
from supgan_model.networks.weight_files import load_vgg
from supgan_model.options.files import OptionFile
from supgan_model.options.problems import Problems, check_arguments, check_block, look_up
from supgan_model.options.schema import RunOptions

from .networks import check_networks


def schema_of(file: OptionFile) -> type[RunOptions] | None:
    """The schema of the file's model, or None for a model from elsewhere, such as BasicSR's own."""
    problems: Problems = []
    model = look_up(MODEL_REGISTRY, file.values.get("model_type"), "model_type", problems)
    if model is None:
        raise_problems(file, problems)
    return getattr(model, "Options", None)


def raise_problems(file: OptionFile, problems: Problems) -> None:
    lines = [
        f"{file.origin(key)}: {message if message.startswith('unknown key') else f'{key}: {message}'}"
        for key, message in problems
    ]
    if lines := [line if line.endswith((".", "?")) else f"{line}." for line in (*file.problems, *lines)]:
        raise UserError("\n".join(dict.fromkeys(lines)))


def check_options(
    file: OptionFile, schema: type[RunOptions], *, training: bool, resuming: bool
) -> tuple[RunOptions, list[str]]:
    """The options with their defaults, and a line for each test set that is left out because it is missing."""
    problems: Problems = []
    values = dict(file.values)
    if not training:
        values.pop("train", None)
    options = check_block(schema, values, "", problems)
    if options is None:
        raise_problems(file, problems)
    assert options is not None
    if training and options.train is None:
        problems.append(("train", "is missing. A test file runs with `basicsr test`"))
    left_out = _check_datasets(options, training, problems)
    problems += options.problems()
    check_networks(options, training, resuming, problems)
    _check_metrics(options, problems)
    _check_vgg(options, problems)
    raise_problems(file, problems)
    return options, left_out


def check_data_options(file: OptionFile, schema: type[RunOptions]) -> RunOptions:
    """As `check_options`, for a tool that needs the training data but no weights."""
    problems: Problems = []
    if options := check_block(schema, file.values, "", problems):
        options.datasets = {"train": options.datasets.get("train")}
        _check_datasets(options, True, problems)
    raise_problems(file, problems)
    assert options is not None
    return options


def _check_datasets(options: RunOptions, training: bool, problems: Problems) -> list[str]:
    if training and not options.datasets.get("train"):
        problems.append(("datasets:train", "is missing"))
    absent: Problems = []
    checked: dict[str, dict[str, Any] | None] = {}
    for key, block in options.datasets.items():
        prefix, phase = f"datasets:{key}:", key.split("_")[0]
        if key != "train" and phase != "val" and (training or phase != "test"):
            allowed = "train, val and val_<x>" if training else "test and test_<x>"
            problems.append((prefix[:-1], f"unknown key datasets:{key}. The sets here are {allowed}"))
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
        if any(other and other["name"] == block["name"] and key != "train" != name for name, other in checked.items()):
            problems.append((f"{prefix}name", f"two sets are called {block['name']}"))
        if set("/\\") & set(str(block["name"])) or not str(block["name"]).strip("."):
            problems.append((f"{prefix}name", "needs a plain folder name, without slashes"))
        checked[key] = block
    if not training and not checked:
        problems += absent or [("datasets", "names no test set")]
    options.datasets = checked
    return [f"{key}: {message}" for key, message in absent]


def _check_dataset(block: dict[str, Any], prefix: str, problems: Problems) -> tuple[dict[str, Any], Problems]:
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
    if block["phase"] == "train":
        keys = ("batch_size_per_gpu", "num_worker_per_gpu")
        found += [(prefix + key, "needs a whole number") for key in keys if not isinstance(block.get(key), int)]
    return block | roots, found


def _check_metrics(options: RunOptions, problems: Problems) -> None:
    if options.val is None:
        return
    blocks = {name: block for name, block in options.val.metrics.items() if block is not None}
    for name, block in blocks.items():
        key, count = f"val:metrics:{name}", len(problems)
        if not isinstance(block.get("type"), str):
            problems.append((f"{key}:type", "is missing"))
            continue
        if block.get("better") not in (None, "higher", "lower"):
            problems.append((f"{key}:better", f"should be 'higher' or 'lower', not {block['better']!r}"))
        if metrics.kind(block):
            arguments = check_arguments(metrics.lookup(block["type"]), metrics.options(block), f"{key}:", problems)
            blocks[name] = {k: v for k, v in block.items() if k in ("type", "better")} | arguments
        if len(problems) == count:
            problems += [(key, message) for message in metrics.problems(blocks[name])]
    options.val.metrics = dict(blocks)
    sets = [block for key, block in options.datasets.items() if block and key != "train"]
    if sets and not any(block.get("dataroot_gt") for block in sets):
        first = next(iter(blocks.items()), None)
        if options.train and first and "type" in first[1] and metrics.needs_reference(first[1]):
            problems.append((f"val:metrics:{first[0]}", "picks the best checkpoint, but no set has a dataroot_gt"))


def _check_vgg(options: RunOptions, problems: Problems) -> None:
    networks = {}
    if loss := getattr(options.train, "perceptual_opt", None):
        try:
            networks["perceptual_opt"] = load_vgg(loss.vgg_type, list(loss.layer_weights), loss.weights)
        except ValueError as error:
            problems.append(("train:perceptual_opt:layer_weights", str(error)))
        except UserError as error:
            other = " Or set train:perceptual_opt:vgg_type=vgg16." if loss.vgg_type == "vgg19" else ""
            problems.append(("train:perceptual_opt:weights", f"{error}{other}"))
    if loss := getattr(options.train, "lpips_opt", None):
        try:
            networks["lpips_opt"] = PerceptualDistance(loss.weights).vgg
        except UserError as error:
            problems.append(("train:lpips_opt:weights", str(error)))
    size = (options.datasets.get("train") or {}).get("gt_size")
    problems += [
        ("datasets:train:gt_size", f"{size} is less than the {vgg.stride} that train:{key} needs")
        for key, vgg in networks.items()
        if isinstance(size, int) and size < vgg.stride
    ]
