"""Times this project and its peers in turn, on the device that it finds, and prints a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import torch
from attention import attention_case
from scoring import niqe_case
from training import training_cases
from upscaling import folder_case, forward_cases

from supgan_data.storage.threads import usable_cores

Row = dict[str, Any]
"""`work`; seconds for `ours`, `stock` and perhaps `tuned` and other forms of ours; bytes for `<name> memory`."""

GROUPS: dict[str, Callable[[torch.device, Path], Iterable[Row]]] = {
    "upscaling": lambda device, scratch: forward_cases(device, 1.0 if device.type == "cuda" else 10.0),
    "folder": lambda device, scratch: [folder_case(device, scratch)],
    "niqe": lambda device, scratch: [niqe_case(device)],
    "attention": lambda device, scratch: [attention_case(device)],
    "training": training_cases,  # last, since on a CPU it changes how the whole process allocates memory
}


def _cell(row: Row, name: str) -> str:
    if name not in row:
        return ""
    memory = row.get(f"{name} memory")
    duration = f"{row[name]:.3g} s" if row[name] >= 1 else f"{1000 * row[name]:.3g} ms"
    return f"{duration}, {memory / 1e9:.1f} GB" if memory else duration


def _lines(row: Row) -> Iterable[str]:
    for name in (key for key in row if key.startswith("ours") and not key.endswith("memory")):
        work = row["work"] if name == "ours" else f"… {name.removeprefix('ours ')}"
        peers = [_cell(row, peer) if name == "ours" else "" for peer in ("stock", "tuned")]
        ratios = [f"{row[peer] / row[name]:.2f}×" if peer in row else "" for peer in ("stock", "tuned")]
        yield f"| {' | '.join([work, _cell(row, name), *peers, *ratios])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    print(f"{name}, {usable_cores()} cores, torch {torch.__version__}. Medians, with peak memory.\n")
    print("| Work | Ours | Stock | Tuned | Against stock | Against tuned |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for group in args.only:
            for row in GROUPS[group](device, Path(scratch)):
                print("\n".join(_lines(row)), flush=True)


if __name__ == "__main__":
    main()
