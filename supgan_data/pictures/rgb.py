"""Pictures as plain RGB arrays, for training and scoring."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .decoding import read_picture
from .encoding import write_picture
from .picture import Picture, as_seen


def read_rgb(source: str | Path | bytes) -> np.ndarray:
    """The first frame as a viewer shows it on a white page: (H, W, 3) uint8 sRGB, upright.

    Raises UserError, naming the cause, for a file that is missing, empty, damaged or no picture.
    """
    picture = read_picture(source, first_only=True)
    return as_seen(picture.frames[0], picture.icc)


def write_rgb(path: str | Path, pixels: np.ndarray) -> None:
    """Write (H, W, 3) uint8 pixels whole or not at all, in the format that the suffix names."""
    write_picture(path, Picture([np.atleast_3d(pixels)]))


def read_rgb_tensor(path: str | Path) -> Tensor:
    """RGB bytes, (3, H, W)."""
    return torch.from_numpy(read_rgb(path)).permute(2, 0, 1)
