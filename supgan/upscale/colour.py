"""What happens to pixels before and after the network."""

import cv2
import numpy as np
from PIL import Image, ImageDraw

from supgan_data.pictures.picture import Picture, as_seen

_COLOUR_BLUR = 3.0  # in input pixels: wide enough to leave the network's detail alone
_STRIP = 64
_COMPARE_SIDE = 1024


def fill_hidden(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Give each fully transparent pixel the nearest visible colour. Left black, it would darken the edges."""
    hidden = alpha[..., 0] == 0
    if hidden.all():
        return np.zeros_like(colour)
    if not hidden.any():
        return colour
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(hidden, return_distances=False, return_indices=True)
    return colour[rows, columns]


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """(H, W, C) at another size, within the range of values that it had."""
    if pixels.shape[:2] == (height, width):
        return pixels
    method = cv2.INTER_AREA if width * height < pixels.shape[0] * pixels.shape[1] else cv2.INTER_CUBIC
    result = np.atleast_3d(cv2.resize(pixels, (width, height), interpolation=method))
    return result.clip(pixels.min(), pixels.max(), out=result)


def store(unit: np.ndarray, target: np.ndarray, black: float, white: float) -> None:
    """Write values in [0, 1], which are used up, into `target` in its own type and range."""
    np.clip(unit, 0, 1, out=unit)
    unit *= white - black
    unit += black
    target[...] = unit if target.dtype.kind == "f" else np.rint(unit, out=unit)


def match_colour(enlarged: np.ndarray, original: np.ndarray, black: float, white: float) -> None:
    """Give `enlarged`, in place, the broad colours and brightness of `original`, which is in [0, 1]."""
    height, width = original.shape[:2]
    scale = len(enlarged) // height

    def unit(top: int) -> np.ndarray:
        return (enlarged[top * scale : (top + _STRIP) * scale].astype(np.float32) - black) / np.float32(white - black)

    reduced = [resize(strip, width, len(strip) // scale) for strip in map(unit, range(0, height, _STRIP))]
    drift = cv2.GaussianBlur(original - np.concatenate(reduced), (0, 0), _COLOUR_BLUR)
    for top in range(0, height, _STRIP):
        above = min(top, 1)  # a row more on each side, so that the strips join smoothly
        shift = np.atleast_3d(cv2.resize(drift[top - above : top + _STRIP + 1], None, fx=scale, fy=scale))
        strip = unit(top)
        strip += shift[above * scale :][: len(strip)]
        store(strip, enlarged[top * scale : (top + _STRIP) * scale], black, white)


def as_rgb(colour: np.ndarray) -> np.ndarray:
    return colour.repeat(3, 2) if colour.shape[2] == 1 else colour


def comparison(before: Picture, after: Picture) -> np.ndarray:
    """The middle of the first frame at the result's full size: bicubic on the left, the result on the right."""
    source, result = before.frames[0], after.frames[0]
    height, width = (min(side, _COMPARE_SIDE) for side in result.shape[:2])
    top, left = (result.shape[0] - height) // 2, (result.shape[1] - width) // 2
    down, across = source.shape[0] / result.shape[0], source.shape[1] / result.shape[1]
    box = (left * across, top * down, (left + width) * across, (top + height) * down)
    box = (*box[:2], min(box[2], source.shape[1]), min(box[3], source.shape[0]))
    panels = {
        "Bicubic": Image.fromarray(as_seen(source, before.icc)).resize((width, height), Image.Resampling.BICUBIC, box),
        "Result": Image.fromarray(as_seen(result[top : top + height, left : left + width], after.icc)),
    }
    label, column = 28, max(width, 64)
    sheet = Image.new("RGB", (2 * column + 8, height + label), "white")
    for index, (title, panel) in enumerate(panels.items()):
        sheet.paste(panel, (index * (column + 8), label))
        ImageDraw.Draw(sheet).text((index * (column + 8) + 4, 4), title, fill="black", font_size=16)
    return np.asarray(sheet)
