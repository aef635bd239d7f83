"""The benchmarks' rows, as a Markdown table."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from supgan_data.storage.threads import usable_cores

Row = dict[str, Any]
"""`work`; seconds for `ours`, other forms of ours (`ours ...`), `stock` and other peers; bytes for `<name> memory`."""


def _cell(row: Row, name: str) -> str:
    memory = row.get(f"{name} memory")
    duration = f"{row[name]:.3g} s" if row[name] >= 1 else f"{1000 * row[name]:.3g} ms"
    return f"{duration}, {memory / 1e9:.1f} GB" if memory else duration


def _lines(row: Row) -> Iterator[str]:
    timed = [key for key in row if key != "work" and not key.endswith("memory")]
    stock = [name for name in timed if name == "stock"]
    others = [name for name in timed if name != "stock" and not name.startswith("ours")]
    for name in (name for name in timed if name.startswith("ours")):
        if name == "ours":
            cells = [row["work"], _cell(row, name), _cell(row, "stock") if stock else ""]
            cells.append("; ".join(f"{peer} {_cell(row, peer)}" for peer in others))
        else:
            cells = [f"… {name.removeprefix('ours ')}", _cell(row, name), "", ""]
        for peers in (stock, others):
            cells.append(f"{min(row[peer] for peer in peers) / row[name]:.2f}×" if peers else "")
        yield f"| {' | '.join(cells)} |"


def print_table(device: torch.device, rows: Iterable[Row]) -> None:
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    print(f"{name}, {usable_cores()} cores, torch {torch.__version__}. Medians, with peak memory.\n")
    print(
        "| Work | Ours | Stock | Other peers | Against stock | Against the fastest other |\n|---|---|---|---|---:|---:|"
    )
    for row in rows:
        print("\n".join(_lines(row)), flush=True)
