"""Checks of the weights that a network starts from, and the network that `network_g: ~` stands for."""

import inspect
from contextlib import suppress
from pathlib import Path

from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn
from torch.utils._pytree import tree_leaves

from supgan_data.errors import UserError
from supgan_model.networks.build import Misfit, load_start
from supgan_model.networks.catalogue import MODELS, address_of
from supgan_model.networks.download import find_weights
from supgan_model.networks.generator import load_generator
from supgan_model.networks.spandrel_networks import block_of
from supgan_model.networks.weight_files import read_file
from supgan_model.options.registry import registered
from supgan_model.options.schema import RunOptions, Typed
from supgan_model.training.checkpoints import Checkpoints

SCALE_ARGUMENTS = ("scale", "upscale", "up_scale", "upscale_factor", "upscaling_factor")
"""What the networks' authors call the enlargement."""


def find_start(source: str) -> Path:
    try:
        return find_weights(source)
    except UserError as error:
        if not (path := Path(source)).suffix:
            raise
        raise UserError(f"no such file: {path}.{_way_to_get(path)}") from error


def _way_to_get(path: Path) -> str:
    if address := address_of(path.name):
        return f" Download it from {address}"
    if path.parent.name != "models" or path.parent.parent.parent.name != "experiments":
        return ""
    run = path.parent.parent.name
    example = f", such as realesrgan, the name of {MODELS['realesrgan'].address}" if run == "pretrain_supgan_x4" else ""
    return f" Train the run {run} first, or name another checkpoint{example}"


def network_of_start(options: RunOptions, source: str) -> Typed:
    generator, scale = load_generator(source, options.path.param_key_g), getattr(options, "scale", None)
    block = dict(generator.arch or block_of(generator.net))
    if generator.scale == scale:
        return block
    if options.path.strict_load_g:
        raise UserError(f"{source} {_other_scale(generator.scale, scale)}")
    return {key: value for key, value in block.items() if key not in SCALE_ARGUMENTS}


def network_of_checkpoint(options: RunOptions) -> Typed | None:
    """Of the run that is resumed. Its starting file may have gone, or have been replaced."""
    named = [Path(options.path.resume_state)] if options.path.resume_state else []
    for path in (*Checkpoints(Path("experiments", options.name)).state_paths(), *named):
        with suppress(UserError, KeyError):  # a damaged state is reported when it is resumed
            return read_file(path)["options"]["network_g"]
    return None


def _other_scale(own: int, wanted: int | None) -> str:
    return (
        f"enlarges ×{own}, but scale is {wanted}. Set scale: {own}, "
        f"or reuse its trunk at ×{wanted} with path:strict_load_g: false"
    )


def try_start(network: nn.Module, options: RunOptions, label: str) -> None:
    """A generator's file that does not fit is refused with a way to keep it."""
    try:
        load_start(network, options.path, label)
    except Misfit as misfit:
        if label != "g":
            raise
        try:
            held = load_generator(getattr(options.path, f"pretrain_network_{label}"))
        except UserError:
            raise misfit from None
        advice = f"It holds a ×{held.scale} {held.name}. Write network_g: ~ to take the network from the file"
        if held.scale != (scale := getattr(options, "scale", held.scale)):
            advice += f". It {_other_scale(held.scale, scale)}"
        raise UserError(f"{misfit} {advice}") from None
    _refuse_forgotten_arguments(options, label)


def _refuse_forgotten_arguments(options: RunOptions, label: str) -> None:
    """Some arguments change no weight's shape, so the file would load and compute something else."""
    source, block = getattr(options.path, f"pretrain_network_{label}"), getattr(options, f"network_{label}")
    saved, found = read_file(find_weights(source)).get("arch"), registered(ARCH_REGISTRY, block["type"])
    if not isinstance(saved, dict) or registered(ARCH_REGISTRY, str(saved.get("type"))) is not found:
        return
    if not getattr(options.path, f"strict_load_{label}"):
        return
    forgotten = [
        f"{name}: {saved[name]}"
        for name, parameter in inspect.signature(found).parameters.items()
        if name in saved and name not in block and tree_leaves(saved[name]) != tree_leaves(parameter.default)
    ]
    if forgotten:
        raise UserError(f"{source} was trained with {', '.join(forgotten)}. Write that in network_{label} too")
