"""Restoring the faces of an enlarged picture with a model of their own."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from supgan_data.errors import UserError
from supgan_model.inference.devices import best_device
from supgan_model.inference.engine import Engine
from supgan_model.networks.generator import load_generator

from .alignment import alignment, scaling, translation, warp, zoom_of
from .detector import FaceDetector, load_detector

# The oval that is blended in, in shares of the aligned crop. It fades out over the outer part of its radius.
_OVAL_CENTRE, _OVAL_RADII, _FADE = (0.5, 0.54), (0.38, 0.44), 0.3
_ALIGNED_SIZE = 512  # of GFPGAN, RestoreFormer and CodeFormer
_CONTEXT = 8  # pixels that an enlarging model sees around the oval


def _bounds(to_disc: np.ndarray, shape: tuple[int, ...], margin: int = 0) -> tuple[slice, slice]:
    """The rows and columns of a picture that hold what `to_disc` maps to the unit disc."""
    back = np.linalg.inv(to_disc)
    centre, reach = back[:2, 2], np.hypot(back[:2, 0], back[:2, 1]) + margin
    left, top = np.clip(np.floor(centre - reach), 0, shape[1::-1]).astype(int)
    right, bottom = np.clip(np.ceil(centre + reach), 0, shape[1::-1]).astype(int)
    return slice(top, bottom), slice(left, right)


def _soft_oval(to_disc: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """(h, w, 1): 1 inside, falling to 0 at the rim with no step in value or slope."""
    y, x = (axis.astype(np.float32) + 0.5 for axis in np.ogrid[rows, columns])
    radius = np.hypot(*(a * x + b * y + c for a, b, c in to_disc[:2].astype(np.float32)))
    inside = np.clip((1 - radius) / _FADE, 0, 1)
    return (inside * inside * (3 - 2 * inside))[..., None]


class FaceRestorer:
    """`model` is a generator of this project or anything that spandrel loads; `strength` is from 0 to 1.

    Models that enlarge get the face's own pixels, never resampled. Those that spandrel calls FaceSR get it aligned.
    """

    def __init__(
        self,
        model: str | Path,
        detector: str | Path | None = None,
        device: torch.device | str | None = None,
        strength: float = 1.0,
    ) -> None:
        if not 0 <= strength <= 1:
            raise UserError(f"the face strength must be from 0 to 1, not {strength}.")
        self.strength = strength
        self.restored = 0
        """Faces so far."""
        self.device = best_device(device)
        self.generator = load_generator(model).to(self.device)
        if (self.generator.channels, self.generator.output_channels) != (3, 3):
            raise UserError(f"{model}: a face model must take and give RGB pictures.")
        self.detector = FaceDetector(load_detector(detector, self.device))

    @cached_property
    def engine(self) -> Engine:
        """For a model that enlarges."""
        return Engine(self.generator, self.device, "float32")

    def restore(self, original: np.ndarray, enlarged: np.ndarray) -> np.ndarray:
        """Blend the faces of `original` into `enlarged`, in place. Both are (H, W, 3) float32 RGB in [0, 1]."""
        if not self.strength:
            return enlarged
        to_original = scaling(original.shape[1] / enlarged.shape[1], original.shape[0] / enlarged.shape[0])
        to_disc = np.linalg.inv(translation(*_OVAL_CENTRE) @ scaling(*_OVAL_RADII))
        for face in self.detector.detect([(original.clip(0, 1) * 255).round().astype(np.uint8)])[0]:
            align = alignment(face.landmarks, 1.0)
            rows, columns = _bounds(to_disc @ align @ to_original, enlarged.shape)
            region = enlarged[rows, columns]
            if not region.size:
                continue
            to_region = translation(-columns.start, -rows.start) @ np.linalg.inv(to_original)
            turns = round(np.arctan2(-align[1, 0], align[0, 0]) / (np.pi / 2))  # that bring the face upright
            if self.generator.purpose == "FaceSR":
                patch = self._from_aligned(original, scaling(_ALIGNED_SIZE, _ALIGNED_SIZE) @ align, region, to_region)
            elif self.generator.scale == 1:
                patch = self._run_upright(region, turns)
            else:
                patch = self._from_own_pixels(original, to_disc @ align, region, to_region, turns)
            weight = self.strength * _soft_oval(to_disc @ align @ to_original, rows, columns)
            region += weight * (patch.clip(0, 1) - region)
            self.restored += 1
        return enlarged

    def _from_own_pixels(
        self, original: np.ndarray, to_disc: np.ndarray, region: np.ndarray, to_region: np.ndarray, turns: int
    ) -> np.ndarray:
        rows, columns = _bounds(to_disc, original.shape, _CONTEXT)
        shrink = 1 / self.generator.scale
        back = to_region @ translation(columns.start, rows.start) @ scaling(shrink, shrink)
        return warp(self._run_upright(original[rows, columns], turns), back, *region.shape[:2])

    def _from_aligned(
        self, original: np.ndarray, align: np.ndarray, region: np.ndarray, to_region: np.ndarray
    ) -> np.ndarray:
        size, back = (_ALIGNED_SIZE, _ALIGNED_SIZE), to_region @ np.linalg.inv(align)
        restored = self._run(warp(original, align, *size).clip(0, 1))
        if zoom_of(align) >= 1:
            return warp(restored, back, *region.shape[:2])
        # The photo has finer detail than the model's crop can hold. Only what the crop does hold is replaced.
        return region + warp(restored - warp(region, np.linalg.inv(back), *size), back, *region.shape[:2])

    def _run_upright(self, pixels: np.ndarray, turns: int) -> np.ndarray:
        return np.ascontiguousarray(np.rot90(self._run(np.ascontiguousarray(np.rot90(pixels, turns))), -turns))

    @torch.no_grad()
    def _run(self, pixels: np.ndarray) -> np.ndarray:
        generator, image = self.generator, torch.tensor(pixels).permute(2, 0, 1)[None]
        if generator.purpose != "FaceSR":
            output = self.engine.enlarge(image)
        elif type(generator.net).__name__ == "GFPGAN":
            # spandrel hands it [0, 1] and random noise, but it was trained on [-1, 1].
            output = (generator.net(2 * image.to(self.device) - 1, return_rgb=False, randomize_noise=False)[0] + 1) / 2
        else:
            output = generator(image.to(self.device))
        if not output.isfinite().all():
            raise UserError("the face model's output is not finite. Its weights are damaged.")
        return output[0].permute(1, 2, 0).contiguous().cpu().numpy()
