"""CelebA's lists of partitions and boxes, as its authors' text files or as Kaggle's CSV files."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path

from supgan_data.errors import UserError

PARTITIONS = ("train", "val", "test")
BOX_COLUMNS = ("x_1", "y_1", "width", "height")
Box = tuple[float, ...]


def _fields(line: str, count: int) -> list[str]:
    """A line's cells. Between plain spaces, all but the last `count` cells are the file name."""
    spaced = line.rsplit(None, count)
    if len(spaced) > count and not re.search(r"[,;]", spaced[0][-1] + "".join(spaced[1:])) and "\t" not in line:
        return [spaced[0].strip('"'), *spaced[1:]]
    cells = next(csv.reader([line], delimiter=max("\t;,", key=line.count), skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _number(cell: str) -> float:
    if not math.isfinite(number := float(cell.replace(",", "."))):
        raise ValueError(cell)
    return number


def _check_unambiguous(path: str | Path, cells: Sequence[tuple[int, str]]) -> None:
    """A spreadsheet may write 1622 as 1.622 or 1,622. Any other number with that mark makes it a decimal point."""
    for mark in ".,":
        marked = [(number, cell) for number, cell in cells if mark in cell]
        if marked and all(re.fullmatch(r"[1-9][.,]\d{3}", cell) for _, cell in marked):
            number, cell = marked[0]
            raise UserError(
                f"{path}, line {number}: {cell} could be {cell.replace(mark, '')} or a fraction. "
                f"Write {cell.replace(mark, '')} or {cell}0."
            )


def _rows(path: str | Path, columns: Sequence[str]) -> list[tuple[int, str, list[float]]]:
    """(line number, picture, its numbers) for each row. A header, if there is one, locates the columns."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror}.") from error
    except UnicodeError as error:
        raise UserError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error
    names = ["image_id", *columns]
    lines = [line.strip(" ") for line in text.splitlines()]
    headers = [[cell.strip('" ') for cell in re.split(r" *[,;\t] *| +", line.lower())] for line in lines[:10]]
    start = next((index + 1 for index, cells in enumerate(headers) if set(names) <= set(cells)), 0)
    header, started = headers[start - 1] if start else names, False
    order = [header.index(name) for name in names]
    rows, spellings = [], []
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip(",;\t") or line.startswith("#") or (not started and line.isdigit()):  # CelebA's row count
            continue
        started = True
        try:
            cells = _fields(line, len(header) - 1)
            name, *numbers = (cells[index] for index in order)
            values = [_number(value) for value in numbers]
            if any(cells[len(header) :]) or not name:
                raise ValueError
        except (ValueError, IndexError, csv.Error):
            expected = f"a picture's name and numbers ({' '.join(names)})"
            raise UserError(f"{path}, line {number}: expected {expected}, but found {line[:80]!r}.") from None
        rows.append((number, name.replace("\\", "/"), values))
        spellings += [(number, cell) for cell in numbers]
    _check_unambiguous(path, spellings)
    bare = [(number, name) for number, name, _ in rows if "." not in name]
    if bare and 2 * len(bare) <= len(rows):  # such as a spreadsheet's row of totals
        raise UserError(f"{path}, line {bare[0][0]}: {bare[0][1]} is no file name, as the others are. Remove that row.")
    return rows


def read_partition(path: str | Path, partition: str) -> list[str]:
    """The sorted pictures that list_eval_partition gives to "train", "val" or "test"."""
    parts: dict[str, float] = {}
    for number, name, (part,) in _rows(path, ["partition"]):
        if part not in (0, 1, 2):
            raise UserError(f"{path}, line {number}: the partition is {part:g}, not 0 (train), 1 (val) or 2 (test).")
        if parts.setdefault(name, part) != part:
            raise UserError(f"{path}, line {number}: {name} is in two partitions.")
    return sorted(name for name, part in parts.items() if part == PARTITIONS.index(partition))


def read_boxes(path: str | Path) -> dict[str, list[Box]]:
    """Each picture's (left, top, width, height) from list_bbox_celeba. A picture with several faces has several rows.

    CelebA has a box of no area; such a box gives a picture an empty list.
    """
    boxes: dict[str, list[Box]] = {}
    for number, name, box in _rows(path, BOX_COLUMNS):
        if min(box[2:]) < 0:
            raise UserError(f"{path}, line {number}: the box of {name} has a negative size.")
        boxes.setdefault(name, []).extend([tuple(box)] if min(box[2:]) > 0 else [])
    if 0 < max((side for rows in boxes.values() for box in rows for side in box[2:]), default=0) <= 1:
        raise UserError(f"{path}: its boxes are shares of a picture's size, as in YOLO's files. Give them in pixels.")
    return boxes
