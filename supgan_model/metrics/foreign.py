"""Metrics from elsewhere: those that a user has registered with BasicSR, and pyiqa's where it is installed."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from supgan_data.errors import UserError

from .common import Unscorable, as_levels, as_pair
from .metric import Metric, Options

PYIQA = "pyiqa_"
"""The prefix that asks for pyiqa's metric where we have one of the same name."""


@contextmanager
def _contained(name: str) -> Iterator[None]:
    """Whatever their code raises, prints or draws must not end a training run, spoil `--json` or move the seed."""
    try:
        with redirect_stdout(sys.stderr), torch.random.fork_rng(devices=[]):
            yield
    except (UserError, Unscorable):
        raise
    except Exception as error:
        raise Unscorable(f"made {name} fail ({type(error).__name__}: {error})") from error


def from_registry(name: str, function: Callable[..., float]) -> Metric:
    """It is called as BasicSR would: with `img`, and `img2` where there is a reference, as BGR arrays."""

    @wraps(function)
    def call(output: Tensor, reference: Tensor | None, **options: object) -> float:
        pictures = {"img": output} if reference is None else {"img": output, "img2": reference}
        arrays = {key: one.flip(0).permute(1, 2, 0).contiguous().cpu().numpy() for key, one in pictures.items()}
        with _contained(name):
            return float(function(**arrays, **options))

    return Metric(call, lower_is_better=False, needs_reference=False)


def from_pyiqa(name: str) -> Metric | None:
    """None unless pyiqa is installed and has it. Its options are `crop_border` and those of `pyiqa.create_metric`."""
    if find_spec("pyiqa") is None:
        return None
    try:
        facts = import_module("pyiqa.default_model_configs").DEFAULT_CONFIGS.get(name)
    except ImportError as error:
        raise UserError(f"{name} is no metric of ours, and pyiqa cannot be imported: {error}") from error
    if facts is None:
        return None
    if "fid" in name or name == "inception_score":  # the test by which pyiqa tells them
        raise UserError(f"pyiqa's {name} scores folders, and only its metrics of single pictures work here.")
    needs_reference = facts.get("metric_mode") == "FR"

    def model(options: Options, device: torch.device) -> Any:
        arguments = {key: value for key, value in options.items() if key != "crop_border"}
        return _pyiqa_model(name, json.dumps(arguments, sort_keys=True), device)

    def call(output: Tensor, reference: Tensor | None, *, crop_border: int = 0, **options: object) -> float:
        if needs_reference:
            pictures = list(as_pair(output, reference, "CHW", crop_border, least=1))
        else:
            pictures = [as_levels(output, "CHW", crop_border)]
        with _contained(name):
            return float(model(options, pictures[0].device)(*(one[None] / 255 for one in pictures)))

    return Metric(
        call, facts.get("lower_better", False), needs_reference, lambda options: model(options, torch.device("cpu"))
    )


@lru_cache(maxsize=32)
def _pyiqa_model(name: str, arguments: str, device: torch.device) -> Any:
    try:
        with _contained(name):
            return import_module("pyiqa").create_metric(name, device=device, **json.loads(arguments))
    except Unscorable as failure:
        raise UserError(f"pyiqa cannot load {name}: {failure.__cause__}") from failure
