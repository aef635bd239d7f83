"""A run's checkpoints on disk.

A checkpoint is `models/net_<label>_<step>.pth` for each network, and `training_states/<step>.state`. The state is
written last and deleted first, so it exists only while the whole checkpoint does.
"""

import io
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from supgan_data.errors import UserError
from supgan_data.storage.files import PARTIAL_PREFIX, atomic_path
from supgan_model.networks.weight_files import FORMAT_VERSION, read_file

_HARMLESS_OPTIONS = (
    *("name", "path", "val", "logger", "dist_params", "train:total_iter", "datasets:val"),
    *("datasets:train:num_worker_per_gpu", "datasets:train:cache_mb"),
)


def on_cpu(content: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), content)


def write_file(path: Path, content: dict[str, Any]) -> None:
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

    def save(self, step: int, networks: dict[str, dict[str, Any]], state: dict[str, Any]) -> None:
        for label, content in networks.items():
            write_file(self.network_path(label, step), content)
        write_file(self.states / f"{step}.state", state | {"labels": list(networks)})

    def keep_if_best(self, content: dict[str, Any], metric: str, value: float, lower_is_better: bool) -> Path | None:
        """The score to beat is read from the best file itself, so no resume can forget it."""
        path = self.network_path("g", "best")
        if path.exists():
            old = read_file(path)
            if (best := old["best"].get(metric)) is None:  # it was chosen by another measure
                path.rename(self.network_path("g", f"best-step{old['iter']}"))
            elif value >= best if lower_is_better else value <= best:
                return None
        write_file(path, content | {"best": {metric: value}})
        return path

    def prune(self, keep: int) -> None:
        for old in self.steps()[keep:]:
            (self.states / f"{old}.state").unlink()
            for path in self.models.glob(f"net_*_{old}.pth"):
                path.unlink()

    def rewind(self, step: int) -> None:
        """Make ready to go on from `step`. Later checkpoints move to a folder of their own, to be neither
        overwritten nor resumed by mistake."""
        for folder in (self.models, self.states):
            for path in folder.glob(f"{PARTIAL_PREFIX}*"):
                path.unlink()
        aside = self.models.with_name(f"superseded_{time.strftime('%Y%m%d_%H%M%S')}")
        later = [saved for saved in self.steps() if saved > step]
        paths = [self.states / f"{saved}.state" for saved in later]
        paths += [path for tag in (*later, "latest") if later for path in self.models.glob(f"net_*_{tag}.pth")]
        if later and (best := self.network_path("g", "best")).exists() and read_file(best)["iter"] > step:
            paths.append(best)
        for path in paths:
            os.renames(path, aside / path.parent.name / path.name)


def load_checkpoint(state_path: str | Path) -> dict[str, Any]:
    """A state, with the contents of its networks' files under `networks`."""
    state = read_file(state_path)
    if "labels" not in state:
        raise UserError(
            f"{state_path}: is not a state of this model. To go on from its weights, start a run with another "
            "name and set path:pretrain_network_g."
        )
    run = Checkpoints(Path(state_path).absolute().parent.parent)
    return state | {"networks": {label: read_file(run.network_path(label, state["iter"])) for label in state["labels"]}}


def load_newest(run: str | Path) -> tuple[dict[str, Any] | None, list[str]]:
    """The newest checkpoint that can be read, if there are any, and why newer ones were passed over."""
    reasons: list[str] = []
    for path in Checkpoints(run).state_paths():
        try:
            return load_checkpoint(path), reasons
        except UserError as error:
            reasons.append(str(error))
    if reasons:
        raise UserError("\n".join([f"{run}: none of its checkpoints can be resumed. Nothing was changed.", *reasons]))
    return None, []


def option_changes(saved: Any, current: Any, key: str = "") -> Iterator[str]:
    """What differs between a state's options and today's, as far as it changes the weights."""
    if isinstance(saved, dict) and isinstance(current, dict):
        for name in (name for name in saved if name in current):
            yield from option_changes(saved[name], current[name], f"{key}:{name}".lstrip(":"))
    elif saved != current and not key.startswith(_HARMLESS_OPTIONS):
        yield f"{key} was {saved} and is {current}"
