"""Fidelity against perceptual quality, with a point for each run."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from supgan_model.metrics import METRICS

from .figures import Style, draw_figure
from .formats import printable
from .runs import Arm
from .tables import TIME, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv<>"


def _measures(table: Table) -> str:
    return METRICS[table.kind].measures if table.kind in METRICS else "perception"


def draw_trade_off(arms: Sequence[Arm], tables: Sequence[Table]) -> bytes | None:
    """A PNG with a panel for each set and perceptual metric, against the first measure of fidelity, if there is one."""
    fidelity = next((table for table in tables if _measures(table) == "fidelity"), None)
    if fidelity is None:
        return None
    perceptual = [table for table in tables if table.metric != TIME and _measures(table) == "perception"]
    styles: dict[str, Style] = {
        arm.name: {"color": f"C{index % 10}", "marker": _MARKERS[index % len(_MARKERS)], "linestyle": "none"}
        for index, arm in enumerate(arms)
        if arm.name in fidelity.arms
    }
    panels = [
        partial(_draw_panel, name, fidelity, table, styles)
        for name, table in product(fidelity.rows, perceptual)
        if sum(len(x) for x, _ in _points(name, fidelity, table).values()) > 1
    ]
    if not panels:
        return None
    return draw_figure(panels, styles, columns=min(max(len(perceptual), 2), 3), panel_height=3.2)


def _points(name: str, across: Table, up: Table) -> dict[str, tuple[list[float], list[float]]]:
    """By arm, the two values of each run that has both on this set."""
    points = {}
    for arm, cell in across.rows[name].items():
        if other := up.rows.get(name, {}).get(arm):
            x, y = (dict(zip(one.runs, one.by_run, strict=True)) for one in (cell, other))
            points[arm] = [x[run] for run in x if run in y], [y[run] for run in x if run in y]
    return points


def _draw_panel(name: str, across: Table, up: Table, styles: dict[str, Style], axes: "Axes") -> None:
    axes.set(title=printable(name), xlabel=printable(across.title), ylabel=printable(up.title))
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=5)
    for arm, (x, y) in _points(name, across, up).items():
        axes.plot(x, y, alpha=0.85, **styles[arm])
