"""Reading weight files, from disk or from the Hugging Face hub. Nothing here executes code from a file."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from supgan_arch.layers.vgg import VGGFeatures
from supgan_data.errors import UserError

FORMAT_VERSION = 1
_STATE_KEYS = ("params_ema", "params", "state_dict", "model_state_dict", "model")


@dataclass(frozen=True)
class Weights:
    state: dict[str, Tensor]
    arch: dict[str, Any] | None
    """The `network_g` block that builds the network, if this project wrote the file."""


def read_file(path: str | Path) -> dict[str, Any]:
    """The contents of a `.pth`, `.state` or safetensors file, on the CPU."""
    if not os.path.isfile(path):
        raise UserError(f"{path}: no such file.")
    try:
        if Path(path).suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                content = {key: json.loads(metadata[key]) for key in ("arch", "format_version") if key in metadata}
                content["params"] = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        else:
            content = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{path}: not a readable weights file. Only .pth and safetensors files are read. "
            "If it is one, it is damaged, or holds Python objects, which are never loaded."
        ) from error
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise UserError(f"{path}: has format version {content['format_version']}. Upgrade supgan to read it.")
    return content


def read_weights(path: str | Path, key: str | None = None) -> Weights:
    """A network's weights from under `key` if the file has it, else the EMA weights, else the plain ones."""
    content = read_file(path)
    state = next(
        (content[name] for name in (key, *_STATE_KEYS) if name and isinstance(content.get(name), Mapping)), content
    )
    tensors = {name.removeprefix("module."): value for name, value in state.items() if isinstance(value, Tensor)}
    if not tensors:
        raise UserError(f"{path}: holds no network weights.")
    arch = content.get("arch") if "format_version" in content else None
    return Weights(tensors, arch)


def find_weights(source: str) -> Path:
    """`source` is a file, or the name of a hub model, which is downloaded once and then read from the cache."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix.lower() in (".pth", ".pt", ".bin", ".safetensors") or source.count("/") != 1:
        raise UserError(f"{source}: no such file.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(source, "model.safetensors")
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise UserError(
            f"cannot download {source} ({type(error).__name__}). "
            f"Fetch https://huggingface.co/{source}/resolve/main/model.safetensors and name that file instead."
        ) from error


def vgg_source(vgg_type: str, weights: str | None) -> str:
    """Where a VGG's weights come from: by default torchvision's ImageNet weights, as timm publishes them."""
    return weights or f"timm/{vgg_type}.tv_in1k"


def load_vgg(
    vgg_type: str, layers: Sequence[str], weights: str | None = None, use_input_norm: bool = True
) -> VGGFeatures:
    """A frozen, trained VGG. `weights` is a hub name, or a file with torchvision's keys."""
    path = find_weights(vgg_source(vgg_type, weights))
    network = VGGFeatures(vgg_type, layers, use_input_norm)
    state = read_weights(path).state
    if any(key not in state or state[key].shape != value.shape for key, value in network.state_dict().items()):
        raise UserError(f"{path}: these are not {vgg_type} weights.")
    network.load_state_dict(state, strict=False)
    return network.eval()
