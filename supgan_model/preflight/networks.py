"""Checks of the networks that an option file names."""

import inspect

import torch
from basicsr.utils.registry import ARCH_REGISTRY

from supgan_data.errors import UserError
from supgan_model.networks.build import build_network
from supgan_model.networks.generator import how_to_call
from supgan_model.networks.spandrel_networks import NAMES, plain_call
from supgan_model.options.detector import DetectorOptions
from supgan_model.options.problems import Problems, check_arguments, look_up
from supgan_model.options.schema import RunOptions

from .starts import SCALE_ARGUMENTS, find_start, network_of_checkpoint, network_of_start, try_start

_CHANNEL_ARGUMENTS = ("num_in_ch", "num_out_ch")
_TRIAL_SIDE = 16


def check_networks(options: RunOptions, training: bool, resuming: bool, problems: Problems) -> None:
    """Fills in each network's block, from the starting file if `network_g` is not set."""
    adversarial = getattr(options.train, "gan_opt", None) and getattr(options, "network_d", None)
    for label in ("g", "d") if adversarial else ("g",):
        try:
            _check_with_start(options, label, training, resuming, problems)
        except UserError as error:
            problems.append((f"path:pretrain_network_{label}", str(error)))


def _check_with_start(options: RunOptions, label: str, training: bool, resuming: bool, problems: Problems) -> None:
    key, detector = f"network_{label}", isinstance(options, DetectorOptions)
    source = None if resuming else getattr(options.path, f"pretrain_network_{label}")
    if training and label == "g" and options.network_g is None and not detector:
        if source:
            find_start(source)
            options.network_g = network_of_start(options, source)
        elif resuming:
            options.network_g = network_of_checkpoint(options)
        if options.network_g is None:
            problems.append((key, "is missing. Name a network, or a path:pretrain_network_g to take it from"))
    network = _check_network(options, key, problems) if getattr(options, key) else None
    if training and network is not None and not any(weight.requires_grad for weight in network.parameters()):
        problems.append((key, "has no weights to train"))
    if source:
        find_start(source)
        if network is not None:
            try_start(network, options, label)
    elif not training and (options.network_g is None or (network is not None and list(network.parameters()))):
        raise UserError("is not set. A test needs trained weights")
    elif detector and not resuming:
        find_start("retinaface")


def _check_network(options: RunOptions, key: str, problems: Problems) -> torch.nn.Module | None:
    block = dict(getattr(options, key))
    name, count = block.pop("type", None), len(problems)
    if (network_class := look_up(ARCH_REGISTRY, name, f"{key}:type", problems)) is None:
        return None
    block = check_arguments(network_class, block, f"{key}:", problems)
    scale = getattr(options, "scale", None)
    disagreeing = []  # no fault in itself: a network that folds its input enlarges by less than it says
    for argument, parameter in inspect.signature(network_class).parameters.items():
        required = parameter.default is parameter.empty
        if argument in _CHANNEL_ARGUMENTS and required:
            block.setdefault(argument, 3)
        elif argument in SCALE_ARGUMENTS and scale and (required or isinstance(parameter.default, int)):
            block.setdefault(argument, scale)
            if block[argument] != scale:
                disagreeing.append((f"{key}:{argument}", f"{block[argument]} disagrees with scale ({scale})"))
    setattr(options, key, {"type": name} | block)
    if len(problems) > count:
        problems += disagreeing
        return None
    try:
        network = build_network(getattr(options, key))
    except Exception as error:  # a registered class can raise anything
        problems += [*disagreeing, (key, f"cannot build {name}: {error}")]
        return None
    if key == "network_d":
        _check_discriminator(options, network, problems)
    if scale and len(problems) == count and (fault := _trial_run(network, options, key, scale)):
        problems += disagreeing or [(key, f"{name} {fault}")]
        return None
    return network


@torch.no_grad()
def _trial_run(network: torch.nn.Module, options: RunOptions, key: str, scale: int) -> str | None:
    """Why a network cannot take this run's pictures. A small size is tried first, if that proves as much."""
    call, channels = how_to_call(network, getattr(options, key)) if key == "network_g" else (plain_call, 3)
    if channels not in (1, 3):
        return f"takes {channels} channels, where training has RGB or grey pictures"
    kind = "RGB" if channels == 3 else "grey"
    gt_size = (options.datasets.get("train") or {}).get("gt_size")
    sides = [_TRIAL_SIDE]
    if isinstance(gt_size, int) and 0 < gt_size <= 4096:
        real = gt_size // scale if key == "network_g" else gt_size
        sides = [real] if real % _TRIAL_SIDE or type(network) in NAMES else [_TRIAL_SIDE, real]
    fault = None
    for side in sides:
        try:
            output = call(network.eval(), torch.zeros(1, channels, side, side))
        except NotImplementedError:  # it runs only on a GPU
            return None
        except Exception as error:  # a registered class can raise anything
            fault = f"cannot take {'an' if channels == 3 else 'a'} {kind} picture of {side}×{side}: {error}"
            continue
        if not isinstance(output, torch.Tensor):
            return f"returns a {type(output).__name__}, where one tensor is needed"
        if key == "network_g" and output.shape[1:] != (channels, side * scale, side * scale):
            shape = tuple(output.shape[1:])
            return f"turns ({channels}, {side}, {side}) into {shape}, which is not {kind} at scale {scale}"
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
