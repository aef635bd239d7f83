"""From the name of published weights to a file on this machine."""

import os
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import torch

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path

from .weight_files import read_weights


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


URL = "https://github.com/xinntao/facexlib/releases/download/v0.1.0/detection_mobilenet0.25_Final.pth"


def published_detector(option: str = "--detector") -> Path:
    """The cached file, downloaded on first use. `option` is how the user could name a copy instead."""
    path = Path(torch.hub.get_dir(), "checkpoints", URL.rpartition("/")[2])
    if not path.is_file():
        print(f"Downloading the face detector from {URL}", file=sys.stderr)
        try:
            with urlopen(URL, timeout=20) as response, atomic_path(path) as partial:
                partial.write_bytes(response.read())
                read_weights(partial)  # a proxy's login page must not stay in the cache
        except (OSError, HTTPException, UserError) as error:
            raise UserError(
                f"cannot download the face detector ({type(error.__cause__ or error).__name__}). "
                f"Fetch {URL} and save it as {path}, or name a copy with {option}."
            ) from error
    return path
