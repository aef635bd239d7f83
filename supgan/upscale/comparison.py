"""The before/after picture of `--compare`."""

import numpy as np
from PIL import Image, ImageDraw

from supgan_data.pictures.picture import Picture, as_seen, float_levels, without_floats

_COMPARE_SIDE = 1024


def comparison(before: Picture, after: Picture) -> np.ndarray:
    """The middle of the first frame at the result's full size: bicubic on the left, the result on the right."""
    levels, result = float_levels(before), after.frames[0]
    source = without_floats(before.frames[0], levels)
    height, width = (min(side, _COMPARE_SIDE) for side in result.shape[:2])
    top, left = (result.shape[0] - height) // 2, (result.shape[1] - width) // 2
    down, across = source.shape[0] / result.shape[0], source.shape[1] / result.shape[1]
    box = (left * across, top * down, (left + width) * across, (top + height) * down)
    box = (*box[:2], min(box[2], source.shape[1]), min(box[3], source.shape[0]))
    middle = without_floats(result[top : top + height, left : left + width], levels)
    panels = {
        "Bicubic": Image.fromarray(as_seen(source, before.icc)).resize((width, height), Image.Resampling.BICUBIC, box),
        "Result": Image.fromarray(as_seen(middle, after.icc)),
    }
    label, column = 28, max(width, 64)
    sheet = Image.new("RGB", (2 * column + 8, height + label), "white")
    for index, (title, panel) in enumerate(panels.items()):
        sheet.paste(panel, (index * (column + 8), label))
        ImageDraw.Draw(sheet).text((index * (column + 8) + 4, 4), title, fill="black", font_size=16)
    return np.asarray(sheet)
