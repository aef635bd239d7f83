"""The numbers of a report: a row for each test set and a column for each arm, as in the SupGAN paper."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from supgan_model.scoring.records import SetScores

from .intervals import interval
from .runs import Arm, Group, Run, set_names

TIME = "seconds"
Row = dict[str, dict[Run, SetScores]]
"""One set's scores, by arm and then by run."""


@dataclass
class Cell:
    runs: list[Run]
    scores: np.ndarray
    """(runs, pictures), or (runs, 1) for a score of the whole set."""
    count: int | None
    """The pictures behind it, where it comes from per-picture values."""
    best: bool = False
    baseline: str = ""
    difference: float | None = None
    interval: tuple[float, float] | None = None
    covers_seeds: bool = False
    """Whether both this arm and its baseline have several seeds."""

    @property
    def value(self) -> float:
        return float(self.scores.mean())

    @property
    def by_run(self) -> np.ndarray:
        return self.scores.mean(1)

    @property
    def spread(self) -> float | None:
        """The standard deviation between seeds."""
        return float(self.by_run.std(ddof=1)) if len(self.runs) > 1 and math.isfinite(self.value) else None

    @property
    def significant(self) -> bool:
        return self.covers_seeds and self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


@dataclass
class Table:
    metric: str
    title: str
    kind: str = ""
    """The metric's `type`, whatever name the runs gave it."""
    arms: list[str] = field(default_factory=list)
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    """By set, then by arm."""
    notes: list[str] = field(default_factory=list)

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows.values() for cell in row.values()]


def make_tables(groups: Sequence[Group]) -> list[Table]:
    arms = [arm for group in groups for arm in group.arms]
    every = [scores for arm in arms for run in arm.runs for scores in run.sets.values()]
    ways: dict[str, dict[str, list[SetScores]]] = defaultdict(lambda: defaultdict(list))
    for scores in every:
        for metric in scores.means:
            ways[metric][_way(scores, metric)].append(scores)
    tables = [table for metric, by_way in ways.items() for table in _metric_tables(metric, by_way, groups, arms)]
    tables.append(_time_table(_rows(arms, [scores for scores in every if _seconds(scores)]), groups))
    for table in tables:
        table.arms = [arm.name for arm in arms if any(arm.name in row for row in table.rows.values())]
        table.notes += _set_notes(table, arms)
    return [table for table in tables if table.rows]


def _way(scores: SetScores, metric: str) -> str:
    settings = scores.metrics[metric].settings | {"scale": scores.scale}
    return ", ".join(f"{key}: {json.dumps(value)}" for key, value in sorted(settings.items()))


def _rows(arms: Sequence[Arm], wanted: Sequence[SetScores]) -> dict[str, Row]:
    chosen = set(map(id, wanted))
    rows: dict[str, Row] = {name: {} for name in set_names(arms)}
    for arm in arms:
        for run in arm.runs:
            for name, scores in run.sets.items():
                if id(scores) in chosen:
                    rows[name].setdefault(arm.name, {})[run] = scores
    return {name: row for name, row in rows.items() if row}


def _by_run(row: Row) -> dict[Run, SetScores]:
    return {run: scores for runs in row.values() for run, scores in runs.items()}


def _metric_tables(
    metric: str, by_way: Mapping[str, list[SetScores]], groups: Sequence[Group], arms: Sequence[Arm]
) -> Iterator[Table]:
    """One table, or one for each way in which the runs measured this metric: their values do not compare."""
    for number, (way, wanted) in enumerate(by_way.items(), 1):
        info = wanted[0].metrics[metric]
        label = metric if len(by_way) == 1 else f"{metric} ({number})"
        title = f"{label.upper()}, {'lower' if info.lower_is_better else 'higher'} is better"
        table = Table(label, title, str(info.settings.get("type", metric)))
        if len(by_way) > 1:
            table.notes.append(f"The runs differ in their settings. This table has {way}.")
        elif info.note and info.value is None:
            table.notes.append(f"{info.note}.")
        for name, row in _rows(arms, wanted).items():
            if info.value is None:
                comparable = _add_row_of_pictures(table, name, row, lambda scores: scores.values(metric))
            else:
                comparable = _add_row_of_wholes(table, name, row, metric)
            if comparable:
                _mark_best(table.rows[name], groups, min if info.lower_is_better else max)
                _add_differences(table.rows[name], groups)
        yield table


