"""Times this project and its peers in turn, on the device that it finds, and prints a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

import supgan_compat  # noqa: F401

import torch
from attention import attention_case
from folder import folder_case
from quality import quality_case
from scoring import niqe_case
from table import Row, print_table
from training import pair_cases, training_cases
from upscaling import forward_cases, large_case

GROUPS: dict[str, Callable[[torch.device, Path], Iterable[Row]]] = {
    "upscaling": lambda device, scratch: forward_cases(device),
    "large": lambda device, scratch: [large_case(device)],
    "deep": lambda device, scratch: (large_case(device, name, whole=False) for name in ("ESRGAN", "SwinIR")),
    "video": lambda device, scratch: [import_module("video").video_case(device, scratch)],  # needs PyAV
    "folder": lambda device, scratch: [folder_case(device, scratch)],
    "niqe": lambda device, scratch: [niqe_case(device)],
    "attention": lambda device, scratch: [attention_case(device)],
    "pairs": pair_cases,  # these last, since on a CPU they change how the whole process allocates memory
    "training": training_cases,
    "quality": lambda device, scratch: [quality_case(device, scratch)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        print_table(device, (row for group in args.only for row in GROUPS[group](device, Path(scratch))))


if __name__ == "__main__":
    main()
