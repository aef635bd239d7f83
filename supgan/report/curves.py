"""Loss and validation curves from each run's `stats.jsonl`."""

import io
import json
import math
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .formats import printable
from .runs import Run

_POINTS = 400
_NOT_DRAWN = frozenset({"iter", "epoch", "dataset", "eta"})
_TITLES = {"lr": "learning rate", "time": "seconds a step", "data_time": "seconds waiting for data"}


def read_curves(path: Path) -> dict[tuple[str, str], dict[int, float]]:
    """By (validation set or "", quantity), the value at each step. After a resume, the later line counts."""
    curves: dict[tuple[str, str], dict[int, float]] = {}
    damaged = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            record = json.loads(line)
            step = int(record["iter"])
        except (ValueError, KeyError, TypeError):
            damaged += [number] if line.strip() else []
            continue
        for key, value in record.items():
            if key not in _NOT_DRAWN and isinstance(value, int | float) and math.isfinite(value):
                curves.setdefault((str(record.get("dataset", "")), key), {})[step] = value
    if damaged:
        print(f"{path}: skipped {len(damaged)} unreadable line(s), from line {damaged[0]}.", file=sys.stderr)
    return curves


def thinned(curve: dict[int, float]) -> np.ndarray:
    """(2, points): steps and values. A long curve becomes the means of equal stretches, which also smooths it."""
    points = np.array(sorted(curve.items()), dtype=float)
    return np.array([part.mean(0) for part in np.array_split(points, min(len(points), _POINTS))]).T


def draw_curves(runs: Sequence[Run]) -> bytes | None:
    """A PNG with a panel for each quantity and a line for each run, or None if no run has statistics."""
    curves = {run.name: read_curves(run.stats) for run in runs if run.stats}
    panels = sorted(
        {key for one in curves.values() for key in one},
        key=lambda key: (not key[0], key[1][:2] != "l_", key[1] in _TITLES, key),
    )
    if not panels:
        return None
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter, MaxNLocator

    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    styles: list[dict] = [
        {"color": f"C{i % 10}", "linestyle": ("-", "--", ":")[i // 10 % 3]} for i in range(len(curves))
    ]
    settings: dict = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        height = 2.5 * rows + 0.2 * math.ceil(len(curves) / columns) + 0.2
        figure = Figure((4 * columns, height), dpi=130, layout="constrained")
        for index, (dataset, key) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.set(title=printable(f"{key} on {dataset}" if dataset else _TITLES.get(key, key)), xlabel="step")
            axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
            axes.grid(alpha=0.25)
            for style, one in zip(styles, curves.values(), strict=True):
                if curve := one.get((dataset, key)):
                    axes.plot(*thinned(curve), linewidth=1.2, marker="." if len(curve) < 30 else None, **style)
        lines = [Line2D([], [], **style) for style in styles]
        legend = figure.legend(lines, ["run"] * len(lines), loc="outside upper center", ncols=columns, frameon=False)
        for label, name in zip(legend.get_texts(), curves, strict=True):
            label.set_text(printable(name))  # set afterwards, since a legend drops labels that start with _
        file = io.BytesIO()
        figure.savefig(file, format="png")
    return file.getvalue()
