"""From the name of published weights to a file on this machine."""

import os
import sys
from pathlib import Path

import torch

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path
from supgan_model.options.problems import suggestion

from .catalogue import HUB_ADDRESS, MODELS


def cached_path(name: str) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", MODELS[name].address.rpartition("/")[2])


def find_weights(source: str | Path) -> Path:
    """`source` is a file, or a name in the catalogue, which is downloaded once and then read from the cache."""
    path, name = Path(source).expanduser(), str(source).lower()
    if path.is_file():
        return path
    if name in MODELS:
        if not cached_path(name).is_file():
            _download(name)
        return cached_path(name)
    if path.suffix or len(path.parts) > 1:
        raise UserError(f"{source}: no such file.")
    raise UserError(f"{source}: no such file or model{suggestion(name, MODELS) or '. `supgan models` lists them.'}")


def _download(name: str) -> None:
    import pooch

    model, path = MODELS[name], cached_path(name)
    print(f"Downloading {name} ({model.megabytes:g} MB, {model.licence}) from {model.address}", file=sys.stderr)
    with atomic_path(path) as partial:
        try:
            pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16)(model.address, str(partial), None)
        except OSError as error:  # the errors of `requests` too
            cause = type(error).__name__
        else:
            if pooch.file_hash(partial) == model.sha256:
                return
            cause = "what came is not the published file"
        raise UserError(f"cannot download {name} ({cause}). Fetch {model.address} and save it as {path}.")


def find_hub_weights(source: str) -> Path:
    """`source` is a file, or the name of a model on the Hugging Face hub."""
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
            f"Fetch {HUB_ADDRESS.format(source)} and name that file instead."
        ) from error
