"""The numbers of a report: a row for each test set and a column for each run, as in the SupGAN paper."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from supgan_model.scoring.records import MetricInfo, SetScores

from .runs import Group, Run, set_names

RESAMPLES = 10_000
TIME = "seconds"


@dataclass
class Cell:
    value: float
    count: int | None
    """The pictures behind it, where it comes from per-picture values."""
    best: bool = False
    baseline: str = ""
    difference: float | None = None
    interval: tuple[float, float] | None = None


@dataclass
class Table:
    metric: str
    title: str
    runs: list[str]
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    """By set, then by run."""
    notes: list[str] = field(default_factory=list)


def bootstrap_interval(differences: Sequence[float] | np.ndarray) -> tuple[float, float] | None:
    """The 95% percentile interval of the mean of per-picture differences. Seeded, so a report can be made again."""
    values = np.asarray(differences)
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    rng, batch = np.random.default_rng(0), max(2**20 // len(values), 1)
    sizes = [min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch)]
    means = np.concatenate([rng.choice(values, (size, len(values))).mean(1) for size in sizes])
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def make_tables(groups: Sequence[Group]) -> list[Table]:
    runs = [run for group in groups for run in group.runs]
    metrics = dict.fromkeys(metric for run in runs for scores in run.sets.values() for metric in scores.means)
    tables = [table for metric in metrics for table in _metric_tables(metric, groups, runs)]
    return [table for table in (*tables, _time_table(groups, runs)) if table.rows]


Chosen = dict[str, dict[str, SetScores]]
"""By set, then by run: the scores that go into one table."""


def _choose(runs: Sequence[Run], wanted: Callable[[SetScores], bool]) -> Chosen:
    by_set = {
        name: {run.name: run.sets[name] for run in runs if name in run.sets and wanted(run.sets[name])}
        for name in set_names(runs)
    }
    return {name: row for name, row in by_set.items() if row}


def _new_table(metric: str, title: str, runs: Sequence[Run], chosen: Chosen) -> Table:
    return Table(metric, title, [run.name for run in runs if any(run.name in row for row in chosen.values())])


def _metric_tables(metric: str, groups: Sequence[Group], runs: Sequence[Run]) -> Iterator[Table]:
    """One table, or one for each way in which the runs measured this metric: their values do not compare."""

    def way(scores: SetScores) -> str:
        if metric not in scores.means:
            return ""
        settings = scores.metrics[metric].settings | {"scale": scores.scale}
        return ", ".join(f"{key}: {json.dumps(value)}" for key, value in sorted(settings.items()))

    ways = [one for one in dict.fromkeys(way(scores) for run in runs for scores in run.sets.values()) if one]
    for number, settings in enumerate(ways, 1):
        chosen = _choose(runs, lambda scores: way(scores) == settings)  # noqa: B023
        info = next(scores for row in chosen.values() for scores in row.values()).metrics[metric]
        label = metric if len(ways) == 1 else f"{metric} ({number})"
        table = _new_table(
            label, f"{label.upper()}, {'lower' if info.lower_is_better else 'higher'} is better", runs, chosen
        )
        if len(ways) > 1:
            table.notes.append(f"The runs differ in their settings. This table has {settings}.")
        elif info.note and info.value is None:
            table.notes.append(f"{info.note}.")
        for name, row in chosen.items():
            _add_metric_row(table, name, metric, row, groups, info)
        yield table


def _add_metric_row(
    table: Table, name: str, metric: str, row: dict[str, SetScores], groups: Sequence[Group], info: MetricInfo
) -> None:
    if info.value is None:
        values = _shared(table, name, {run: scores.values(metric) for run, scores in row.items()})
        cells = {run: Cell(fmean(column), len(column)) for run, column in values.items()}
    else:
        values, cells = {}, {run: Cell(scores.means[metric], None) for run, scores in row.items()}
        notes = {run: scores.metrics[metric].note for run, scores in row.items()}
        alike = len(set(notes.values())) == 1
        table.notes += dict.fromkeys(f"{name}{'' if alike else f', {run}'}: {note}." for run, note in notes.items())
    if not cells:
        table.rows[name] = {run: Cell(one.means[metric], len(one.values(metric))) for run, one in row.items()}
        return
    table.rows[name] = cells
    for group in groups:
        _mark_best(cells, group, min if info.lower_is_better else max)
        base = group.baseline.name
        for run in (one.name for one in group.runs if base in cells and one.name in cells and one.name != base):
            if math.isfinite(difference := cells[run].value - cells[base].value):
                cells[run].baseline, cells[run].difference = base, difference
                cells[run].interval = bootstrap_interval(np.subtract(values[run], values[base])) if values else None


def _shared(table: Table, name: str, by_run: dict[str, dict[str, float]]) -> dict[str, list[float]]:
    """Each run's values on the pictures that all have, in one order: means over different pictures do not compare."""
    pictures = [set(values) for values in by_run.values()]
    shared, every = sorted(set.intersection(*pictures)), set.union(*pictures)
    if not shared:
        table.notes.append(f"{name}: the runs share no picture name, so they are not compared.")
        return {}
    if len(shared) < len(every):
        table.notes.append(f"{name}: only the {len(shared)} of {len(every)} pictures that every run scored.")
    return {run: [values[picture] for picture in shared] for run, values in by_run.items()}


def _mark_best(cells: dict[str, Cell], group: Group, best: Callable[..., float]) -> None:
    rivals = [cells[run.name] for run in group.runs if run.name in cells]
    for cell in rivals if len(rivals) > 1 else ():
        cell.best = cell.value == best(rival.value for rival in rivals)


def _seconds(scores: SetScores) -> dict[str, float]:
    return {image.name: image.seconds for image in scores.images if image.seconds is not None}


def _time_table(groups: Sequence[Group], runs: Sequence[Run]) -> Table:
    chosen = _choose(runs, lambda scores: bool(_seconds(scores)))
    table = _new_table(TIME, "Inference time for each set", runs, chosen)
    devices: dict[str, dict[str, None]] = {}
    for name, row in chosen.items():
        values = _shared(table, name, {run: _seconds(scores) for run, scores in row.items()})
        columns = values or {run: list(_seconds(scores).values()) for run, scores in row.items()}
        table.rows[name] = {run: Cell(sum(column), len(column)) for run, column in columns.items()}
        for run, scores in row.items():
            devices.setdefault(scores.device, {})[run] = None
        for group in groups if values and len({scores.device for scores in row.values()}) == 1 else ():
            _mark_best(table.rows[name], group, min)
    where = [f"{device} ({', '.join(names)})" if len(devices) > 1 else device for device, names in devices.items()]
    table.notes.append(f"The network alone, summed over the pictures, on {' and '.join(where)}.")
    return table
