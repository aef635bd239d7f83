"""The count and the sheet of the tiles that `supgan prepare` left out."""

import random
from collections import Counter, defaultdict

import numpy as np
from PIL import Image, ImageDraw

from supgan_data.pictures.resize import resize

from .screening import FAULTS

_COLUMNS, _SHOWN = 6, 18
_SIDE, _GAP, _CAPTION, _TITLE = 128, 8, 18, 32


class LeftOut:
    """Keeps a fair sample of each kind."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._shown: dict[str, dict[int, tuple[str, np.ndarray]]] = defaultdict(dict)
        self._random = random.Random(0)

    def add(self, fault: str, name: str, tile: np.ndarray) -> None:
        seen = self.counts[fault]
        self.counts[fault] += 1
        place = seen if seen < _SHOWN else self._random.randrange(seen + 1)
        if place < _SHOWN:
            self._shown[fault][place] = name, _views(tile)

    def __str__(self) -> str:
        return ", ".join(f"{self.counts[fault]:,} {fault}" for fault in FAULTS)

    def sheet(self) -> np.ndarray:
        return np.vstack([self._section(fault) for fault in FAULTS if self.counts[fault]])

    def _section(self, fault: str) -> np.ndarray:
        shown, width, height = self._shown[fault], 2 * _SIDE + _GAP, _SIDE + _CAPTION
        rows = -(-len(shown) // _COLUMNS)
        section = Image.new("RGB", (_GAP + _COLUMNS * width, _TITLE + rows * height), "white")
        draw = ImageDraw.Draw(section)
        title = f"{fault.capitalize()}: {len(shown)} of {self.counts[fault]:,}, each whole and in part at full size"
        draw.text((_GAP, _GAP), title, fill="black", font_size=16)
        for place, (name, views) in shown.items():
            left, top = _GAP + place % _COLUMNS * width, _TITLE + place // _COLUMNS * height
            section.paste(Image.fromarray(views), (left, top))
            draw.text((left, top + _SIDE + 1), name[:40], fill="black", font_size=11)
        return np.asarray(section)


def _views(tile: np.ndarray) -> np.ndarray:
    """The tile reduced, beside its most varied part. Blur and blocks only show at full size."""
    starts = range(0, max(1, len(tile) - _SIDE + 1), _SIDE // 2)
    parts = (tile[top : top + _SIDE, left : left + _SIDE] for top in starts for left in starts)
    views = tile, max(parts, key=lambda part: part[::4, ::4, 1].std())
    return np.hstack([resize(view, height=_SIDE, width=_SIDE) for view in views])