def _add_row_of_pictures(table: Table, name: str, row: Row, read: Callable[[SetScores], dict[str, float]]) -> bool:
    """Means over different pictures do not compare, so only those that all runs have count. False if there are none."""
    values = {run: read(scores) for run, scores in _by_run(row).items()}
    pictures = [set(one) for one in values.values()]
    shared, every = sorted(set.intersection(*pictures)), set.union(*pictures)
    if not shared:
        table.notes.append(f"{name}: the runs share no picture name, so they are not compared.")
    elif len(shared) < len(every):
        table.notes.append(f"{name}: only the {len(shared)} of {len(every)} pictures that every run scored.")
    if missing := min(len(scores.missing) for scores in _by_run(row).values()):
        table.notes.append(f"{name}: {missing} or more of the references have no result.")
    table.rows[name] = {}
    for arm, by_run in row.items():
        runs = list(by_run)
        counted = shared or sorted(values[runs[0]])
        runs = [run for run in runs if values[run].keys() >= set(counted)]
        scores = np.array([[values[run][picture] for picture in counted] for run in runs])
        table.rows[name][arm] = Cell(runs, scores, len(counted))
    return bool(shared)


def _add_row_of_wholes(table: Table, name: str, row: Row, metric: str) -> bool:
    """FID depends strongly on the sizes of its samples, which its note gives. False if the runs' notes differ."""
    table.rows[name] = {
        arm: Cell(list(runs), np.array([[scores.means[metric]] for scores in runs.values()]), None)
        for arm, runs in row.items()
    }
    notes = {run.name: scores.metrics[metric].note for run, scores in _by_run(row).items()}
    if len(alike := set(notes.values())) == 1:
        table.notes.append(f"{name}: {alike.pop()}.")
        return True
    table.notes.append(f"{name}: the runs' samples differ, so they are not compared.")
    table.notes += [f"{name}, {run}: {note}." for run, note in notes.items()]
    return False


def _mark_best(cells: dict[str, Cell], groups: Sequence[Group], best: Callable[..., float]) -> None:
    for group in groups:
        rivals = [cells[arm.name] for arm in group.arms if arm.name in cells]
        if len(rivals) > 1:
            top = best(rival.value for rival in rivals)
            for cell in rivals:
                cell.best = cell.value == top


def _add_differences(cells: dict[str, Cell], groups: Sequence[Group]) -> None:
    for group in groups:
        if (base := cells.get(group.baseline.name)) is None:
            continue
        for cell in (cells[arm.name] for arm in group.arms if arm.name in cells and arm is not group.baseline):
            if math.isfinite(difference := cell.value - base.value):
                same_seeds = [run.seed for run in cell.runs] == [run.seed for run in base.runs]
                cell.baseline, cell.difference = group.baseline.name, difference
                cell.interval = interval(cell.scores, base.scores, same_seeds=same_seeds)
                cell.covers_seeds = min(len(cell.runs), len(base.runs)) > 1


def _set_notes(table: Table, arms: Sequence[Arm]) -> list[str]:
    given = {key: scores.name for arm in arms for run in arm.runs for key, scores in run.sets.items()}
    shared = dict.fromkeys(given[key] for key in table.rows if given[key] != key)
    return [f"The runs gave the name {name} to different pictures, so each version has its own row." for name in shared]


def _seconds(scores: SetScores) -> dict[str, float]:
    return {image.name: image.seconds for image in scores.images if image.seconds is not None}


def _time_table(rows: dict[str, Row], groups: Sequence[Group]) -> Table:
    table = Table(TIME, "Inference time for each set")
    devices: dict[str, dict[str, None]] = defaultdict(dict)
    for name, row in rows.items():
        comparable = _add_row_of_pictures(table, name, row, _seconds)
        for arm, cell in table.rows[name].items():
            cell.scores = cell.scores.sum(1, keepdims=True)
            for scores in row[arm].values():
                devices[scores.device][arm] = None
        if comparable and len({scores.device for scores in _by_run(row).values()}) == 1:
            _mark_best(table.rows[name], groups, min)
    where = [f"{device} ({', '.join(names)})" if len(devices) > 1 else device for device, names in devices.items()]
    table.notes.append(f"The network alone, summed over the pictures, on {' and '.join(where)}.")
    return table
