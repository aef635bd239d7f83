"""Loss and validation curves from each run's `stats.jsonl`."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .figures import Style, draw_figure
from .formats import printable
from .runs import Arm

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curve = dict[int, float]
"""The value at each step."""
_POINTS = 400
_NOT_DRAWN = frozenset({"iter", "epoch", "dataset", "eta"})
_TITLES = {"lr": "learning rate", "time": "seconds a step", "data_time": "seconds waiting for data"}


def read_curves(path: Path) -> dict[tuple[str, str], Curve]:
    """By (validation set or "", quantity), the value at each step. After a resume, the later line counts."""
    curves: dict[tuple[str, str], Curve] = {}
    damaged = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            record = json.loads(line)
            step = int(record["iter"])
        except (ValueError, KeyError, TypeError):
            if line.strip():
                damaged.append(number)
            continue
        for key, value in record.items():
            if key not in _NOT_DRAWN and isinstance(value, int | float) and math.isfinite(value):
                curves.setdefault((str(record.get("dataset", "")), key), {})[step] = value
    if damaged:
        print(f"{path}: skipped {len(damaged)} unreadable line(s), from line {damaged[0]}.", file=sys.stderr)
    return curves


def thinned(curve: Curve) -> np.ndarray:
    """(2, points): steps and values. A long curve becomes the means of equal stretches, which also smooths it."""
    points = np.array(sorted(curve.items()), dtype=float)
    return np.array([part.mean(0) for part in np.array_split(points, min(len(points), _POINTS))]).T


def draw_curves(arms: Sequence[Arm]) -> bytes | None:
    """A PNG with a panel for each quantity and a line for each run, or None if no run has statistics."""
    panels: dict[tuple[str, str], list[tuple[Curve, Style]]] = defaultdict(list)
    styles: dict[str, Style] = {}
    for index, arm in enumerate(arms):
        for curves in (read_curves(run.stats) for run in arm.runs if run.stats):
            styles[arm.name] = {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10 % 3]}
            for key, curve in curves.items():
                panels[key].append((curve, styles[arm.name]))
    if not panels:
        return None
    drawings = [partial(_draw_panel, *key, panels[key]) for key in sorted(panels, key=_order)]
    return draw_figure(drawings, styles, columns=3, panel_height=2.5)


def _order(panel: tuple[str, str]) -> tuple[int, str, str]:
    """Validation scores, then losses, then the rest, with the learning rate and times last."""
    dataset, quantity = panel
    if dataset:
        return 0, *panel
    if quantity.startswith("l_"):
        return 1, *panel
    return 3 if quantity in _TITLES else 2, *panel


def _draw_panel(dataset: str, quantity: str, lines: list[tuple[Curve, Style]], axes: "Axes") -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    title = f"{quantity} on {dataset}" if dataset else _TITLES.get(quantity, quantity)
    axes.set(title=printable(title), xlabel="step")
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
    for curve, style in lines:
        axes.plot(*thinned(curve), linewidth=1.2, marker="." if len(curve) < 30 else None, **style)
