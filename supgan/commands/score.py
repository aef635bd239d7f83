"""`supgan score`: the metrics of a folder of results."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from supgan_model.scoring.records import SetScores

NAMES = ("niqe", "psnr", "ssim", "lpips", "fid", "ppl")


def _metric_names(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or set(names) - set(NAMES):
        raise argparse.ArgumentTypeError(f"{text!r}: choose from {','.join(NAMES)}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the pictures to score, at any depth")
    add("--reference", type=Path, metavar="DIR", help="their ground truths, under the same names")
    add(
        "--metrics",
        type=_metric_names,
        action="extend",
        metavar="A,B",
        help=f"from {','.join(NAMES)} (default: niqe, and with --reference also psnr,ssim,lpips)",
    )
    add("--json", action="store_true", help="print one object that maps each metric to its mean")
    add("--y-channel", action="store_true", help="PSNR and SSIM on luma, as most papers give them (default: RGB)")
    add("--crop-border", type=int, default=0, metavar="PX", help="leave out this much of each edge (default: 0)")
    add("--scale", type=int, default=4, help="a reference may be larger by less than this many px (default: 4)")
    add("--save", type=Path, metavar="RUN", help="write per-picture scores under this folder, for `supgan report`")
    add("--set", metavar="NAME", help="the test set's name in the saved scores (default: the name of DIR)")
    add("--model", type=Path, metavar="FILE", help="for ppl: the generator that made the pictures")
    add("--inputs", type=Path, metavar="DIR", help="for ppl: its inputs (default: the references, reduced)")
    add("--vgg-weights", metavar="FILE", help="VGG16 for lpips and ppl (default: timm/vgg16.tv_in1k on the hub)")
    add("--inception-weights", metavar="FILE", help="for fid (default: timm/inception_v3.tv_in1k on the hub)")
    add("--device", help="cpu, cuda, cuda:1 or mps (default: the best there is)")


def run(args: argparse.Namespace) -> int:
    from supgan_model.inference.devices import best_device
    from supgan_model.scoring.from_folder import add_scores, score_folder
    from supgan_model.scoring.records import json_text

    device, blocks = best_device(args.device), _blocks(args)
    name = args.set or os.path.basename(os.path.abspath(args.folder))
    path_lengths = _path_lengths(args, blocks.pop("ppl"), device) if "ppl" in blocks else None
    scores = score_folder(args.folder, args.reference, blocks=blocks, device=device, scale=args.scale, name=name)
    if path_lengths:
        add_scores(scores, path_lengths)
    for line in scores.omissions():
        print(line, file=sys.stderr)
    means = scores.means
    print(scores.summary(), file=sys.stderr if args.json else sys.stdout)
    if args.json:
        print(json_text(means), end="")
    if args.save:
        scores.write(args.save)
    excused = {"niqe"} if args.reference and not args.metrics else set()  # small crops have no NIQE
    return 1 if set(scores.metrics) - set(means) - excused else 0


def _blocks(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The flags as a `val:metrics` block, with every metric ready to run."""
    from supgan_data.errors import UserError
    from supgan_data.listing.folders import require_pictures
    from supgan_model import metrics

    if args.crop_border < 0 or args.scale < 1:
        raise UserError("--crop-border must be 0 or more, and --scale 1 or more.")
    for folder in filter(None, (args.folder, args.reference)):
        require_pictures(folder)  # a mistyped folder is refused before any download
    border = {"crop_border": args.crop_border}
    options = {
        "niqe": border,
        "psnr": border | {"test_y_channel": args.y_channel},
        "ssim": border | {"test_y_channel": args.y_channel},
        "lpips": border | {"weights": args.vgg_weights},
        "fid": {"weights": args.inception_weights},
        "ppl": {"weights": args.vgg_weights},
    }
    defaults = [
        *NAMES[: 4 if args.reference else 1],
        *["fid"] * bool(args.inception_weights),
        *["ppl"] * bool(args.model),
    ]
    blocks = {}
    for name in args.metrics or defaults:
        block = {"type": f"supgan_{name}", **options[name]}
        if metrics.needs_reference(block) and not args.reference:
            raise UserError(f"{name} compares with ground truths: give their folder as --reference DIR.")
        if name == "ppl" and not (args.model and (args.inputs or args.reference)):
            raise UserError("ppl runs the generator: give --model FILE, and --inputs DIR or --reference DIR.")
        if not (problems := metrics.problems(block)):
            blocks[name] = block
        elif name == "lpips" and not (args.metrics or args.vgg_weights):
            print(f"No LPIPS: {problems[0]} (--vgg-weights FILE)", file=sys.stderr)
        else:
            raise UserError(f"{name}: {problems[0]}")
    return blocks


def _path_lengths(args: argparse.Namespace, block: dict[str, Any], device: "torch.device") -> "SetScores":
    from supgan_data.folder_dataset import ImageFolderDataset
    from supgan_model.networks.generator import load_generator
    from supgan_model.scoring.from_folder import score_paths

    generator = load_generator(args.model).to(device)
    root = {"dataroot_lq": str(args.inputs)} if args.inputs else {"dataroot_gt": str(args.reference)}
    inputs = ImageFolderDataset({"scale": generator.scale, **root})
    return score_paths(generator, inputs, block, device)
