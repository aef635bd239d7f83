"""What the report's two figures share: a grid of panels, and a legend of arms."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from supgan_data.storage.files import signature

from .formats import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Style = dict[str, Any]
"""Matplotlib's keywords for a line."""


def draw_figure(
    panels: Sequence[Callable[["Axes"], None]], styles: dict[str, Style], *, columns: int, panel_height: float
) -> bytes:
    """A PNG. Each of `panels` draws into the axes that it is given, and `styles` is by arm."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    columns = min(len(panels), columns)
    rows = math.ceil(len(panels) / columns)
    settings: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        legend_columns = min(columns + 1, 3)
        height = panel_height * rows + 0.2 * math.ceil(len(styles) / legend_columns) + 0.2
        figure = Figure((max(4 * columns, 5), height), dpi=130, layout="constrained")
        for index, draw in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.grid(alpha=0.25)
            draw(axes)
        lines = [Line2D([], [], **style) for style in styles.values()]
        legend = figure.legend(
            lines, ["arm"] * len(lines), loc="outside upper center", ncols=legend_columns, frameon=False
        )
        for label, name in zip(legend.get_texts(), styles, strict=True):
            label.set_text(printable(name))  # set afterwards, since a legend drops labels that start with _
        file = io.BytesIO()
        figure.savefig(file, format="png", metadata={"Software": signature("report")})
    return file.getvalue()
