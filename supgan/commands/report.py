"""`supgan report`: tables, curves and a comparison page from runs."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        metavar="RUN",
        help="results/<name>, experiments/<name>, or just the name for both. Without its _seed<N>, all its seeds",
    )
    add("-o", "--output", type=Path, default=Path("report"), metavar="DIR", help="where to write (default: report)")
    add(
        "--baseline",
        action="append",
        default=[],
        metavar="RUN",
        help="the run to compare with (default: the first). Give several, and each serves the runs listed after it",
    )
    add("--pictures", type=int, default=3, metavar="N", help="pictures of each set on the page (default: 3)")
    add("--show", action="append", default=[], metavar="NAME", help="put this picture on the page instead; repeatable")


def run(args: argparse.Namespace) -> None:
    from supgan.report import write_report

    markdown, files = write_report(args.runs, args.output, baselines=args.baseline, count=args.pictures, show=args.show)
    print(markdown, end="")
    print(f"Wrote {', '.join(map(str, files))}", file=sys.stderr)
