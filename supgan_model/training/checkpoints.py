"""A run's checkpoints on disk.

A checkpoint is `models/net_<label>_<step>.pth` for each network, and `training_states/<step>.state`. The state is
written last and deleted first, so it exists only while the whole checkpoint does.
"""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import torch
from basicsr.utils import get_root_logger, get_time_str
from torch.utils._pytree import tree_map_only

from supgan_data.errors import UserError
from supgan_data.storage.files import PARTIAL_PREFIX, atomic_path
from supgan_model.networks.weight_files import FORMAT_VERSION, read_file

Content = dict[str, Any]
"""What a file holds, in BasicSR's layout."""


def unused_path(path: Path) -> Path:
    """`path`, or the first of `<stem>-2`, `<stem>-3` and so on that is free."""
    stem, suffix = (path.stem, path.suffix) if path.is_file() else (path.name, "")
    numbered = (path.with_name(f"{stem}-{number}{suffix}") for number in count(2))
    return next(one for one in chain([path], numbered) if not one.exists())


def on_cpu(content: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), content)


def write_file(path: Path, content: Content) -> None:
    # PyTorch's own writer turns a full disk into an error that does not say so.
    data = io.BytesIO()
    torch.save(on_cpu(content) | {"format_version": FORMAT_VERSION}, data)
    with atomic_path(path, durable=True) as partial:
        partial.write_bytes(data.getbuffer())


class Checkpoints:
    def __init__(self, run: str | Path) -> None:
        self.models, self.states = Path(run, "models"), Path(run, "training_states")

    def network_path(self, label: str, tag: int | str) -> Path:
        return self.models / f"net_{label}_{tag}.pth"

    def steps(self) -> list[int]:
        """Of the saved states, the newest first."""
        return sorted((int(path.stem) for path in self.states.glob("*.state") if path.stem.isdecimal()), reverse=True)

    def state_paths(self) -> Iterator[Path]:
        return (self.states / f"{step}.state" for step in self.steps())

    def save(self, step: int, networks: dict[str, Content], state: Content) -> None:
        for label, content in networks.items():
            write_file(self.network_path(label, step), content)
        write_file(self.states / f"{step}.state", state | {"labels": list(networks)})

    def read_best(self) -> Content | None:
        """A damaged one is moved aside. It is no part of a checkpoint, so it is no reason to stop."""
        if not (path := self.network_path("g", "best")).exists():
            return None
        try:
            content = read_file(path)
        except UserError:
            content = {}
        if "iter" in content:
            return content
        aside = path.rename(unused_path(self.network_path("g", "best-damaged")))
        get_root_logger().warning(f"{path} cannot be read, and is now {aside.name}. The next validation makes another.")
        return None

    def unfinished_at(self) -> int | None:
        """The newest step saved, unless the run came to its end there or later. BasicSR's own files have no `iter`."""
        if not (steps := self.steps()):
            return None
        with suppress(UserError):
            if read_file(self.network_path("g", "latest")).get("iter", steps[0]) >= steps[0]:
                return None
        return steps[0]

    def prune(self, keep: int) -> None:
        for old in self.steps()[keep:]:
            (self.states / f"{old}.state").unlink()
            for path in self.models.glob(f"net_*_{old}.pth"):
                path.unlink()

    def rewind(self, step: int, with_best: bool = True) -> None:
        """Make ready to go on from `step`. Later checkpoints move to a folder of their own, with a copy of their
        statistics and options, to be neither overwritten nor resumed by mistake. A later best goes too, `with_best`."""
        for folder in (self.models, self.states):
            for path in folder.glob(f"{PARTIAL_PREFIX}*"):
                path.unlink()
        if not (later := [saved for saved in self.steps() if saved > step]):
            return
        aside = unused_path(self.models.with_name(f"superseded_{get_time_str()}"))
        aside.mkdir()
        for record in (self.models.with_name(name) for name in ("stats.jsonl", "options.yml")):
            if record.exists():
                shutil.copy(record, aside)
        paths = [self.states / f"{saved}.state" for saved in later]
        paths += [path for tag in (*later, "latest") for path in self.models.glob(f"net_*_{tag}.pth")]
        if with_best and (best := self.read_best()) and best["iter"] > step:
            paths.append(self.network_path("g", "best"))
        for path in paths:
            os.renames(path, aside / path.parent.name / path.name)
        get_root_logger().warning(f"What was saved after step {step:,} is now in {aside}.")

    def has_lost_its_states(self) -> bool:
        """Not so if the first checkpoint was only cut short."""
        numbered = list(self.models.glob("net_g_[0-9]*.pth"))
        went_on = len(numbered) > 1 or self.network_path("g", "latest").exists()
        return not self.steps() and (went_on or (bool(numbered) and not self.states.exists()))


def load_checkpoint(state_path: str | Path) -> Content:
    """A state, with the contents of its networks' files under `networks`."""
    state = read_file(state_path)
    if "labels" not in state:
        raise UserError(
            f"{state_path}: is not a state of this model. To go on from its weights, start a run with another "
            "name and set path:pretrain_network_g."
        )
    run = Checkpoints(Path(state_path).absolute().parent.parent)
    return state | {"networks": {label: read_file(run.network_path(label, state["iter"])) for label in state["labels"]}}
