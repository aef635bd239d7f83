"""Finding what a run has written: scores under `results/`, and statistics under `experiments/`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from supgan_data.errors import UserError
from supgan_data.listing.pairing import pair_names
from supgan_model.scoring.records import FOLDER, SetScores

STATS = "stats.jsonl"
_PARENTS = ("results", "experiments")


@dataclass(eq=False)
class Run:
    name: str
    folders: tuple[Path, ...]
    sets: dict[str, SetScores]
    stats: Path | None


@dataclass
class Group:
    """Runs that are compared with one of them."""

    baseline: Run
    runs: list[Run]


def _folders(source: str) -> tuple[Path, ...]:
    """A run's folder, with its twin of the same name under `results/` or `experiments/`."""
    path = Path(os.path.abspath(source))
    if path.is_dir() and path.parent.name in _PARENTS:
        return tuple(path.parent.with_name(parent) / path.name for parent in _PARENTS)
    if (path / FOLDER).is_dir() or (path / STATS).is_file():
        return (path,)
    return tuple(Path(os.path.abspath(os.path.join(parent, source))) for parent in _PARENTS)


def find_runs(sources: Sequence[str]) -> list[Run]:
    runs = []
    for folders, source in {_folders(source): source for source in sources}.items():
        files = [file for folder in folders for file in sorted(folder.glob(f"{FOLDER}/*.json"))]
        sets = [SetScores.read(file) for file in files if not file.name.startswith(".")]
        stats = next((folder / STATS for folder in folders if (folder / STATS).is_file()), None)
        if not sets and not stats:
            raise UserError(
                f"{source}: no scores and no {STATS} here. "
                "Name a folder that `basicsr test`, `basicsr train` or `supgan score --save` wrote."
            )
        runs.append(Run(folders[0].name, folders, {one.name: one for one in sets}, stats))
    counts = Counter(run.name for run in runs)
    for run in runs:
        if counts[run.name] > 1:
            run.name = Path(os.path.relpath(next(filter(Path.is_dir, run.folders)))).as_posix()
    _align_names(runs)
    return runs


def _align_names(runs: Sequence[Run]) -> None:
    """Name sets and pictures as the first run does: another tool's may be in `urban100`, and end in `_out`."""
    first: dict[str, SetScores] = {}
    for run in runs:
        for name, scores in list(run.sets.items()):
            model = first.setdefault(name.casefold(), scores)
            if model.name not in run.sets:
                run.sets[model.name] = run.sets.pop(name)
            pairs = pair_names((one.name for one in scores.images), (one.name for one in model.images))
            for image in scores.images:
                image.name = pairs.get(image.name, image.name)


def group_runs(runs: Sequence[Run], baselines: Sequence[str]) -> list[Group]:
    """The runs that have scores. Each belongs to the last baseline listed before it, or else to the first."""
    scored = [run for run in runs if run.sets]
    chosen = []
    for baseline in baselines:
        matches = [run for run in scored if baseline == run.name or _folders(baseline) == run.folders]
        if not matches:
            names = ", ".join(run.name for run in scored) or "none"
            raise UserError(f"--baseline {baseline}: not among the listed runs that have scores ({names}).")
        chosen.append(matches[0])
    groups = [Group(run, []) for run in ([run for run in scored if run in chosen] or scored[:1])]
    current = 0
    for run in scored:
        current = next((index for index, group in enumerate(groups) if group.baseline is run), current)
        groups[current].runs.append(run)
    return groups


def set_names(runs: Sequence[Run]) -> list[str]:
    return sorted({name for run in runs for name in run.sets}, key=lambda name: (name.casefold(), name))
