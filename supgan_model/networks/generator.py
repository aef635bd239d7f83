"""From any checkpoint to a network that takes pictures of any size, and its traits."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import spandrel
import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.traits import MARGIN, Traits
from supgan_data.errors import UserError
from supgan_model.options.registry import registered

from .build import build_network
from .download import find_weights
from .spandrel_networks import Call, descriptor_of, detect, plain_call
from .weight_files import read_file, weights_in


class LoadedGenerator(nn.Module):
    """(B, channels, H, W) in [0, 1] to (B, channels, scale·H, scale·W), for any H and W. It freezes `net`."""

    def __init__(self, net: nn.Module, *, arch: Mapping[str, Any] | None = None, descriptor: Any = None) -> None:
        """`arch` is the `network_g` block that built `net`, and `descriptor` is spandrel's."""
        super().__init__()
        self.net, self.arch, self.descriptor = net, arch, descriptor
        self.eval().requires_grad_(False)
        if descriptor is None:
            self.name, self.purpose = type(net).__name__, "SR"
            self.channels = input_channels(net, arch or {})
            multiple, self.output_channels, self.scale = _probe(net, self.channels)
        else:
            multiple = descriptor.size_requirements.multiple_of
            self.name, self.purpose, self.scale = descriptor.architecture.name, descriptor.purpose, descriptor.scale
            self.channels, self.output_channels = descriptor.input_channels, descriptor.output_channels
        self.traits: Traits = getattr(net, "traits", None) or _traits(net, self.scale, multiple, descriptor)

    def forward(self, image: Tensor) -> Tensor:
        if self.descriptor is None:
            return call_padded(self.net, image, self.scale, self.traits.size_multiple)
        return self.descriptor(image)


def how_to_call(net: nn.Module, arch: Mapping[str, Any]) -> tuple[Call, int]:
    """The call that trains a generator, with neither padding nor clamping, and the channels that it takes."""
    if (descriptor := descriptor_of(net)) is None:
        return plain_call, input_channels(net, arch)
    call = descriptor._call_fn
    if not call.__module__.startswith("spandrel.architectures"):
        return plain_call, descriptor.input_channels

    def one_by_one(net: nn.Module, batch: Tensor) -> Tensor:
        """An architecture's own call is written for a single picture."""
        return torch.cat([call(net, image) for image in batch.split(1)])

    return one_by_one, descriptor.input_channels


def input_channels(net: nn.Module, arch: Mapping[str, Any]) -> int:
    arguments = getattr(net, "hyperparameters", arch)
    return next((arguments[key] for key in ("num_in_ch", "in_chans", "in_nc", "in_channels") if arguments.get(key)), 3)


def _traits(net: Any, scale: int, multiple: int, descriptor: Any) -> Traits:
    """Of a network that does not state them."""
    compact = type(net).__name__ == "SRVGGNetCompact"  # spandrel's, or BasicSR's
    if descriptor is None:
        half, suits_tiles = compact or isinstance(net, RRDBNet), True
    else:
        half = descriptor.supports_half
        suits_tiles = descriptor.tiling is spandrel.ModelTiling.SUPPORTED
    fold = _fold(net)
    margin = MARGIN * fold
    if compact:
        margin = min(MARGIN, net.num_conv + 2)
    elif type(net).__name__ == "SPAN":
        margin = 21  # its 3×3 convolutions in a row
    return Traits(scale, multiple, math.lcm(4, _window_size(net), multiple), margin, fold, half, suits_tiles)


def _fold(net: nn.Module) -> int:
    if isinstance(net, RRDBNet):
        return {1: 4, 2: 2}.get(net.scale, 1)
    return getattr(net, "shuffle_factor", None) or 1  # spandrel's ESRGAN


def _window_size(net: nn.Module) -> int:
    """Of the network's window attention, if any. BasicSR's SwinIR states it only in its blocks."""
    sizes = (getattr(module, "window_size", None) for module in net.modules())
    return next((size for size in sizes if isinstance(size, int) and size > 0), 1)


def _probe(net: nn.Module, channels: int) -> tuple[int, int, int]:
    """What its sides must be multiples of, its output's channels and its scale, found by running it."""
    stated = net.traits.size_multiple if hasattr(net, "traits") else math.lcm(_fold(net), _window_size(net))  # type: ignore[union-attr]
    for multiple in (stated * 2**power for power in range(7)):
        side = multiple * (16 // multiple | 1)  # an odd number of them
        try:
            _, output_channels, enlarged, _ = net(torch.zeros(1, channels, side, side)).shape
        except RuntimeError as error:
            failure = error
        else:
            if enlarged % side == 0:
                return multiple, output_channels, enlarged // side
            failure = RuntimeError(f"it turns {side} pixels into {enlarged}")
    raise failure


def call_padded(net: Callable[[Tensor], Tensor], image: Tensor, scale: int, multiple: int) -> Tensor:
    """`net(image)` for a network that only takes sizes which are multiples of `multiple`."""
    height, width = image.shape[-2:]
    right, bottom = -width % multiple, -height % multiple
    if right or bottom:
        image = F.pad(image, (0, right, 0, bottom), "reflect" if right < width and bottom < height else "replicate")
    return net(image)[..., : height * scale, : width * scale]


def load_generator(model: str | Path, key: str | None = None) -> LoadedGenerator:
    """The network in a file, or of a name in the catalogue, in float32 on the CPU: ours, or any that spandrel knows."""
    path = find_weights(model)
    content = read_file(path)
    arch = content.get("arch") if "format_version" in content else None
    if isinstance(arch, dict) and arch.get("type") == "RetinaFaceDetector":
        raise UserError(f"{path}: is a face detector, which cannot enlarge. Give it as --detector.")
    try:
        state = weights_in(content, key)
        if isinstance(arch, dict) and _may_build(arch):
            return rebuild_generator(arch, state)
        return _through_spandrel(state, arch)
    except UserError as error:
        if isinstance(arch, dict) and registered(ARCH_REGISTRY, name := str(arch.get("type"))) is None:
            raise UserError(
                f"{path}: needs the class {name}. Name the file that registers it with --plugin."
            ) from error
        raise UserError(f"{path}: {error}") from error
    except Exception as error:  # a network's constructor, given sizes from a file, can raise anything
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path}: its weights do not fit the network that they seem to be for ({cause}).") from error


def _may_build(arch: Mapping[str, Any]) -> bool:
    names_a_file = any(key.endswith("_path") for key in arch)  # some of BasicSR's constructors would open it
    return registered(ARCH_REGISTRY, arch.get("type", "")) is not None and not names_a_file


def rebuild_generator(arch: Mapping[str, Any], state: Mapping[str, Tensor]) -> LoadedGenerator:
    """A new network from a `network_g` block, which is exact where spandrel has to infer."""
    if arch["type"] == "RRDBNet" and arch.get("num_grow_ch", 32) == 32:
        return _through_spandrel(state, arch)  # the same network in spandrel's layout, which `rewriting` speeds up
    with torch.random.fork_rng(devices=[]):
        net = build_network(arch)
    net.load_state_dict(state)
    return LoadedGenerator(net, arch=arch, descriptor=descriptor_of(net))


def _through_spandrel(state: Mapping[str, Tensor], arch: Mapping[str, Any] | None) -> LoadedGenerator:
    descriptor = detect(state)
    return LoadedGenerator(descriptor.model, arch=arch, descriptor=descriptor)
