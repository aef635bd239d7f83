"""`supgan faces extract`."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    summary = "write an aligned crop of each face in a folder of photos"
    extract = actions.add_parser("extract", help=summary, description=f"{summary.capitalize()}.")
    extract.add_argument("source", metavar="SRC", type=Path, help="a picture, or a folder, searched at any depth")
    extract.add_argument("target", metavar="DST", type=Path, help="a new folder, for crops/ and the contact sheet")
    extract.add_argument("--size", type=int, default=128, help="side of a crop, 16 to 2048 pixels (default: 128)")
    extract.add_argument("--detector", metavar="FILE", type=Path, help="RetinaFace weights (default: downloaded once)")
    extract.add_argument("--threshold", type=float, help="lowest confidence that counts as a face (default: 0.9)")
    extract.add_argument("--largest", action="store_true", help="keep only the largest face of each picture")
    extract.add_argument("--min-face", metavar="PIXELS", type=int, default=0, help="leave out narrower faces")
    extract.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best there is)")


def run(args: argparse.Namespace) -> int:
    from supgan.datasets.extract_faces import Extractor, list_sources
    from supgan_data.errors import UserError
    from supgan_model.faces.detector import THRESHOLD, FaceDetector, load_detector
    from supgan_model.inference.devices import best_device

    threshold = THRESHOLD if args.threshold is None else args.threshold
    if not 16 <= args.size <= 2048:
        raise UserError(f"--size {args.size}: needs 16 to 2048.")
    if not 0 < threshold < 1:
        raise UserError(f"--threshold {threshold}: needs a number between 0 and 1.")
    root, names = list_sources(args.source, args.target)
    detector = FaceDetector(load_detector(args.detector, best_device(args.device)), threshold)
    result = Extractor(detector, args.size, args.largest, args.min_face).extract(root, names, args.target)
    for message in result.failures:
        print(message, file=sys.stderr)
    print(result.summary(args.target))
    return 1 if result.failures else 0
