"""Pictures as plain RGB arrays, for training and scoring."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from supgan_data.errors import UserError

from .decoding import read_picture
from .encoding import write_picture
from .formats import FORMATS
from .levels import shown_range, used_range
from .picture import Picture, as_seen, split_alpha, to_depth

MAX_RGB_PIXELS = 16384**2
"""Above any camera's photo, and low enough for several workers to hold one each."""


def read_rgb(source: str | Path | bytes) -> np.ndarray:
    """The first frame as a viewer shows it on a white page: (H, W, 3) uint8 sRGB, upright.

    Raises UserError, naming the cause, for a file that is missing, empty, damaged, too large or no picture.
    """
    return _as_rgb(read_picture(source, first_only=True, check=_check_size))


def read_rgb_pair(path: str | Path, reference: str | Path) -> tuple[Tensor, Tensor]:
    """Both as RGB bytes, (3, H, W). If their type leaves black and white open, the reference's hold for both."""
    own, other = (read_picture(file, first_only=True, check=_check_size) for file in (path, reference))
    alike = own.frames[0].dtype == other.frames[0].dtype
    levels = _levels(other) if alike else None
    return _as_tensor(_as_rgb(own, levels)), _as_tensor(_as_rgb(other, levels))


def _levels(picture: Picture) -> tuple[float, float]:
    """A profile says what the values mean: in linear light, low ones are a dark picture and no smaller depth."""
    colour = split_alpha(picture.frames[0])[0]
    return shown_range(colour) if picture.icc else used_range(colour)


def _as_rgb(picture: Picture, levels: tuple[float, float] | None = None) -> np.ndarray:
    frame = picture.frames[0]
    if FORMATS[picture.format].texture:  # its alpha is gloss or a mask
        frame = split_alpha(frame)[0]
    if frame.dtype != np.uint8:
        frame = to_depth(frame, np.uint16, levels or _levels(picture))
    return np.ascontiguousarray(as_seen(frame, picture.icc))


def _as_tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels).permute(2, 0, 1)


def _check_size(format: str, width: int, height: int, frames: int) -> None:
    if width * height * frames > MAX_RGB_PIXELS:
        raise UserError(f"{width}×{height} is over the limit of {MAX_RGB_PIXELS:,} pixels. Cut it up first.")


def write_rgb(path: str | Path, pixels: np.ndarray) -> None:
    """Write (H, W, 3) uint8 pixels whole or not at all, in the format that the suffix names."""
    write_picture(path, Picture([np.atleast_3d(pixels)]))


def read_rgb_tensor(path: str | Path) -> Tensor:
    """RGB bytes, (3, H, W)."""
    return _as_tensor(read_rgb(path))
