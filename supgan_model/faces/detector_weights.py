"""The face detector's weights: a file that the user names, or facexlib's release, kept in the user's cache."""

import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import torch
from torch import nn

from supgan_arch.retinaface_arch import RetinaFaceDetector
from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path
from supgan_model.networks.weight_files import read_weights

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


def load_detector(path: str | Path | None, device: torch.device | str = "cpu") -> nn.Module:
    """RetinaFace with either of facexlib's backbones, in evaluation mode."""
    path = path or published_detector()
    state = read_weights(path).state
    net = RetinaFaceDetector("resnet50" if "body.conv1.weight" in state else "mobile0.25")
    try:
        net.load_state_dict(state)
    except RuntimeError as error:
        raise UserError(f"{path}: these are not the weights of facexlib's RetinaFace face detector.") from error
    return net.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
