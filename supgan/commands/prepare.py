"""`supgan prepare SRC DST`"""

import argparse
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

_SIZE, _SCALES = 480, (1, 0.75, 0.5, 1 / 3)
_TILE_FLAGS = ("size", "stride", "scales", "keep_all", "lmdb", "lq")
_PAIR_FLAGS = ("degradation", "four_patch", "video_codecs", "seed")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _factor(text: str) -> float:
    if text.endswith("/0") or not 0 < Fraction(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return float(Fraction(text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a photo or video, a folder of them at any depth, or an LMDB")
    parser.add_argument("target", metavar="DST", type=Path, help="a new folder")
    add = parser.add_argument_group("sub-images for training (the default)").add_argument
    add("--size", type=_positive, help=f"their side (default: {_SIZE})")
    add("--stride", type=_positive, help="the distance between them (default: half the side)")
    add("--scales", type=_factor, nargs="+", help="default: 1 0.75 0.5 1/3")
    add("--keep-all", action="store_true", help="keep flat, blurred, badly compressed and duplicate ones too")
    add("--lmdb", action="store_true", help="write an LMDB, as a DST that ends in .lmdb does")
    add("--lq", metavar="FOLDER", help="ready-made inputs for the photos, to cut alike into DST/gt and DST/lq")
    add = parser.add_argument_group("whole pairs, as for validation").add_argument
    add("--pairs", action="store_true", help="write DST/gt and a degraded DST/lq")
    add("--scale", type=int, choices=range(1, 9), metavar="N", help="default: 4")
    add("--degradation", metavar="NAME", help="as in an option file, such as everyday (default: realesrgan)")
    add("--four-patch", action="store_true", help="resize in four patches")
    add("--video-codecs", action="store_true", help="then compress each input with a real video codec")
    add("--seed", type=int, help="default: 0")


def run(args: argparse.Namespace) -> None:
    if args.pairs:
        _refuse(args, _TILE_FLAGS, "--pairs writes whole pictures. Cut them up afterwards, with --lq.")
        _make_pairs(args)
    else:
        _refuse(args, ["scale"], "it is the factor of --pairs. Sub-images take --scales, and --lq finds its own.")
        _refuse(args, _PAIR_FLAGS, "it needs --pairs.")
        _make_tiles(args)


def _refuse(args: argparse.Namespace, flags: Sequence[str], reason: str) -> None:
    from supgan_data.errors import UserError

    for flag in flags:
        value = getattr(args, flag)
        if value is not None and value is not False:
            raise UserError(f"--{flag.replace('_', '-')} would have no effect: {reason}")


def _make_pairs(args: argparse.Namespace) -> None:
    from supgan.datasets.pairs import make_pairs
    from supgan.datasets.photos import Source
    from supgan_data.degradation import CHAINS
    from supgan_data.degradation.options import DegradationOptions
    from supgan_data.errors import UserError

    chain = args.degradation or "realesrgan"
    if chain not in CHAINS:
        raise UserError(f"--degradation {chain}: choose {', '.join(CHAINS)}.")
    if chain == "bicubic" and not (args.four_patch or args.video_codecs):
        _refuse(args, ["seed"], "a bicubic reduction draws nothing.")
    if args.target.suffix == ".lmdb":
        raise UserError("--pairs writes plain folders, not an LMDB.")
    options = DegradationOptions.model_validate(
        {"scale": args.scale or 4, "degradation": chain, "four_patch": args.four_patch, "gt_usm": False}
    )
    count = make_pairs(Source(args.source), args.target, options, args.seed or 0, args.video_codecs)
    print(f"Wrote {count:,} {'pair' if count == 1 else 'pairs'} to {args.target}.")


def _make_tiles(args: argparse.Namespace) -> None:
    from supgan.datasets.photos import Source
    from supgan.datasets.tiles import Tiling, make_tiles, scale_of_pairs
    from supgan_data.errors import UserError
    from supgan_data.pictures.formats import LEFT_OUT_SHEET

    size, named_as_lmdb = args.size or _SIZE, args.target.suffix == ".lmdb"
    if args.lq is None:
        if args.lmdb and not named_as_lmdb:
            raise UserError(f"{args.target}: BasicSR needs an LMDB's name to end in .lmdb.")
        source, scales, scale = Source(args.source), args.scales or _SCALES, None
    else:
        _refuse(args, ["scales"], "pairs are cut at their own size, since resizing would change their degradation.")
        if named_as_lmdb:
            raise UserError(f"{args.target}: pairs make two LMDBs. Name a plain folder for them, and give --lmdb.")
        source, scales = Source(args.source, args.lq), (1,)
        scale = scale_of_pairs(source)
        if size % scale:
            raise UserError(f"the pairs are ×{scale}, so --size must be a multiple of {scale}, not {size}.")
    tiling = Tiling(size, args.stride or max(1, size // 2), scales, scale, args.keep_all)
    count, left_out = make_tiles(source, args.target, tiling, args.lmdb or named_as_lmdb)
    with_inputs = f" with ×{scale} inputs" if scale else ""
    print(f"Wrote {count:,} {'sub-image' if count == 1 else 'sub-images'}{with_inputs} to {args.target}.")
    if left_out.counts:
        print(f"Left out {left_out}: see {args.target / LEFT_OUT_SHEET}. --keep-all keeps them.")
