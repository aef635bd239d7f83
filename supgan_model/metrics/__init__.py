"""Picture quality metrics. Ours are registered with BasicSR as `supgan_niqe`, `supgan_psnr` and so on."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import torch
from basicsr.utils.registry import METRIC_REGISTRY

from supgan_data.errors import UserError

from .common import Unscorable
from .dists import structure_and_texture, supgan_dists
from .fid import load_inception, supgan_fid
from .foreign import PYIQA, from_pyiqa, from_registry
from .lpips import perceptual_distance, supgan_lpips, supgan_ppl
from .metric import Metric, MetricBlock, Options, weights_of
from .niqe import supgan_niqe
from .psnr_ssim import supgan_psnr, supgan_ssim

__all__ = ["METRICS", "Metric", "MetricBlock", "Unscorable", "find", "lower_is_better", "read_block"]


def _loading(network: Callable[[str | None, torch.device], object]) -> Callable[[Options], object]:
    return lambda options: network(weights_of(options), torch.device("cpu"))


METRICS = {
    "niqe": Metric(supgan_niqe, lower_is_better=True, needs_reference=False),
    "psnr": Metric(supgan_psnr, lower_is_better=False, needs_reference=True, measures="fidelity"),
    "ssim": Metric(supgan_ssim, lower_is_better=False, needs_reference=True, measures="fidelity"),
    "lpips": Metric(
        supgan_lpips, lower_is_better=True, needs_reference=True, load=_loading(perceptual_distance), network="VGG16"
    ),
    "dists": Metric(
        supgan_dists, lower_is_better=True, needs_reference=True, load=_loading(structure_and_texture), network="VGG16"
    ),
    "fid": Metric(
        supgan_fid,
        lower_is_better=True,
        needs_reference=True,
        load=_loading(load_inception),
        network="Inception",
        takes="set",
    ),
    "ppl": Metric(
        supgan_ppl,
        lower_is_better=True,
        needs_reference=False,
        load=_loading(perceptual_distance),
        network="VGG16",
        takes="generator",
        measures="smoothness",
    ),
}


def _register(function: Callable[..., float]) -> None:
    """BasicSR's own models hand a metric its whole block, `better` included."""

    @wraps(function)
    def for_basicsr(*pictures: Any, better: str | None = None, **arguments: Any) -> float:
        return function(*pictures, **arguments)

    METRIC_REGISTRY.register(for_basicsr)


for _metric in METRICS.values():
    _register(_metric.function)


def find(metric_type: str) -> tuple[str, Metric]:
    """The metric that a `type` names, and its kind: the user's, or else ours, or else pyiqa's."""
    registered = dict(iter(METRIC_REGISTRY)).get(metric_type)
    if registered and not registered.__module__.startswith(("basicsr.", __name__)):
        return metric_type, from_registry(metric_type, registered)
    name = metric_type.lower().removeprefix("calculate_").removeprefix("supgan_")
    if (ours := name.removesuffix("_pt")) in METRICS:  # BasicSR's calculate_psnr_pt is its PSNR for tensors
        return ours, METRICS[ours]
    name = name.removeprefix(PYIQA)
    if metric := from_pyiqa(name):
        return PYIQA + name, metric
    raise UserError(
        f"unknown metric {metric_type}. Ours are {', '.join(METRICS)}. "
        "Where pyiqa is installed, the names of `pyiqa.list_models()` work too."
    )


def read_block(block: Mapping[str, Any]) -> MetricBlock:
    """An entry of `val:metrics` as BasicSR holds it: a `type`, perhaps `better`, and the metric's options."""
    kind, metric = find(block["type"])
    options = {key: value for key, value in block.items() if key not in ("type", "better")}
    lower = block["better"] == "lower" if block.get("better") else metric.lower_is_better
    return MetricBlock(kind, metric, options, lower)


def lower_is_better(block: Mapping[str, Any]) -> bool:
    return read_block(block).lower_is_better
