"""Tables, figures and a comparison page from the folders that training and testing write."""

from collections.abc import Sequence
from pathlib import Path

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path, check_replaceable, signature

from . import formats
from .crops import comparisons
from .curves import draw_curves
from .page import render_page
from .runs import find_arms, group_arms
from .tables import make_tables
from .trade_off import draw_trade_off

__all__ = ["check_folder", "write_report"]

FILES = ("report.html", "report.md", "report.csv", "report.tex", "trade_off.png", "curves.png")


def check_folder(folder: Path) -> None:
    """Refuse a folder in which a report would replace someone else's file."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file. A report needs a folder.")
    if not folder.exists() and folder.suffix.lower() in {".pdf", *(Path(name).suffix for name in FILES)}:
        raise UserError(f"{folder}: a report is several files, report.html among them. Name a folder for them.")
    for name in FILES:
        if not _is_our_spreadsheet(folder / name):
            check_replaceable(folder / name, "report")


def _is_our_spreadsheet(path: Path) -> bool:
    """CSV has no place for a signature, so its header serves."""
    if path.suffix != ".csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(4096).strip() == ",".join(formats.COLUMNS).encode()


def write_report(
    sources: Sequence[str], folder: Path, *, baselines: Sequence[str] = (), count: int = 3, show: Sequence[str] = ()
) -> tuple[str, list[Path]]:
    """Write the report of some runs into `folder`. Returns the tables as Markdown, and the files."""
    check_folder(folder)
    arms = find_arms(sources)
    tables = make_tables(group_arms(arms, baselines))
    trade_off, curves = draw_trade_off(arms, tables), draw_curves(arms)
    markdown = formats.markdown(tables) if tables else ""
    texts = {"report.html": render_page(arms, tables, trade_off, curves, comparisons(arms, count, show))}
    if tables:
        texts["report.md"] = f"{markdown}\n<!-- {signature('report')} -->\n"
        texts["report.csv"] = formats.spreadsheet(tables)
        texts["report.tex"] = f"{formats.latex(tables)}% {signature('report')}\n"
    contents = {"trade_off.png": trade_off, "curves.png": curves}
    contents |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for name in FILES:
        if content := contents.get(name):
            with atomic_path(folder / name) as partial:
                partial.write_bytes(content)
        else:  # an earlier report's would pass for part of this one
            (folder / name).unlink(missing_ok=True)
    return markdown, [folder / name for name in FILES if contents.get(name)]
