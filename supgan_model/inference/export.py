"""The weights to export, and writing them as a file of weights. `export_onnx.py` writes ONNX."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import spandrel
import torch
from safetensors.torch import save
from torch import Tensor

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path
from supgan_model.networks.download import find_weights
from supgan_model.networks.generator import LoadedGenerator, load_generator
from supgan_model.networks.weight_files import FORMAT_VERSION, first_not_finite, read_weights, refuse_not_finite

from .backends.trial import psnr, trial_picture

State = dict[str, Tensor]
_SAME_PSNR = 70


@dataclass(frozen=True)
class Source:
    name: str
    generator: LoadedGenerator
    state: State
    """The weights that upscaling uses (the EMA ones, if any), under the names that their file gave them."""


def read_source(model: str | Path) -> Source:
    path = find_weights(model)
    generator, state = load_generator(path), read_weights(path)
    refuse_not_finite(state, model)
    return Source(str(model), generator, state)


def blend(first: Source, other: Source, share: float) -> Source:
    """Network interpolation: each weight is `share` of the way from the first's to the other's."""
    if not 0 <= share <= 1:
        raise UserError(f"the share must be from 0 to 1, not {share:g}.")
    nets = first.generator.net, other.generator.net
    if difference := _difference(first, other):
        raise UserError(f"only two networks of one architecture and size can be blended, but {difference}.")
    state = _between(nets[0].state_dict(), nets[1].state_dict(), share)
    nets[0].load_state_dict(state)
    if _alike(first.state, other.state):  # else, as with old and new ESRGANs, only the loaded names match
        state = _between(first.state, other.state, share)
    return Source(first.name, first.generator, state)


def _difference(first: Source, other: Source) -> str | None:
    ours, theirs = first.generator, other.generator
    if ours.scale != theirs.scale:
        return f"{first.name} is a ×{ours.scale} {ours.name}, and {other.name} is a ×{theirs.scale} {theirs.name}"
    if not _alike(ours.net.state_dict(), theirs.net.state_dict()):
        sizes = [sum(weight.numel() for weight in each.parameters()) for each in (ours, theirs)]
        return (
            f"{first.name} is a {ours.name} of {sizes[0]:,} weights, and {other.name} a {theirs.name} of {sizes[1]:,}"
        )
    with_other_weights = copy.deepcopy(ours)
    with_other_weights.net.load_state_dict(theirs.net.state_dict())
    if not _same_results(with_other_weights, theirs):
        return f"their settings differ: {ours.arch or 'the defaults'}, and {theirs.arch or 'the defaults'}"
    return None


def _alike(first: State, other: State) -> bool:
    return first.keys() == other.keys() and all(first[name].shape == other[name].shape for name in first)


def _between(first: State, other: State, share: float) -> State:
    return {
        name: value.float().lerp(other[name].float(), share) if value.is_floating_point() else value
        for name, value in first.items()
    }


def as_half(source: Source) -> State:
    state = {name: value.half() if value.is_floating_point() else value for name, value in source.state.items()}
    if name := first_not_finite(state):
        raise UserError(f"{source.name}: {name} does not fit in float16. Export it without --half.")
    return state


def export_weights(source: Source, target: Path, half: bool = False) -> None:
    """Write safetensors or a `.pth`, as the name says, with nothing but the weights and any `network_g` block."""
    state = as_half(source) if half else source.state
    state = {name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()}
    arch = source.generator.arch
    notes = {"arch": arch, "format_version": FORMAT_VERSION} if arch else {}
    with atomic_path(target) as partial, partial.open("wb") as file:
        if target.suffix.lower() == ".safetensors":
            file.write(save(state, {key: json.dumps(value) for key, value in notes.items()} or None))
        else:
            torch.save({"params": state, **notes}, file)


def fault_in_plain_spandrel(source: Source) -> str | None:
    """What goes wrong with these weights there, if anything. spandrel sees no settings, only the weights."""
    try:
        with torch.random.fork_rng(devices=[]):
            descriptor: Any = spandrel.MAIN_REGISTRY.load(dict(source.state))
    except Exception:  # a detector that mistakes the weights for its own can raise anything
        return "does not load"
    if not type(descriptor.model).__module__.startswith("spandrel."):  # one that this process has registered
        return "does not load"
    return None if _same_results(descriptor, source.generator) else "gives other results"


def _same_results(network: Callable[[Tensor], Tensor], generator: LoadedGenerator) -> bool:
    image = trial_picture(generator.channels, 32, 32)
    expected = generator(image.clone())
    try:
        return psnr(network(image), expected) > _SAME_PSNR
    except RuntimeError:
        return False
