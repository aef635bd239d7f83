"""Everything that can be known to be wrong before the first step, reported in one message."""

import inspect
import os
from typing import Any

import torch
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, MODEL_REGISTRY, Registry

from supgan_data.errors import UserError

from . import metrics
from .networks import build_network, load_start, registered
from .option_files import OptionFile
from .schema import RunOptions
from .validation_errors import Problems, check_arguments, check_block, suggestion
from .weights import load_vgg

_WHERE_TO_GET_WEIGHTS = (
    "Train it first (for SupGAN, with options/pretrain_supgan_x4.yml), or name another checkpoint, such as "
    "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.1.0/RealESRGAN_x4plus.pth"
)


def schema_of(file: OptionFile) -> type[RunOptions] | None:
    """The schema of the file's model, or None for a model from elsewhere, such as BasicSR's own."""
    problems: Problems = []
    model = _lookup(MODEL_REGISTRY, file.values.get("model_type"), "model_type", problems)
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
    _check_networks(options, training, resuming, problems)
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


def _lookup(registry: Registry, name: Any, key: str, problems: Problems) -> Any:
    found = registered(registry, str(name))
    if name is None:
        problems.append((key, "is missing"))
    elif found is None:
        names = (known.removesuffix("_basicsr") for known in registry.keys())  # noqa: SIM118
        problems.append((key, f"nothing is registered as {name}{suggestion(str(name), names)}"))
    return found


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
    dataset = _lookup(DATASET_REGISTRY, block.get("type"), f"{prefix}type", problems)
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


def _check_networks(options: RunOptions, training: bool, resuming: bool, problems: Problems) -> None:
    adversarial = getattr(options.train, "gan_opt", None) and getattr(options, "network_d", None)
    for label in ("g", "d") if adversarial else ("g",):
        key, path_key = f"network_{label}", f"path:pretrain_network_{label}"
        path = None if resuming else getattr(options.path, f"pretrain_network_{label}")
        if path and not os.path.isfile(path):
            problems.append(
                (path_key, f"no such file: {path}. {_WHERE_TO_GET_WEIGHTS if label == 'g' else ''}".strip())
            )
        network = None
        if getattr(options, key) is not None:
            network = _check_network(options, key, problems)
            if network is None:
                continue
        elif training:
            problems.append((key, "is missing"))
        if not training and not path and (network is None or list(network.parameters())):
            problems.append((path_key, "is not set. A test needs trained weights"))
        if network is not None and path and os.path.isfile(path):
            try:
                load_start(network, options.path, label)
            except UserError as error:
                problems.append((path_key, str(error)))


def _check_network(options: RunOptions, key: str, problems: Problems) -> torch.nn.Module | None:
    block = dict(getattr(options, key))
    name, count = block.pop("type", None), len(problems)
    if (network_class := _lookup(ARCH_REGISTRY, name, f"{key}:type", problems)) is None:
        return None
    block = check_arguments(network_class, block, f"{key}:", problems)
    scale = getattr(options, "scale", None)
    for argument in {"scale", "upscale"} & set(inspect.signature(network_class).parameters) if scale else ():
        if block.setdefault(argument, scale) != scale:
            problems.append((f"{key}:{argument}", f"{block[argument]} disagrees with scale ({scale})"))
    setattr(options, key, {"type": name} | block)
    if len(problems) > count:
        return None
    try:
        network = build_network(getattr(options, key))
    except Exception as error:  # a registered class can raise anything
        problems.append((key, f"cannot build {name}: {error}"))
        return None
    if key == "network_d":
        _check_discriminator(options, network, problems)
    return network


def _check_discriminator(options: RunOptions, network: torch.nn.Module, problems: Problems) -> None:
    name = (getattr(options, "network_d", None) or {})["type"]
    matches_features = getattr(options.train, "feature_matching_opt", None)
    if matches_features and "return_features" not in inspect.signature(network.forward).parameters:
        problems.append(("train:feature_matching_opt", f"{name} does not return its features"))
    size = (options.datasets.get("train") or {}).get("gt_size")
    if not isinstance(size, int):
        return
    if name == "UNetDiscriminatorSN" and size % 8:
        problems.append(("datasets:train:gt_size", f"{size} is not a multiple of 8, as {name} needs"))
    if getattr(network, "input_size", size) != size:
        problems.append(("network_d:input_size", f"{network.input_size} disagrees with gt_size ({size})"))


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


def _check_vgg(options: RunOptions, problems: Problems) -> None:
    if loss := getattr(options.train, "perceptual_opt", None):
        try:
            load_vgg(loss.vgg_type, list(loss.layer_weights), loss.weights)
        except ValueError as error:
            problems.append(("train:perceptual_opt:layer_weights", str(error)))
        except UserError as error:
            other = " Or set train:perceptual_opt:vgg_type=vgg16." if loss.vgg_type == "vgg19" else ""
            problems.append(("train:perceptual_opt:weights", f"{error}{other}"))
