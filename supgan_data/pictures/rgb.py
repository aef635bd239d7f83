"""Pictures as plain RGB arrays, for training and scoring."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from supgan_data.errors import UserError

from .decoding import read_picture
from .encoding import write_picture
from .picture import Picture, as_seen

MAX_RGB_PIXELS = 16384**2
"""Above any camera's photo, and low enough for several workers to hold one each."""


def read_rgb(source: str | Path | bytes) -> np.ndarray:
    """The first frame as a viewer shows it on a white page: (H, W, 3) uint8 sRGB, upright.

    Raises UserError, naming the cause, for a file that is missing, empty, damaged, too large or no picture.
    """
    picture = read_picture(source, first_only=True, check=_check_size)
    return np.ascontiguousarray(as_seen(picture.frames[0], picture.icc))


def _check_size(format: str, width: int, height: int, frames: int) -> None:
    if width * height * frames > MAX_RGB_PIXELS:
        raise UserError(f"{width}×{height} is over the limit of {MAX_RGB_PIXELS:,} pixels. Cut it up first.")


def write_rgb(path: str | Path, pixels: np.ndarray) -> None:
    """Write (H, W, 3) uint8 pixels whole or not at all, in the format that the suffix names."""
    write_picture(path, Picture([np.atleast_3d(pixels)]))


def read_rgb_tensor(path: str | Path) -> Tensor:
    """RGB bytes, (3, H, W)."""
    return torch.from_numpy(read_rgb(path)).permute(2, 0, 1)
