"""`supgan models`: the published models that `--model` and `path:pretrain_network_g` take by name."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="download these now, for use offline")


def run(args: argparse.Namespace) -> None:
    from supgan_model.networks.catalogue import MODELS
    from supgan_model.networks.download import cached_path, find_weights

    for name in args.names:
        print(find_weights(name))
    if args.names:
        return
    rows = [("Name", "For", "Size", "Here", "Licence")]
    for name, model in MODELS.items():
        here = "yes" if cached_path(name).is_file() else "no"
        rows.append((name, model.purpose, f"{model.megabytes:g} MB", here, model.licence))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"Each is downloaded on first use, into {cached_path('realesrgan').parent}.")
