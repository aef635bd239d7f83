"""`supgan upscale`."""

import argparse
import re
import sys
import warnings
from collections import Counter
from pathlib import Path


def _seconds(text: str) -> float:
    time = re.fullmatch(r"(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?", text.strip())
    if time is None:
        raise argparse.ArgumentTypeError(f"{text} is not a time such as 90, 2.5, 1:30 or 1:02:30")
    hours, minutes, seconds = map(float, time.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="pictures, videos, or folders to search at any depth")
    add("-o", "--output", required=True, metavar="DIR|FILE", help="the folder for the results, or the one result")
    add("--model", metavar="NAME|FILE", help="one of `supgan models`, or a checkpoint (default: the bundled model)")
    add("--scale", type=float, metavar="X", help="the final enlargement, such as 2 or 1.5 (default: the model's)")
    add("--width", type=int, metavar="PIXELS", help="instead of --scale: fit each result to this width")
    add("--height", type=int, metavar="PIXELS", help="or to this height; with both, it fits inside them")
    add(
        "--strength", type=float, default=1.0, metavar="0-1", help="the model's share; the rest is bicubic (default: 1)"
    )
    add(
        "--format",
        type=lambda name: f".{name.lower().lstrip('.')}",
        metavar="NAME",
        help="convert pictures to png, jpg, webp, tif…, or videos to mp4, mkv, mov, webm… (default: each input's own)",
    )
    add("--quality", type=int, metavar="1-100", help="of videos and of JPEG, WebP, AVIF and HEIC files (default: 95)")
    add("--overwrite", action="store_true", help="redo finished results, and replace any other file of their names")
    add("--match-color", action="store_true", help="keep the input's broad colours and brightness")
    add("--compare", action="store_true", help="also write a before/after picture, such as cat.jpg.compare.png")
    add = parser.add_argument_group("video").add_argument
    add(
        "--codec",
        type=str.lower,
        metavar="NAME",
        help="h264, hevc, av1, vp9, prores or ffv1 (default: what plays widest)",
    )
    add("--start", type=_seconds, metavar="TIME", help="begin here, such as 90 or 1:30")
    add("--length", type=_seconds, metavar="TIME", help="do only this much, such as 5")
    add("--deinterlace", choices=("auto", "always", "never"), default="auto", help="auto trusts the file's flags")
    add = parser.add_argument_group("faces").add_argument
    add("--face-model", metavar="NAME|FILE", help="restore faces with this second model")
    add("--face-strength", type=float, default=1.0, metavar="0-1", help="the restored face's share (default: 1)")
    add("--detector", type=Path, metavar="FILE", help="RetinaFace weights to find the faces with")
    add = parser.add_argument_group("hardware").add_argument
    add("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps (default: the fastest there is)")
    add("--precision", choices=("auto", "float32", "float16"), default="auto", help="auto is float16 on a GPU")
    add("--tile", type=int, metavar="PIXELS", help="the side of a tile; smaller takes less memory (default: automatic)")


def run(args: argparse.Namespace) -> int:
    from supgan.upscale.batch import JobRunner
    from supgan.upscale.plan import make_plan
    from supgan.upscale.results import ResultFolder
    from supgan.upscale.sharing import own_share
    from supgan.upscale.upscaler import Upscaler
    from supgan_data.errors import UserError
    from supgan_data.listing.folders import by_kind
    from supgan_data.pictures.video.options import VideoOptions

    if args.quality is not None and not 1 <= args.quality <= 100:
        raise UserError(f"--quality must be from 1 to 100, not {args.quality}.")
    video = VideoOptions(args.codec, args.start, args.length, args.deinterlace)
    with warnings.catch_warnings(), own_share() as share:  # some libraries add filters as a model loads
        plan = make_plan(args.inputs, args.output, args.format, args.compare, video)
        upscaler = Upscaler(
            args.model,
            device=share.device(args.device),
            scale=args.scale,
            width=args.width,
            height=args.height,
            strength=args.strength,
            precision=args.precision,
            tile=args.tile,
            match_color=args.match_color,
            face_model=args.face_model,
            face_strength=args.face_strength,
            detector=args.detector,
        )
        first = share.rank == 0
        if plan.passed_over and first:
            print(f"Passed over: {by_kind(plan.passed_over)}.", file=sys.stderr)
        if args.quality is not None and not plan.uses_quality and first:
            print("--quality is not used: it is for videos, JPEG, WebP, AVIF and HEIC.", file=sys.stderr)
        share.wait_for_all()  # so that no process plans from a folder that another has begun to fill
        settings = f"precision={args.precision} tile={args.tile}"
        runner = JobRunner(upscaler, ResultFolder(plan, args.overwrite), args.quality, settings, show_progress=first)
        runner.run(share.jobs(plan.jobs))
        tally = share.total(runner.tally + Counter(faces=upscaler.faces.restored if upscaler.faces else 0))
    if not first:
        return 0
    print(_summary(tally, Path(args.output), with_faces=upscaler.faces is not None))
    return int(tally["failed"] > 0)


def _summary(tally: Counter[str], output: Path, with_faces: bool) -> str:
    parts = [f"{tally['written']} written to {output}"]
    if with_faces:
        parts.append(f"{tally['faces']} face{'s' * (tally['faces'] != 1)} restored")
    if tally["already there"]:
        parts.append(f"{tally['already there']} already there (--overwrite redoes them)")
    if tally["failed"]:
        parts.append(f"{tally['failed']} failed")
    return f"{', '.join(parts)}."
