"""`supgan score`: the metrics of a folder of results."""

import argparse
import inspect
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from supgan_model.metrics import Metric, MetricBlock
    from supgan_model.scoring.records import SetScores


def _names(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("needs a name, such as psnr")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the pictures to score, at any depth")
    add("--reference", type=Path, metavar="DIR", help="their ground truths, under the same names")
    add(
        "--metrics",
        type=_names,
        action="extend",
        metavar="A,B",
        help="such as dists,fid, or any of pyiqa's (default: niqe, and with --reference also psnr,ssim,lpips)",
    )
    add("--json", action="store_true", help="print one object that maps each metric to its mean")
    add("--y-channel", action="store_true", help="PSNR and SSIM on luma, as most papers give them (default: RGB)")
    add("--crop-border", type=int, default=0, metavar="PX", help="leave out this much of each edge (default: 0)")
    add("--scale", type=int, default=4, help="a reference may be larger by less than this many px (default: 4)")
    add("--save", type=Path, metavar="RUN", help="write per-picture scores under this folder, for `supgan report`")
    add("--set", metavar="NAME", help="the test set's name in the saved scores (default: the name of DIR)")
    add("--model", type=Path, metavar="FILE", help="for ppl: the generator that made the pictures")
    add("--inputs", type=Path, metavar="DIR", help="for ppl: its inputs (default: the references, reduced)")
    add("--vgg-weights", metavar="FILE", help="VGG16 for lpips, dists and ppl (default: timm/vgg16.tv_in1k on the hub)")
    add("--inception-weights", metavar="FILE", help="for fid (default: timm/inception_v3.tv_in1k on the hub)")
    add("--device", help="cpu, cuda, cuda:1 or mps (default: the best there is)")


def run(args: argparse.Namespace) -> int:
    from supgan_model.inference.devices import best_device
    from supgan_model.scoring.from_folder import add_scores, score_folder
    from supgan_model.scoring.records import json_text

    device, blocks = best_device(args.device), _blocks(args)
    _note_idle_flags(args, list(blocks.values()))
    name = args.set or os.path.basename(os.path.abspath(args.folder))
    if args.save:
        _refuse_to_replace_others(args, name)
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
    without_value = set(scores.metrics) - set(means)
    if args.reference and not args.metrics:
        without_value.discard("niqe")  # nobody asked for it, and small crops have none
    return 1 if without_value else 0


def _refuse_to_replace_others(args: argparse.Namespace, name: str) -> None:
    """Scoring a folder again replaces its scores, but never those of a test or of another folder."""
    from supgan_data.errors import UserError
    from supgan_model.scoring.records import SetScores, scores_path

    if not (path := scores_path(args.save, name)).exists():
        if (table := path.with_suffix(".csv")).exists():
            raise UserError(f"{table}: exists, and is no part of saved scores. Choose another --save or --set.")
        return
    images = SetScores.read(path).images
    outputs = [Path(image.files["output"]).parent.resolve() for image in images if "output" in image.files]
    if any(image.seconds is not None for image in images):
        whose = "`basicsr test`"
    elif not any(output.is_relative_to(args.folder.resolve()) for output in outputs):
        whose = "another folder"
    else:
        return
    raise UserError(f"{path}: holds the scores of {whose}. Choose another --save or --set, or remove it.")


def _default_names(args: argparse.Namespace) -> list[str]:
    names = ["niqe"]
    if args.reference:
        names += ["psnr", "ssim", "lpips"]
    if args.inception_weights:
        names.append("fid")
    if args.model:
        names.append("ppl")
    return names


def _blocks(args: argparse.Namespace) -> dict[str, "MetricBlock"]:
    """The flags as the blocks of `val:metrics`, with every metric ready to run."""
    from supgan_data.errors import UserError
    from supgan_data.listing.folders import by_kind, require_pictures
    from supgan_model.metrics import METRICS, MetricBlock, find

    if args.crop_border < 0 or args.scale < 1:
        raise UserError("--crop-border must be 0 or more, and --scale 1 or more.")
    for folder in filter(None, (args.folder, args.reference)):
        if folder.is_file():
            raise UserError(f"{folder}: is a file, and `supgan score` takes folders. Name the folder that holds it.")
        # A mistyped folder is refused before any download.
        if others := require_pictures(folder, results=folder is args.folder).passed_over:
            print(f"{folder}: passed over {by_kind(others)}.", file=sys.stderr)
    blocks = {}
    for typed in args.metrics or _default_names(args):
        kind, metric = find(typed)
        name = kind if kind in METRICS else typed.lower()
        if metric.needs_reference and not args.reference:
            raise UserError(f"{name} compares with ground truths: give their folder as --reference DIR.")
        if metric.takes == "generator" and not (args.model and (args.inputs or args.reference)):
            raise UserError(f"{name} runs the generator: give --model FILE, and --inputs DIR or --reference DIR.")
        blocks[name] = MetricBlock(kind, metric, _options(args, metric), metric.lower_is_better)
    for name, block in list(blocks.items()):
        try:
            block.load()
        except UserError as error:
            if name != "lpips" or args.metrics or args.vgg_weights:
                raise UserError(f"{name}: {error}") from error
            print(f"No LPIPS: {error} (--vgg-weights FILE)", file=sys.stderr)
            del blocks[name]
    return blocks


def _options(args: argparse.Namespace, metric: "Metric") -> dict[str, object]:
    """What the flags say of the options that this metric has."""
    options = {"crop_border": args.crop_border, "test_y_channel": args.y_channel}
    if metric.network:
        options["weights"] = args.vgg_weights if metric.network == "VGG16" else args.inception_weights
    return {key: value for key, value in options.items() if key in inspect.signature(metric.function).parameters}


def _note_idle_flags(args: argparse.Namespace, blocks: list["MetricBlock"]) -> None:
    runs_generator = any(block.metric.takes == "generator" for block in blocks)
    is_used = {
        "y_channel": any("test_y_channel" in block.options for block in blocks),
        "crop_border": any("crop_border" in block.options for block in blocks),
        "vgg_weights": any(block.metric.network == "VGG16" for block in blocks),
        "inception_weights": any(block.metric.network == "Inception" for block in blocks),
        "model": runs_generator,
        "inputs": runs_generator,
    }
    for key, used in is_used.items():
        if getattr(args, key) and not used:
            print(f"--{key.replace('_', '-')} has no effect on the metrics that are scored.", file=sys.stderr)
    if args.set and not args.save:
        print("--set has no effect without --save.", file=sys.stderr)


def _path_lengths(args: argparse.Namespace, block: "MetricBlock", device: "torch.device") -> "SetScores":
    from supgan_data.folder_dataset import ImageFolderDataset
    from supgan_model.networks.generator import load_generator
    from supgan_model.scoring.from_folder import score_paths

    generator = load_generator(args.model).to(device)
    root = {"dataroot_lq": str(args.inputs)} if args.inputs else {"dataroot_gt": str(args.reference)}
    inputs = ImageFolderDataset({"scale": generator.scale, **root})
    return score_paths(generator, inputs, block, device)
