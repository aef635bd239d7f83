"""One validation of a run in training: its log lines, TensorBoard's pictures, and the offer of a new best."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from basicsr.utils import get_root_logger
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_data.degradation.filters import to_uint8
from supgan_data.errors import UserError
from supgan_model import ranks
from supgan_model.scoring.records import SetScores

from .best import Best, Measure
from .checkpoints import Checkpoints, Content
from .exactness import fingerprint
from .stats import Stats

_PREVIEWS = 4
_PREVIEW_SIDE = 256


class Validated(Protocol):
    step: int

    def score_set(self, dataset: Any, save_img: bool) -> SetScores: ...

    def enlarger(self) -> Callable[[Tensor], Tensor] | None: ...

    def network_files(self) -> dict[str, Content]: ...


class Validator:
    def __init__(self, model: Validated, network: nn.Module, run: str, precision: str | None) -> None:
        """`network` has the weights that `model` scores, in `precision`."""
        self.model, self.network, self.precision = model, network, precision
        self.stats, self.best = Stats(run), Best(Checkpoints(run))
        self._last_step: dict[str, int] = {}

    def __call__(self, dataset: Any, tb_logger: Any, save_img: bool) -> None:
        name, step = dataset.opt["name"], self.model.step
        if self._last_step.get(name) == step:  # BasicSR validates again after the last step
            return
        self._last_step[name] = step
        scores = self.model.score_set(dataset, save_img)
        get_root_logger().info(f"{name} at step {step:,}:\n{scores.summary()}")
        ranks.on_first(partial(self.stats.append, {"iter": step, "dataset": name} | scores.means))
        if tb_logger:
            for metric, value in scores.means.items():
                tb_logger.add_scalar(f"metrics/{name}/{metric}", value, step)
            if enlarge := self.model.enlarger():
                for title, picture in previews(dataset, enlarge, scores.scale):
                    tb_logger.add_image(f"{name}/{title}", picture, step)
        if name == next(iter(self._last_step)):  # the first set decides
            conditions = (self.precision, ranks.on_first(partial(fingerprint, dataset)))
            if measure := Measure.of(scores, *conditions):
                self.best.offer(self.model.network_files()["g"], measure, partial(self._measure, dataset, conditions))
            elif first := next(iter(scores.metrics), None):
                get_root_logger().warning(f"{first} scored nothing, so it picks no best. Put another metric first.")

    def _measure(self, dataset: Any, conditions: tuple[object, ...], weights: Mapping[str, Tensor]) -> Measure | None:
        """Of other weights, which the network holds for that long."""
        own = {key: value.clone() for key, value in self.network.state_dict().items()}
        try:
            self.network.load_state_dict(weights)
            return Measure.of(self.model.score_set(dataset, save_img=False), *conditions)
        finally:
            self.network.load_state_dict(own)


def previews(dataset: Any, enlarge: Callable[[Tensor], Tensor], scale: int) -> Iterator[tuple[str, Tensor]]:
    """A name and a (3, H, W) uint8 strip of the middle of each: the input, the output and any ground truth."""
    for index in range(0, len(dataset), -(-len(dataset) // _PREVIEWS)):
        try:
            item = dataset[index]
            lq = item["lq"]
            (top, bottom), (left, right) = (_middle(side, _PREVIEW_SIDE // scale) for side in lq.shape[1:])
            lq = lq[None, :, top:bottom, left:right]
            panels = [F.interpolate(lq, scale_factor=scale)[0], enlarge(lq)[0].cpu()]
        except UserError:  # the validation has named it
            continue
        if "gt" in item:
            panels.append(item["gt"][:, top * scale : bottom * scale, left * scale : right * scale])
        alike = [to_uint8(panel) for panel in panels if panel.shape == panels[0].shape]
        yield f"{index + 1} {Path(item['lq_path']).stem}", torch.cat(alike, 2)


def _middle(length: int, wanted: int) -> tuple[int, int]:
    start = max(0, (length - wanted) // 2)
    return start, min(length, start + wanted)
