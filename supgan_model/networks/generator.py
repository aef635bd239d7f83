"""From any checkpoint to a network that takes pictures of any size."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_data.errors import UserError
from supgan_model.options.registry import registered

from .build import build_network
from .weight_files import read_file, weights_in


class LoadedGenerator(nn.Module):
    """(B, channels, H, W) in [0, 1] to (B, channels, scale·H, scale·W), for any H and W."""

    def __init__(self, net: nn.Module, *, arch: dict[str, Any] | None = None, descriptor: Any = None) -> None:
        """`arch` is the `network_g` block that built `net`, and `descriptor` is spandrel's. Give at least one."""
        super().__init__()
        self.net = net
        self.arch = arch
        self.descriptor = descriptor
        self.eval().requires_grad_(False)
        if descriptor is None:
            arch = arch or {}
            self.name: str = arch["type"]
            self.purpose = "SR"
            self.channels: int = arch.get("num_in_ch", arch.get("in_chans", 3))
            self.size_multiple = size_multiple(net)
            self.supports_half = self.name in ("MFEBGenerator", "RRDBNet", "SRVGGNetCompact")
            side = math.lcm(8, self.size_multiple)
            _, self.output_channels, enlarged, _ = net(torch.zeros(1, self.channels, side, side)).shape
            self.scale: int = enlarged // side
        else:
            self.name, self.purpose = descriptor.architecture.name, descriptor.purpose
            self.channels, self.output_channels = descriptor.input_channels, descriptor.output_channels
            self.size_multiple = descriptor.size_requirements.multiple_of
            self.supports_half, self.scale = descriptor.supports_half, descriptor.scale
        self.tile_multiple = math.lcm(tile_multiple(net), self.size_multiple)

    def forward(self, image: Tensor) -> Tensor:
        if self.descriptor is None:
            return call_padded(self.net, image, self.scale, self.size_multiple)
        return self.descriptor(image)


def load_generator(path: str | Path) -> LoadedGenerator:
    """The network in a `.pth` or safetensors file, in float32 on the CPU: ours, or any that spandrel knows."""
    import spandrel

    from supgan_model.spandrel_archs import register_with_spandrel

    warnings.filterwarnings("ignore", "torch.meshgrid")  # from the constructors of window attention
    content = read_file(path)
    arch = content.get("arch") if "format_version" in content else None
    try:
        state = weights_in(content)
        if isinstance(arch, dict) and _builds_here(arch):
            net = build_network(arch)
            net.load_state_dict(state)
            return LoadedGenerator(net, arch=arch)
        descriptor = register_with_spandrel(spandrel.MAIN_REGISTRY.copy()).load(state)
    except spandrel.UnsupportedModelError:
        raise UserError(f"{path}: holds no generator that SupGAN or spandrel knows.") from None
    except Exception as error:  # a network's constructor, given sizes from a file, can raise anything
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path}: its weights do not fit the network that they seem to be for ({cause}).") from error
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise UserError(f"{path}: {descriptor.architecture.name} is an inpainting model, which cannot enlarge.")
    return LoadedGenerator(descriptor.model, arch=arch, descriptor=descriptor)


def _builds_here(arch: dict[str, Any]) -> bool:
    """Whether to build the network from the file's own `network_g` block, which is exact where spandrel infers."""
    if arch.get("type") == "RRDBNet" and arch.get("num_grow_ch", 32) == 32:
        return False  # the same network in spandrel's layout, which `rewriting` speeds up
    names_a_file = any(key.endswith("_path") for key in arch)  # some of BasicSR's constructors would open it
    return registered(ARCH_REGISTRY, arch.get("type", "")) is not None and not names_a_file


MARGIN = 96
"""Input pixels that a tile sees beyond what is kept of it.

On textured photos Real-ESRGAN's weights leave seams of up to 28 levels of 255 with 32 pixels, and of 5 with 80.
"""


def tile_multiple(net: nn.Module) -> int:
    """What tile origins are multiples of. The default suits networks that fold their input by 2 or 4."""
    return math.lcm(getattr(net, "tile_multiple", 4), window_size(net))


def tile_margin(net: nn.Module) -> int:
    return MARGIN * fold(net)


def fold(net: nn.Module) -> int:
    """×2 and ×1 ESRGANs fold squares of this side into channels, and so see further."""
    if isinstance(net, RRDBNet):
        return {1: 4, 2: 2}.get(net.scale, 1)
    return getattr(net, "fold", None) or getattr(net, "shuffle_factor", None) or 1


def window_size(net: nn.Module) -> int:
    """Of the network's window attention, if any. BasicSR's SwinIR states it only in its blocks."""
    sizes = (getattr(module, "window_size", None) for module in net.modules())
    return next((size for size in sizes if isinstance(size, int) and size > 0), 1)


def call_padded(net: Callable[[Tensor], Tensor], image: Tensor, scale: int, multiple: int) -> Tensor:
    """`net(image)` for a network that only takes sizes which are multiples of `multiple`."""
    height, width = image.shape[-2:]
    right, bottom = -width % multiple, -height % multiple
    if right or bottom:
        image = F.pad(image, (0, right, 0, bottom), "reflect" if right < width and bottom < height else "replicate")
    return net(image)[..., : height * scale, : width * scale]


def size_multiple(net: nn.Module) -> int:
    """What the input's sides must be multiples of: SwinIR's window, or the fold of BasicSR's ×2 and ×1 RRDBNet."""
    return fold(net) if isinstance(net, RRDBNet) else window_size(net)
