"""Reading weight files, from disk or from the Hugging Face hub. Nothing here executes code from a file."""

import json
import os
import zipfile
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from spandrel import canonicalize_state_dict
from torch import Tensor

from supgan_data.errors import UserError

from .early_pth import read_early_pth

FORMAT_VERSION = 1
_STATE_KEYS = ("params_ema", "params-ema", "params", "state_dict", "model_state_dict", "model", "net")


def _check_sums(path: str | Path) -> None:
    """PyTorch writes a CRC for each tensor, unless told not to, but never reads it."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.CRC:
                archive.read(member)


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
        elif zipfile.is_zipfile(path):
            _check_sums(path)
            content = dict(torch.load(path, map_location="cpu", weights_only=True))
        else:
            content = dict(read_early_pth(path))
    except zipfile.BadZipFile as error:
        raise UserError(f"{path}: is damaged: its contents do not match their checksums.") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{path}: not a readable weights file. Only .pth and safetensors files are read. "
            "If it is one, it is damaged, or holds Python objects, which are never loaded."
        ) from error
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise UserError(f"{path}: has format version {content['format_version']}. Upgrade supgan to read it.")
    return content


def weights_in(content: Mapping[str, Any], key: str | None = None) -> dict[str, Tensor]:
    """A network's weights from under `key` if the file has it, else the EMA weights, else the plain ones."""
    keys = [name for name, value in content.items() if isinstance(value, Mapping) and name not in ("arch", "best")]
    if key not in (None, "params", "params_ema", *keys):  # BasicSR's files name those two whatever the file has
        raise UserError(f"has no weights under {key}. Its keys are: {', '.join(map(str, keys)) or 'none'}.")
    state = next(
        (content[name] for name in (key, *_STATE_KEYS) if name and isinstance(content.get(name), Mapping)), content
    )
    return {name: value for name, value in canonicalize_state_dict(dict(state)).items() if isinstance(value, Tensor)}


def read_weights(path: str | Path, key: str | None = None) -> dict[str, Tensor]:
    content = read_file(path)
    try:
        state = weights_in(content, key)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    if not state:
        raise UserError(f"{path}: holds no network weights.")
    return state


def first_not_finite(state: Mapping[str, Tensor]) -> str | None:
    return next((name for name, value in state.items() if not value.isfinite().all()), None)


def refuse_not_finite(state: Mapping[str, Tensor], source: str | Path) -> None:
    if name := first_not_finite(state):
        raise UserError(f"{source}: {name} holds NaN or infinite values. The file is damaged, or training diverged.")


def package_file(package: str, name: str) -> Path:
    """A file that an installed package carries, without the seconds that importing it takes."""
    return Path(str(distribution(package).locate_file(f"{package}/{name}")))
