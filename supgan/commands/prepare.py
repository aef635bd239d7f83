"""`supgan prepare SRC DST`"""

import argparse
from fractions import Fraction
from pathlib import Path


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _factor(text: str) -> float:
    if text.endswith("/0") or not 0 < Fraction(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return float(Fraction(text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a folder of photos, read at every depth, or an LMDB")
    parser.add_argument("target", metavar="DST", type=Path, help="a new folder")
    crops = parser.add_argument_group("sub-images for training (the default)")
    crops.add_argument("--size", type=_positive, default=480, help="their side (default: 480)")
    crops.add_argument("--stride", type=_positive, help="the distance between them (default: half the side)")
    crops.add_argument(
        "--scales", type=_factor, nargs="+", default=[1, 0.75, 0.5, 1 / 3], help="default: 1 0.75 0.5 1/3"
    )
    crops.add_argument("--lmdb", action="store_true", help="write an LMDB, as a DST that ends in .lmdb does")
    pairs = parser.add_argument_group("pairs for validation")
    pairs.add_argument("--pairs", action="store_true", help="write DST/gt and a degraded DST/lq")
    pairs.add_argument("--scale", type=int, choices=range(1, 9), metavar="N", default=4, help="default: 4")
    pairs.add_argument("--degradation", choices=("realesrgan", "bsrgan", "bicubic"), default="realesrgan")
    pairs.add_argument("--four-patch", action="store_true", help="resize in four patches")
    pairs.add_argument("--seed", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> None:
    from supgan.datasets import prepare
    from supgan_data.degradation.options import DegradationOptions
    from supgan_data.errors import UserError

    lmdb = args.target.suffix == ".lmdb"
    if args.pairs and (lmdb or args.lmdb):
        raise UserError("--pairs writes plain folders, not an LMDB.")
    if args.lmdb and not lmdb:
        raise UserError(f"{args.target}: BasicSR needs an LMDB's name to end in .lmdb.")
    if args.pairs:
        options = DegradationOptions(
            scale=args.scale, degradation=args.degradation, four_patch=args.four_patch, gt_usm=False
        )
        count = prepare.make_pairs(args.source, args.target, options, args.seed)
    else:
        stride = args.stride or max(1, args.size // 2)
        count = prepare.make_sub_images(args.source, args.target, args.size, stride, args.scales, lmdb)
    print(f"Wrote {count:,} {'pair' if args.pairs else 'sub-image'}{'s' * (count != 1)} to {args.target}.")
