"""`supgan upscale`."""

import argparse
import warnings
from pathlib import Path

_FORMATS = ("png", "jpg", "jpeg", "webp", "tif", "tiff", "avif", "heic", "bmp", "gif")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="pictures, or folders to search at any depth")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add("--model", type=Path, metavar="FILE", help="a .pth or safetensors checkpoint (default: the bundled model)")
    add("--scale", type=float, metavar="X", help="the final enlargement, such as 2 or 1.5 (default: the model's)")
    add(
        "--format",
        type=lambda name: name.lower().lstrip("."),
        choices=_FORMATS,
        metavar="NAME",
        help=f"convert to {', '.join(_FORMATS)} (default: each input's own format)",
    )
    add("--quality", type=int, metavar="1-100", help="of JPEG, WebP, AVIF and HEIC files (default: 95)")
    add("--overwrite", action="store_true", help="redo the files that the output folder already has")
    add("--match-color", action="store_true", help="keep the input's broad colours and brightness")
    add("--compare", action="store_true", help="also write a before/after picture, such as cat.jpg.compare.png")
    add = parser.add_argument_group("faces").add_argument
    add("--face-model", type=Path, metavar="FILE", help="restore faces with this second checkpoint")
    add("--face-strength", type=float, default=1.0, metavar="0-1", help="the restored face's share (default: 1)")
    add("--detector", type=Path, metavar="FILE", help="RetinaFace weights to find the faces with")
    add = parser.add_argument_group("hardware").add_argument
    add("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps (default: the fastest there is)")
    add("--precision", choices=("auto", "float32", "float16"), default="auto", help="auto is float16 on a GPU")
    add("--tile", type=int, metavar="PIXELS", help="the side of a tile; smaller takes less memory (default: automatic)")


def run(args: argparse.Namespace) -> int:
    from supgan.upscale.batch import JobRunner
    from supgan.upscale.plan import plan_jobs
    from supgan.upscale.upscaler import Upscaler
    from supgan_data.errors import UserError
    from supgan_data.pictures.formats import format_of

    if args.quality is not None and not 1 <= args.quality <= 100:
        raise UserError(f"--quality must be from 1 to 100, not {args.quality}.")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about metadata that is passed over; they name no file
    suffix = args.format and f".{args.format}"
    jobs = plan_jobs(args.inputs, args.output, suffix, args.compare)
    to_do = [job for job in jobs if args.overwrite or not job.is_finished()]
    upscaler = Upscaler(
        args.model,
        device=args.device,
        scale=args.scale,
        precision=args.precision,
        tile=args.tile,
        match_color=args.match_color,
        face_model=args.face_model,
        face_strength=args.face_strength,
        detector=args.detector,
    )
    args.output.mkdir(parents=True, exist_ok=True)
    batch = JobRunner(upscaler, suffix and format_of(f"name{suffix}"), args.quality, args.overwrite)
    batch.run(to_do)
    summary = [f"{batch.written} written to {args.output}"]
    if upscaler.faces:
        summary.append(f"{upscaler.faces.restored} face{'s' * (upscaler.faces.restored != 1)} restored")
    if skipped := len(jobs) - len(to_do):
        summary.append(f"{skipped} already there (--overwrite redoes them)")
    if batch.failed:
        summary.append(f"{batch.failed} failed")
    print(f"{', '.join(summary)}.")
    return int(batch.failed > 0)
