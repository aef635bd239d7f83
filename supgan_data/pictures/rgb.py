"""Pictures as plain RGB arrays, for training and scoring."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from supgan_data.errors import UserError

from .decoding import read_picture
from .encoding import write_picture
from .formats import FORMATS
from .levels import sample, shown_range, used_range, value_range
from .picture import Picture, as_seen, split_alpha, to_depth

MAX_RGB_PIXELS = 16384**2
"""Above any camera's photo, and low enough for several workers to hold one each."""
Levels = tuple[float, float]
"""The values of black and white."""


class SampleReader:
    """Reads pictures that belong together, the reference first, as a viewer shows them on a white page.

    Where floats or few bits in 16 leave black and white open, the reference's hold for the others.
    """

    def __init__(self) -> None:
        self.skipped: list[str] = []
        """What was left unread, to follow the word "Skipped"."""
        self._reference: tuple[np.ndarray, Levels] | None = None

    def read(self, source: str | Path | bytes, name: str = "") -> np.ndarray:
        """The first frame: (H, W, 3) uint8 sRGB, upright. `name` is for the messages about bytes.

        Raises UserError, naming the cause, for a file that is missing, empty, damaged, too large or no picture.
        """
        picture = read_picture(source, name=name, first_only=True, check=_check_size)
        if picture.has_more or len(picture.frames) > 1:
            self.skipped.append(f"all frames of {name or source!s} but the first.")
        frame = picture.frames[0]
        colour = split_alpha(frame)[0]
        levels = self._levels(colour, bool(picture.icc))
        if FORMATS[picture.format].texture:  # its alpha is gloss or a mask
            frame = colour
        if frame.dtype != np.uint8:
            frame = to_depth(frame, np.uint16, levels)
        return np.ascontiguousarray(as_seen(frame, picture.icc))

    def _levels(self, colour: np.ndarray, has_profile: bool) -> Levels:
        if self._reference and self._reference[0].dtype == colour.dtype:
            return self._reference[1]
        # A profile says what the values mean: in linear light, low ones are a dark picture and no smaller depth.
        own = shown_range(colour) if has_profile else used_range(colour)
        if self._reference is None:
            self._reference = sample(colour), own
            return own
        if colour.dtype == np.uint8:
            return own
        # Another type may hold the reference's numbers, or use a range of its own. Its brightness tells which.
        choices = [self._reference[1], own, value_range(colour) if colour.dtype.kind == "u" else own]
        wanted = _brightness(*self._reference)
        return min(choices, key=lambda levels: abs(_brightness(sample(colour), levels) - wanted))


def _brightness(colour: np.ndarray, levels: Levels) -> float:
    return float(to_depth(colour, np.uint16, levels).mean())


def read_rgb(source: str | Path | bytes) -> np.ndarray:
    """One picture by itself, as `SampleReader` gives it."""
    return SampleReader().read(source)


def as_tensor(pixels: np.ndarray) -> Tensor:
    """(H, W, 3) as (3, H, W)."""
    return torch.from_numpy(pixels).permute(2, 0, 1)


def _check_size(format: str, width: int, height: int, frames: int) -> None:
    if width * height * frames > MAX_RGB_PIXELS:
        raise UserError(f"{width}×{height} is over the limit of {MAX_RGB_PIXELS:,} pixels. Cut it up first.")


def write_rgb(path: str | Path, pixels: np.ndarray) -> None:
    """Write (H, W, 3) uint8 pixels whole or not at all, in the format that the suffix names."""
    write_picture(path, Picture([np.atleast_3d(pixels)]))


def read_rgb_tensor(path: str | Path) -> Tensor:
    """RGB bytes, (3, H, W)."""
    return as_tensor(read_rgb(path))
