"""Tables as Markdown, LaTeX and CSV. A name is always escaped for the format that it is written into."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from supgan_model.scoring.records import csv_text

from .tables import TIME, Cell, Table

_ABSENT = "n/a"
COLUMNS = (
    *("metric", "set", "run", "value", "pictures", "best", "baseline", "difference", "low_95", "high_95"),
    *("seeds", "spread", "significant"),
)
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "-": "{-}",
}


@dataclass
class Grid:
    """A table as it is shown: each row is a set's name, then (number, whether it is bold) for each arm."""

    title: str
    arms: list[str]
    rows: list[tuple[str, list[tuple[str, bool]]]]
    notes: list[str]


def grids(tables: Sequence[Table]) -> Iterator[Grid]:
    """Each table, followed by its differences from the baseline."""
    for table in tables:
        digits = _digits(table)
        yield _values(table, digits)
        if any(cell.baseline for cell in table.cells):
            yield _differences(table, digits)


def _digits(table: Table) -> int:
    """Enough for the size of the values, and one more where the seeds of an arm would otherwise look equal."""
    largest = max(abs(cell.value) for cell in table.cells)
    digits = next(digits for limit, digits in ((1, 4), (20, 3), (math.inf, 2)) if largest <= limit)
    if any(cell.spread and cell.spread < 10**-digits for cell in table.cells):
        digits += 1
    return digits


def _values(table: Table, digits: int) -> Grid:
    def show(cell: Cell | None) -> tuple[str, bool]:
        if cell is None:
            return _ABSENT, False
        numbers = [number for number in (cell.value, cell.spread) if number is not None]
        texts = [_duration(number) if table.metric == TIME else f"{number:.{digits}f}" for number in numbers]
        return " ± ".join(texts), cell.best

    rows = [(name, [show(row.get(arm)) for arm in table.arms]) for name, row in table.rows.items()]
    return Grid(table.title, table.arms, rows, [*table.notes, *_seed_notes(table)])


def _seed_notes(table: Table) -> list[str]:
    most = max(len(cell.runs) for cell in table.cells)
    if most == 1:
        return []
    fewer = [
        f"{arm} has {len(cell.runs)} on {name}"
        for name, row in table.rows.items()
        for arm, cell in row.items()
        if len(cell.runs) < most and cell.runs[0].seed is not None
    ]
    return ["; ".join([f"Mean ± standard deviation over {most} seeds", *fewer]) + "."]


def _differences(table: Table, digits: int) -> Grid:
    compared = {arm: cell.baseline for row in table.rows.values() for arm, cell in row.items() if cell.baseline}
    arms, bases = [arm for arm in table.arms if arm in compared], set(compared.values())
    rows = [(name, [_difference(row.get(arm), digits) for arm in arms]) for name, row in table.rows.items()]
    headers = [f"{arm} vs {compared[arm]}" if len(bases) > 1 else arm for arm in arms]
    title = f"{table.metric.upper()}, difference from {'each baseline' if len(bases) > 1 else min(bases)}"
    cells = [cell for cell in table.cells if cell.baseline]
    seeded = [cell for cell in cells if cell.covers_seeds]
    notes = []
    if seeded:
        sources = "seeds and pictures" if seeded[0].count else "seeds"
        notes.append(f"Brackets: the 95% interval over {sources}. Bold: it excludes zero.")
    elif any(cell.interval and cell.count for cell in cells):
        notes.append("Brackets: the 95% interval over pictures.")
    if len(seeded) < len(cells):
        which = "Where an arm or its baseline has one seed" if seeded else "With one seed"
        notes.append(f"{which}, a difference may be the seed's and not the recipe's, and is not marked as significant.")
    return Grid(title, headers, rows, notes)


def _duration(seconds: float) -> str:
    if seconds < 59.5:
        digits = next(digits for limit, digits in ((1, 3), (10, 2), (60, 1)) if seconds < limit)
        return f"{seconds:.{digits}f} s"
    return "{} m {} s".format(*divmod(round(seconds), 60))


def _difference(cell: Cell | None, digits: int) -> tuple[str, bool]:
    if cell is None or cell.difference is None:
        return _ABSENT, False
    if cell.interval is None:
        return f"{cell.difference:+.{digits}f}", False
    low, high = cell.interval
    return f"{cell.difference:+.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]", cell.significant


def printable(text: str) -> str:
    """`text` on one line, without the bytes of a file name that are not Unicode."""
    return _CONTROLS.sub(" ", text)


def markdown(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    parts = []
    for grid in grids(tables):
        lines = [line(["Set", *map(escape, grid.arms)]), line(["---", *["---:"] * len(grid.arms)])]
        lines += [line([escape(name), *(f"**{x}**" if bold else x for x, bold in row)]) for name, row in grid.rows]
        parts += [f"## {escape(grid.title)}", "\n".join(lines), *map(escape, grid.notes)]
    return "\n\n".join(parts) + "\n"


def latex(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return printable(text).translate(str.maketrans(_LATEX))

    def number(text: str, bold: bool) -> str:
        text = re.sub(r"[-+]", r"$\g<0>$", text).replace("±", r"$\pm$")
        return rf"\textbf{{{text}}}" if bold else text

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for grid in grids(tables):
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering",
            rf"\caption{{{escape(' '.join([f'{grid.title}.', *grid.notes]))}}}",
        ]
        lines += [
            _SHRINK_TO_FIT,
            rf"\begin{{tabular}}{{l{'r' * len(grid.arms)}}}",
            r"\toprule",
        ]
        lines += [" & ".join(["Set", *map(escape, grid.arms)]) + r" \\", r"\midrule"]
        lines += [" & ".join([escape(name), *(number(*cell) for cell in row)]) + r" \\" for name, row in grid.rows]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def spreadsheet(tables: Sequence[Table]) -> str:
    """CSV with a row for each metric, set and arm, at full precision."""
    rows: list[Sequence[object]] = [COLUMNS]
    for table in tables:
        for name, row in table.rows.items():
            for arm, cell in row.items():
                comparison = [cell.baseline, cell.difference, *(cell.interval or (None, None))]
                seeds = [len(cell.runs), cell.spread, int(cell.significant)]
                rows.append([table.metric, name, arm, cell.value, cell.count, int(cell.best), *comparison, *seeds])
    return csv_text(rows)
