"""One frame's way through the network, the face model and the final resize."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from supgan_data.pictures.levels import find_outliers, is_ordinary, value_range
from supgan_data.pictures.picture import split_alpha, to_float
from supgan_data.pictures.resize import resize
from supgan_model.inference.engine import Engine

from . import colour as pixel_ops
from . import measurements

if TYPE_CHECKING:
    from supgan_model.faces.restorer import FaceRestorer

ProgressCallback = Callable[[float], object]
"""Called with each further share of a picture that is done; the shares add up to 1."""


def _no_progress(share: float) -> None:
    pass


@dataclass(frozen=True)
class FrameEnlarger:
    """Frames are (H, W, C) as in `Picture`, and keep their type. A size is (width, height)."""

    engine: Engine
    strength: float
    match_color: bool
    faces: "FaceRestorer | None"

    def still(
        self,
        frame: np.ndarray,
        size: tuple[int, int],
        progress: ProgressCallback = _no_progress,
        *,
        texture: bool = False,
        measured: bool = False,
        no_data: float | None = None,
    ) -> np.ndarray:
        """A frame that may have outliers, or show by its range that it is `measured`.

        A `texture` keeps the colours that its alpha hides.
        """
        colour, alpha = split_alpha(frame)
        if alpha is not None and not texture:
            colour = pixel_ops.fill_from_nearest(colour, alpha[..., 0] == 0)  # left black, it would darken the edges
        if not measured and no_data is None and is_ordinary(colour):
            return self.plain(colour, alpha, size, progress)
        outliers = find_outliers(colour)
        if no_data is not None:
            outliers |= colour == np.float64(no_data)
        bands = [pixel_ops.fill_from_nearest(colour[..., n], outliers[..., n]) for n in range(colour.shape[2])]
        filled = np.dstack(bands)
        result = self.plain(filled, alpha, size, progress, measured or not is_ordinary(filled))
        measurements.put_back(colour, outliers, split_alpha(result)[0])
        return result

    def plain(
        self,
        colour: np.ndarray,
        alpha: np.ndarray | None,
        size: tuple[int, int],
        progress: ProgressCallback = _no_progress,
        measured: bool = False,
    ) -> np.ndarray:
        """The frame of `colour` and `alpha`, whose values are taken as they stand unless they are `measured`."""
        height, width, channels = colour.shape
        scale = self.engine.tiler.scale
        result = np.zeros((height * scale, width * scale, channels + (alpha is not None)), colour.dtype)
        enlarged = result[..., :channels]
        if measured:
            stretched, span = measurements.stretched(colour)
            unit = np.empty(enlarged.shape, np.float32)
            self._enlarge(stretched, unit, progress)
            measurements.add_detail(colour, unit, span, enlarged)
            del unit
        else:
            self._enlarge(colour, enlarged, progress)
        result = resize(result, height=size[1], width=size[0])
        if alpha is not None:
            # Not through the network, which would put texture into what is wholly opaque or wholly clear.
            result[..., -1:] = resize(np.nan_to_num(alpha), height=size[1], width=size[0])
        return result

    def _enlarge(self, colour: np.ndarray, enlarged: np.ndarray, progress: ProgressCallback) -> None:
        black, white = value_range(colour)
        original = to_float(colour)
        if self.faces is None:
            self._run_network(original, enlarged, black, white, progress)
        else:
            rgb = np.empty((*enlarged.shape[:2], 3), np.float32)
            self._run_network(pixel_ops.as_rgb(original), rgb, 0, 1, progress)
            rgb = self.faces.restore(pixel_ops.as_rgb(original), rgb)
            pixel_ops.store(rgb if colour.shape[2] == 3 else rgb.mean(2, keepdims=True), enlarged, black, white)
            del rgb
        if self.match_color:
            pixel_ops.match_colour(enlarged, original, black, white)
        if pixel_ops.is_grey_in_rgb(original):
            pixel_ops.keep_grey(enlarged, original, black, white)

    @torch.inference_mode()
    def _run_network(
        self, original: np.ndarray, enlarged: np.ndarray, black: float, white: float, progress: ProgressCallback
    ) -> None:
        """Fill `enlarged` tile by tile, so that the whole result never exists as floats."""
        if self.strength == 0:
            pixel_ops.store_bicubic(original, enlarged, black, white)
            progress(1)
            return
        image, target = (torch.from_numpy(array).permute(2, 0, 1)[None] for array in (original, enlarged))
        channels, scale = self.engine.generator.channels, self.engine.tiler.scale
        passes = [(image, target)]
        if channels < image.shape[1]:  # a grey model takes the colours one by one
            passes = list(zip(image.split(1, 1), target.split(1, 1), strict=True))
        left = 1.0

        for source, destination in passes:

            def keep(
                rows: slice, columns: slice, part: Tensor, source: Tensor = source, destination: Tensor = destination
            ) -> None:
                nonlocal left
                part = part.clamp_(0, 1)
                if part.shape[1] > destination.shape[1]:
                    part = part.mean(1, keepdim=True)
                if self.strength < 1:
                    plain = pixel_ops.bicubic_part(source[0].permute(1, 2, 0).numpy(), rows, columns, scale)
                    part = part.lerp_(torch.from_numpy(plain).permute(2, 0, 1).to(part.device), 1 - self.strength)
                part = part.mul_(white - black)
                part = part.add_(black) if destination.is_floating_point() else part.round_()
                if destination.dtype == torch.uint8 and not part.is_cpu:
                    part = part.to(torch.uint8, memory_format=torch.channels_last)  # a quarter of the bytes to fetch
                destination[..., rows, columns] = part
                share = min(left, part.numel() / target.numel())
                left -= share
                progress(share)

            self.engine.tiler.run(source.expand(-1, channels, -1, -1), keep)
