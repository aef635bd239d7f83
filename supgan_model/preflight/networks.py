"""Checks of the networks that an option file names, and of the weights that they start from."""

import inspect
import os
from pathlib import Path

import torch
from basicsr.utils.registry import ARCH_REGISTRY

from supgan_data.errors import UserError
from supgan_model.networks.build import build_network, load_start
from supgan_model.networks.catalogue import MODELS, address_of
from supgan_model.networks.download import find_weights
from supgan_model.options.detector import DetectorOptions
from supgan_model.options.problems import Problems, check_arguments, look_up
from supgan_model.options.schema import RunOptions


def _way_to_get(path: Path) -> str:
    if address := address_of(path.name):
        return f" Download it from {address}"
    if path.parent.name != "models" or path.parent.parent.parent.name != "experiments":
        return ""
    run = path.parent.parent.name
    example = f", such as realesrgan, the name of {MODELS['realesrgan'].address}" if run == "pretrain_supgan_x4" else ""
    return f" Train the run {run} first, or name another checkpoint{example}"


def check_networks(options: RunOptions, training: bool, resuming: bool, problems: Problems) -> None:
    adversarial = getattr(options.train, "gan_opt", None) and getattr(options, "network_d", None)
    for label in ("g", "d") if adversarial else ("g",):
        key, path_key = f"network_{label}", f"path:pretrain_network_{label}"
        path = None if resuming else getattr(options.path, f"pretrain_network_{label}")
        if path and not os.path.isfile(path):
            problems.append((path_key, f"no such file: {path}.{_way_to_get(Path(path))}"))
        network = None
        if getattr(options, key) is not None:
            network = _check_network(options, key, problems)
            if network is None:
                continue
        elif training:
            problems.append((key, "is missing"))
        if not training and not path and (network is None or list(network.parameters())):
            problems.append((path_key, "is not set. A test needs trained weights"))
        try:
            if network is not None and path and os.path.isfile(path):
                load_start(network, options.path, label)
            elif isinstance(options, DetectorOptions) and not resuming and not path:
                find_weights("retinaface")
        except UserError as error:
            problems.append((path_key, f"{error} Set it to ~ to start without it" if path and training else str(error)))


def _check_network(options: RunOptions, key: str, problems: Problems) -> torch.nn.Module | None:
    block = dict(getattr(options, key))
    name, count = block.pop("type", None), len(problems)
    if (network_class := look_up(ARCH_REGISTRY, name, f"{key}:type", problems)) is None:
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
    if (
        scale
        and len(problems) == count
        and (fault := _trial_run(network, options, scale if key == "network_g" else None))
    ):
        problems.append((key, f"{name} {fault}"))
    return network


@torch.no_grad()
def _trial_run(network: torch.nn.Module, options: RunOptions, scale: int | None) -> str | None:
    """Why a generator (given `scale`) or a discriminator cannot take RGB pictures. A small size is tried first."""
    fault, gt_size = None, (options.datasets.get("train") or {}).get("gt_size")
    for side in (16, *([gt_size // (scale or 1)] if isinstance(gt_size, int) and 0 < gt_size <= 4096 else [])):
        try:
            output = network.eval()(torch.zeros(1, 3, side, side))
        except NotImplementedError:  # it runs only on a GPU
            return None
        except Exception as error:  # a registered class can raise anything
            fault = f"cannot take an RGB picture of {side}×{side}: {error}"
            continue
        if not isinstance(output, torch.Tensor):
            return f"returns a {type(output).__name__}, where one tensor is needed"
        if scale and output.shape[1:] != (3, side * scale, side * scale):
            return f"turns (3, {side}, {side}) into {tuple(output.shape[1:])}, which is not RGB at scale {scale}"
        return None
    return fault if isinstance(gt_size, int) else None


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
