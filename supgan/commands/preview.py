"""`supgan preview -opt F`"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-opt", "--opt", required=True, metavar="FILE", help="a training option file")
    parser.add_argument("--force_yml", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    parser.add_argument("-o", "--output", type=Path, help="default: results/<name>_preview.png")
    parser.add_argument("--samples", type=int, choices=range(1, 17), metavar="N", default=6, help="default: 6")
    parser.add_argument("--crops", type=int, default=400, help="how many the histogram counts (default: 400)")


def run(args: argparse.Namespace) -> None:
    from supgan.datasets.preview import draw_preview

    print(draw_preview(args.opt, args.force_yml, args.output, args.samples, max(args.crops, args.samples)))
