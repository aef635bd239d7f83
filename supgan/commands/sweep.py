"""`supgan sweep`: train and test several option files with several seeds, and report."""

import argparse
from pathlib import Path


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100:
        raise argparse.ArgumentTypeError(f"{text} is not a number of seeds from 1 to 100")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="the option file of each arm; one without `train` is only tested")
    add("--seeds", type=_count, default=3, metavar="N", help="train each arm with the seeds 0 to N-1 (default: 3)")
    add("--test", required=True, metavar="FILE", help="the option file that tests each run's last checkpoint")
    add("-o", "--output", type=Path, default=Path("report"), metavar="DIR", help="for the report (default: report)")
    for flag, files in (("--force_yml", "every file that trains"), ("--force_test_yml", "the test file")):
        add(flag, nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=f"changes {files}")
    add(
        "--baseline",
        action="append",
        default=[],
        metavar="ARM",
        help="the name or file of the arm to compare with (default: the first). Each serves the arms listed after it",
    )


def run(args: argparse.Namespace) -> int:
    from supgan.sweep import sweep
    from supgan.sweep.plan import make_plan

    plan = make_plan(args.files, args.seeds, args.test, args.force_yml, args.force_test_yml, args.baseline)
    return sweep(plan, args.output, args.plugin)
