"""MetricInput quality metrics, registered with BasicSR as `supgan_niqe`, `supgan_psnr` and so on.

A block is one entry of an option file's `val:metrics`: a `type`, perhaps `better`, and the metric's options, which
are the keyword-only parameters of its function.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import torch
from basicsr.utils.registry import METRIC_REGISTRY

from supgan_data.errors import UserError

from .common import Unscorable
from .fid import load_inception, supgan_fid
from .lpips import perceptual_distance, supgan_lpips, supgan_ppl
from .niqe import supgan_niqe
from .psnr_ssim import supgan_psnr, supgan_ssim

__all__ = ["METRICS", "Unscorable", "kind", "lookup", "lower_is_better", "needs_reference", "options", "problems"]

METRICS: dict[str, Callable[..., float]] = {
    "niqe": supgan_niqe,
    "psnr": supgan_psnr,
    "ssim": supgan_ssim,
    "lpips": supgan_lpips,
    "fid": supgan_fid,
    "ppl": supgan_ppl,
}
_KINDS = {f"{prefix}_{name}": name for name in METRICS for prefix in ("supgan", "calculate")}
_KINDS |= {"calculate_psnr_pt": "psnr", "calculate_ssim_pt": "ssim"}


def _register(metric: Callable[..., float]) -> None:
    """BasicSR's own models hand a metric its whole block, `better` included."""

    @wraps(metric)
    def for_basicsr(*pictures: Any, better: str | None = None, **arguments: Any) -> float:
        return metric(*pictures, **arguments)

    METRIC_REGISTRY.register(for_basicsr)


for _metric in METRICS.values():
    _register(_metric)


def kind(block: Mapping[str, Any]) -> str | None:
    """The key in `METRICS` that a block asks for, or None for a metric from elsewhere."""
    return _KINDS.get(block["type"])


def lookup(metric_type: str) -> Callable[..., float]:
    """The function that scores a `type`: ours in place of BasicSR's own. Raises KeyError for an unknown one."""
    return METRICS[_KINDS[metric_type]] if metric_type in _KINDS else dict(iter(METRIC_REGISTRY))[metric_type]


def options(block: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key not in ("type", "better")}


def lower_is_better(block: Mapping[str, Any]) -> bool:
    if block.get("better"):
        return bool(block["better"] == "lower")
    return kind(block) in ("niqe", "lpips", "fid", "ppl")


def needs_reference(block: Mapping[str, Any]) -> bool:
    return kind(block) in ("psnr", "ssim", "lpips", "fid")


def problems(block: Mapping[str, Any]) -> list[str]:
    """What would stop this metric at the first validation. Its weights are fetched and checked now."""
    if kind(block) is None and block["type"] not in METRIC_REGISTRY:
        return [f"unknown metric {block['type']}. Ours are {', '.join(f'calculate_{name}' for name in METRICS)}."]
    try:
        if kind(block) in ("lpips", "ppl"):
            perceptual_distance(block.get("weights"), torch.device("cpu"))
        elif kind(block) == "fid":
            load_inception(block.get("weights"), torch.device("cpu"))
    except UserError as error:
        return [str(error)]
    return []
