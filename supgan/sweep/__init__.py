"""Training and testing several recipes with several seeds, to one report."""

import sys
from collections.abc import Sequence
from pathlib import Path

from supgan.report import check_folder, write_report

from .plan import Plan
from .processes import Interrupted, run_all

__all__ = ["sweep"]


def sweep(plan: Plan, folder: Path, plugins: Sequence[str]) -> int:
    """Do what is left of `plan`, and report the runs that succeeded. Returns the exit status."""
    check_folder(folder)
    for line in plan.notes:
        print(line, file=sys.stderr)
    waiting = [trial for trial in plan.trials if not trial.is_tested()]
    print(f"{len(plan.trials) - len(waiting)} of {len(plan.trials)} runs are done already.", file=sys.stderr)
    try:
        failed = run_all(waiting, plugins)
    except Interrupted as stop:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 128 + stop.signal
    if done := [trial for trial in plan.trials if trial not in failed]:
        done.sort(key=lambda trial: plan.arms.index(trial.arm))
        baselines = [trial.name for trial in done if trial.arm in plan.baselines]
        markdown, files = write_report([str(trial.results) for trial in done], folder, baselines=baselines)
        print(markdown, end="")
        print(f"Wrote {', '.join(map(str, files))}", file=sys.stderr)
    if failed:
        print(f"Failed, and left out: {', '.join(trial.name for trial in failed)}.", file=sys.stderr)
    return 1 if failed else 0
