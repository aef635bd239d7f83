"""Tables, curves and a comparison page from the folders that training and testing write."""

from collections.abc import Sequence
from pathlib import Path

from supgan_data.storage.files import atomic_path, write_text

from . import formats
from .crops import comparisons
from .curves import draw_curves
from .page import render_page
from .runs import find_runs, group_runs
from .tables import make_tables

__all__ = ["write_report"]


def write_report(
    sources: Sequence[str], folder: Path, *, baselines: Sequence[str] = (), count: int = 3, show: Sequence[str] = ()
) -> tuple[str, list[Path]]:
    """Write the report of some runs into `folder`. Returns the tables as Markdown, and the files."""
    runs = find_runs(sources)
    tables, curves = make_tables(group_runs(runs, baselines)), draw_curves(runs)
    texts = {"report.html": render_page(runs, tables, curves, comparisons(runs, count, show))}
    if tables:
        texts |= {
            "report.md": formats.markdown(tables),
            "report.csv": formats.spreadsheet(tables),
            "report.tex": formats.latex(tables),
        }
    files = [folder / name for name in texts]
    for file, text in zip(files, texts.values(), strict=True):
        write_text(file, text)
    if curves:
        files.append(folder / "curves.png")
        with atomic_path(files[-1]) as partial:
            partial.write_bytes(curves)
    return texts.get("report.md", ""), files
