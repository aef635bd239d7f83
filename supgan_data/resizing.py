"""The degradations' three ways to resize a float32 batch, (B, C, H, W), and §3.2's mix of them."""

from itertools import product

import cv2
from torch import Tensor
from torch.nn import functional as F

MODES = ("area", "bilinear", "bicubic")
# Every way to give modes to (top left, top right, bottom left, bottom right) with neighbours unlike.
PATCH_LAYOUTS = [(a, b, c, d) for a, b, c, d in product(range(3), repeat=4) if a not in (b, c) and d not in (b, c)]
_OPENCV_MODES = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}  # its area weighs pixels otherwise


def resize(image: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """What `F.interpolate` gives. Its CPU kernels take one value at a time, which costs up to ten times as much."""
    if not image.is_cpu:
        return F.interpolate(image, size, mode=mode)
    if mode == "area":
        return _average_rows(_average_rows(image, size[0]).mT, size[1]).mT.contiguous()
    result = image.new_empty(*image.shape[:2], *size)
    for plane, target in zip(image.flatten(0, 1).numpy(), result.flatten(0, 1).numpy(), strict=True):
        cv2.resize(plane, size[::-1], dst=target, interpolation=_OPENCV_MODES[mode])
    return result


def _average_rows(image: Tensor, count: int) -> Tensor:
    """Columns pose as the channels of a channels-last picture, which PyTorch pools many at a time."""
    columns = image.contiguous().flatten(0, 1)[:, :, None].permute(0, 3, 1, 2)
    return F.adaptive_avg_pool2d(columns, (count, 1)).permute(0, 2, 3, 1).reshape(*image.shape[:2], count, -1)


def quadrants(height: int, width: int) -> list[tuple[slice, slice]]:
    """The rows and columns of the four patches, row by row."""
    rows, columns = ((slice(0, side // 2), slice(side // 2, side)) for side in (height, width))
    return list(product(rows, columns))


def four_patch_resize(image: Tensor, size: tuple[int, int], modes: Tensor) -> Tensor:
    """§3.2: resize with a mode for each quadrant of each sample. `modes`, (B, 4), indexes `MODES` row by row.

    Every quadrant samples the grid of the whole picture, so nothing moves against the ground truth.
    """
    chosen = image.new_empty(len(image), 1, *size)
    for quadrant, (rows, columns) in enumerate(quadrants(*size)):
        chosen[..., rows, columns] = modes[:, quadrant, None, None, None]
    result = resize(image, size, MODES[0])
    for index, mode in enumerate(MODES[1:], 1):
        result.lerp_(resize(image, size, mode), chosen.clone().eq_(index))  # exact, and faster than `where` on a CPU
    return result
