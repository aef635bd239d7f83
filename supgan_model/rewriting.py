"""Faster parts for the networks that most checkpoints are: ESRGANs, SupGAN's generator and SRVGGNetCompact."""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from supgan_arch.mfeb_arch import ESRGANHead, MFEBGenerator

from .inference import MARGIN, Tiler, tile_margin

_HEAD_SIDE = 72  # an ESRGAN's upsampler holds 4 kB for each input pixel in every layer
_HEAD_REACH = 2
_MFEB_REACH = 15  # with the convolution after the trunk


def _kind(net: nn.Module) -> str | None:
    from spandrel.architectures.ESRGAN import ESRGAN

    if isinstance(net, MFEBGenerator):
        return "mfeb"
    if isinstance(net, ESRGAN) and not net.hyperparameters["plus"]:
        return "esrgan"
    return "compact" if type(net).__name__ == "SRVGGNetCompact" else None  # spandrel's, or BasicSR's


def is_known(net: nn.Module) -> bool:
    return _kind(net) is not None


def margin_for(net: Any) -> int:
    """How far a tile must see beyond what is kept of it: for a shallow network, all that it can see."""
    kind = _kind(net)
    if kind == "compact":
        return min(MARGIN, net.num_conv + 2)
    if kind == "mfeb":
        return min(MARGIN, 15 * len(net.trunk) + _MFEB_REACH + _HEAD_REACH) * net.fold
    return tile_margin(net)


def rewrite(net: Any, kernels: ModuleType) -> None:
    """Replace layers of `net` with `kernels.Trunk` and `kernels.Chain`. It then serves only for inference."""
    kind = _kind(net)
    if kind == "compact":
        layers = [(conv, _slopes(act, conv)) for conv, act in zip(net.body[::2], [*net.body[1::2], None], strict=True)]
        skipped = int(net.body[0].weight.is_cpu)  # three channels are too few to repay Winograd's transforms
        net.body = nn.ModuleList([*net.body[: 2 * skipped], kernels.Chain(layers[skipped:])])
    elif kind == "mfeb" and len(net.trunk):
        net.trunk = kernels.Trunk(_dense_blocks(net.trunk))
    elif kind == "esrgan":
        *blocks, trunk_out = net.model[1].sub
        net.model[1].sub = nn.Sequential(kernels.Trunk(_dense_blocks(blocks)), trunk_out)


def tile_upsampler(net: Any) -> None:
    """Make an ESRGAN's upsampler, whose features are the largest by far, run on small tiles."""
    kind = _kind(net)
    if kind == "mfeb" and isinstance(head := net.head, ESRGANHead):
        net.head = _InTiles(lambda features: head(features, features), 4)
    elif kind == "esrgan":
        stem, shortcut, *layers = net.model
        net.model = nn.Sequential(stem, shortcut, _InTiles(nn.Sequential(*layers), net.scale))


def _slopes(activation: nn.Module | None, conv: nn.Conv2d) -> Tensor | None:
    if activation is None:
        return None
    return -activation(-conv.weight.new_ones(1, conv.out_channels))[0].detach()


def _dense_blocks(rrdbs: Iterable[nn.Module]) -> list[list[nn.Conv2d]]:
    convs = [module for rrdb in rrdbs for module in rrdb.modules() if isinstance(module, nn.Conv2d)]
    return [convs[start : start + 5] for start in range(0, len(convs), 5)]


class _InTiles(nn.Module):
    def __init__(self, head: Callable[[Tensor], Tensor], scale: int) -> None:
        super().__init__()
        self.tiler = Tiler(head, scale, _HEAD_SIDE, _HEAD_REACH)

    def forward(self, features: Tensor, image: Tensor | None = None) -> Tensor:
        return self.tiler.whole(features)
