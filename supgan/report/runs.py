"""Finding what runs have written, scores under `results/` and statistics under `experiments/`, and grouping seeds."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from supgan_data.errors import UserError
from supgan_model.scoring.records import FOLDER, SetScores

from .sets import align_sets

STATS = "stats.jsonl"
_PARENTS = ("results", "experiments")
_SEEDED = re.compile(r"(.+)[-_]seed[-_]?(\d{1,10})")


def seeded_name(arm: str, seed: int) -> str:
    return f"{arm}_seed{seed}"


@dataclass(eq=False)
class Run:
    name: str
    seed: int | None
    """Where its name ends in one."""
    folders: tuple[Path, ...]
    sets: dict[str, SetScores]
    stats: Path | None


@dataclass(eq=False)
class Arm:
    """A column of the report: the runs of one recipe with different seeds, or a single run."""

    name: str
    runs: list[Run]


@dataclass
class Group:
    """Arms that are compared with one of them."""

    baseline: Arm
    arms: list[Arm]


def _folders(source: str) -> tuple[Path, ...]:
    """A run's folder, with its twin of the same name under `results/` or `experiments/`."""
    path = Path(os.path.abspath(source))
    if path.is_dir() and path.parent.name in _PARENTS:
        return tuple(path.parent.with_name(parent) / path.name for parent in _PARENTS)
    if (path / FOLDER).is_dir() or (path / STATS).is_file():
        return (path,)
    return tuple(Path(os.path.abspath(os.path.join(parent, source))) for parent in _PARENTS)


def _with_seeds(source: str) -> list[str]:
    """A name that no run has stands for the runs that add a seed to it."""
    if any(folder.is_dir() for folder in _folders(source)):
        return [source]
    found = []
    for stem in (Path(os.path.abspath(source)), *_folders(source)):
        for path in sorted(stem.parent.glob(f"{glob.escape(stem.name)}?seed*")):
            if path.is_dir() and (match := _SEEDED.fullmatch(path.name)) and match[1] == stem.name:
                found.append(str(path))
    return found or [source]


def _read_run(source: str, folders: tuple[Path, ...]) -> Run:
    files = [file for folder in folders for file in sorted(folder.glob(f"{FOLDER}/*.json"))]
    sets = [SetScores.read(file) for file in files if not file.name.startswith(".")]
    stats = next((folder / STATS for folder in folders if (folder / STATS).is_file()), None)
    if not sets and not stats:
        raise UserError(
            f"{source}: no scores and no {STATS} here. "
            "Name a folder that `basicsr test`, `basicsr train` or `supgan score --save` wrote. "
            "BasicSR's own models keep no scores: test with BHFTMModel, or score their pictures."
        )
    seeded = _SEEDED.fullmatch(folders[0].name)
    return Run(folders[0].name, int(seeded[2]) if seeded else None, folders, {one.name: one for one in sets}, stats)


def find_arms(sources: Sequence[str]) -> list[Arm]:
    """Runs in one folder whose names differ only in a closing `_seed<N>` are one arm."""
    named = {_folders(one): one for source in sources for one in _with_seeds(source)}
    runs = [_read_run(source, folders) for folders, source in named.items()]
    align_sets([run.sets for run in runs])
    by_arm = defaultdict(list)
    for run in runs:
        seeded = _SEEDED.fullmatch(run.name)
        by_arm[run.folders[0].parent, seeded[1] if seeded else run.name, bool(seeded)].append(run)
    arms = [Arm(name, sorted(members, key=lambda run: run.seed or 0)) for (_, name, _), members in by_arm.items()]
    counts = Counter(arm.name for arm in arms)
    for arm in (arm for arm in arms if counts[arm.name] > 1):
        folder = next(filter(Path.is_dir, arm.runs[0].folders))
        name = arm.name if arm.runs[0].seed is None else f"{arm.name}_seed*"
        arm.name = Path(os.path.relpath(folder.with_name(name))).as_posix()
    return arms


def group_arms(arms: Sequence[Arm], baselines: Sequence[str]) -> list[Group]:
    """The arms that have scores. Each belongs to the last baseline listed before it, or else to the first."""
    scored = [arm for arm in arms if any(run.sets for run in arm.runs)]
    chosen = [_baseline(name, scored) for name in baselines] or scored[:1]
    groups = {arm: Group(arm, []) for arm in scored if arm in chosen}
    current = next(iter(groups.values()), None)
    for arm in scored:
        if current := groups.get(arm, current):
            current.arms.append(arm)
    return list(groups.values())


def _baseline(name: str, arms: Sequence[Arm]) -> Arm:
    folders = {_folders(one) for one in _with_seeds(name)}
    for arm in arms:
        if name == arm.name or any(run.folders in folders for run in arm.runs):
            return arm
    names = ", ".join(arm.name for arm in arms) or "none"
    raise UserError(f"--baseline {name}: not among the listed runs that have scores ({names}).")


def set_names(arms: Sequence[Arm]) -> list[str]:
    names = {name for arm in arms for run in arm.runs for name in run.sets}
    return sorted(names, key=lambda name: (name.casefold(), name))
