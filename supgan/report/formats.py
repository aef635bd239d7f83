"""Tables as Markdown, LaTeX and CSV. A name is always escaped for the format that it is written into."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from supgan_model.scoring.records import csv_text

from .tables import TIME, Cell, Table

_ABSENT = "n/a"
_FEW = 20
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
    """A table as it is shown: each row is a set's name, then (number, whether it is bold) for each run."""

    title: str
    runs: list[str]
    rows: list[tuple[str, list[tuple[str, bool]]]]
    notes: list[str]


def grids(tables: Sequence[Table]) -> Iterator[Grid]:
    """Each table, followed by its differences from the baseline."""
    for table in tables:
        cells = [cell for row in table.rows.values() for cell in row.values()]
        largest = max(abs(cell.value) for cell in cells)
        digits = 4 if largest <= 1 else 3 if largest < 20 else 2

        def value(cell: Cell | None, timed: bool = table.metric == TIME, digits: int = digits) -> tuple[str, bool]:
            if cell is None:
                return _ABSENT, False
            return _duration(cell.value) if timed else f"{cell.value:.{digits}f}", cell.best

        rows = [(name, [value(row.get(run)) for run in table.runs]) for name, row in table.rows.items()]
        yield Grid(table.title, table.runs, rows, table.notes)
        compared = {run: cell.baseline for row in table.rows.values() for run, cell in row.items() if cell.baseline}
        if compared:
            runs, bases = [run for run in table.runs if run in compared], set(compared.values())
            rows = [(name, [_difference(row.get(run), digits) for run in runs]) for name, row in table.rows.items()]
            headers = [f"{run} vs {compared[run]}" if len(bases) > 1 else run for run in runs]
            title = f"{table.metric.upper()}, difference from {'each baseline' if len(bases) > 1 else min(bases)}"
            note = "Brackets: the 95% paired bootstrap interval over pictures. Bold: it excludes zero."
            if any(cell.interval and (cell.count or 0) < _FEW for cell in cells):
                note += f" With fewer than {_FEW} pictures it tends to be too narrow."
            yield Grid(title, headers, rows, [note] if any(cell.interval for cell in cells) else [])


def _duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{3 if seconds < 1 else 2 if seconds < 10 else 1}f} s"
    return "{} m {} s".format(*divmod(round(seconds), 60))


def _difference(cell: Cell | None, digits: int) -> tuple[str, bool]:
    if cell is None or cell.difference is None:
        return _ABSENT, False
    if cell.interval is None:
        return f"{cell.difference:+.{digits}f}", False
    low, high = cell.interval
    return f"{cell.difference:+.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]", low > 0 or high < 0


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
        lines = [line(["Set", *map(escape, grid.runs)]), line(["---", *["---:"] * len(grid.runs)])]
        lines += [line([escape(name), *(f"**{x}**" if bold else x for x, bold in row)]) for name, row in grid.rows]
        parts += [f"## {escape(grid.title)}", "\n".join(lines), *map(escape, grid.notes)]
    return "\n\n".join(parts) + "\n"


def latex(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return printable(text).translate(str.maketrans(_LATEX))

    def number(text: str, bold: bool) -> str:
        text = re.sub(r"[-+]", r"$\g<0>$", text)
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
            rf"\begin{{tabular}}{{l{'r' * len(grid.runs)}}}",
            r"\toprule",
        ]
        lines += [" & ".join(["Set", *map(escape, grid.runs)]) + r" \\", r"\midrule"]
        lines += [" & ".join([escape(name), *(number(*cell) for cell in row)]) + r" \\" for name, row in grid.rows]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def spreadsheet(tables: Sequence[Table]) -> str:
    """CSV with a row for each metric, set and run, at full precision."""
    header = ["metric", "set", "run", "value", "pictures", "best", "baseline", "difference", "low_95", "high_95"]
    rows: list[Sequence[object]] = [header]
    for table in tables:
        for name, row in table.rows.items():
            for run, cell in row.items():
                comparison = [cell.baseline, cell.difference, *(cell.interval or (None, None))]
                rows.append([table.metric, name, run, cell.value, cell.count, int(cell.best), *comparison])
    return csv_text(rows)
