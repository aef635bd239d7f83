"""`net_g_best.pth`, which only a better score on the same pictures, by the same measure, replaces."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from basicsr.utils import get_root_logger
from torch import Tensor

from supgan_model import ranks
from supgan_model.networks.weight_files import read_file
from supgan_model.scoring.records import SetScores

from .checkpoints import Checkpoints, Content, unused_path, write_file
from .exactness import digest


class Measure(NamedTuple):
    """One network's value of the deciding metric. Two values compare only if they have the same `basis`."""

    title: str
    value: float
    lower_is_better: bool
    basis: str
    pictures: int
    unread: int

    @classmethod
    def of(cls, scores: SetScores, *conditions: object) -> "Measure | None":
        """By the first metric, unless it scored nothing. `conditions` are whatever else its value depends on."""
        if (metric := next(iter(scores.metrics), "")) not in scores.means:
            return None
        info, read = scores.metrics[metric], [image.name for image in scores.images if not image.error]
        counted = sorted(scores.values(metric) or read)
        basis = digest(sorted(info.settings.items()), info.lower_is_better, scores.scale, counted, *conditions)
        title, unread = f"{metric} on {scores.name}", len(scores.images) - len(read)
        return cls(title, scores.means[metric], info.lower_is_better, basis, len(counted), unread)

    def beats(self, value: float) -> bool:
        return self.value < value if self.lower_is_better else self.value > value


class Best:
    """The values to beat are kept in the file itself, by their basis, so no resume can forget them."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints, self.path = checkpoints, checkpoints.network_path("g", "best")
        self.log = get_root_logger()
        self._last_basis = ""

    def offer(self, content: Content, new: Measure, rescore: Callable[[Mapping[str, Tensor]], Measure | None]) -> None:
        """Keep `content` if it is the best so far. All ranks call this; `rescore` measures other weights as of now."""
        repeated, self._last_basis = new.basis == self._last_basis, new.basis
        if held := ranks.on_first(self._held):
            step, values = held
            if new.basis in values:
                if not new.beats(values[new.basis]):
                    return
            elif new.unread and not repeated:
                self.log.warning(f"Since pictures were skipped, this validation cannot replace {self.path.name}.")
                return
            elif not self._beats_afresh(new, step, rescore):
                return
            if values.keys() != {new.basis}:  # it may still be the best by another measure
                aside = self.checkpoints.network_path("g", f"best-step{step}")
                ranks.on_first(lambda: self.path.rename(unused_path(aside)))
        record = {"best": {new.title: new.value}, "measures": {new.basis: new.value}}
        ranks.on_first(partial(write_file, self.path, content | record))
        self.log.info(f"Best {new.title} so far; saved as {self.path}.")

    def _held(self) -> tuple[int, dict[str, float]] | None:
        content = self.checkpoints.read_best()
        return None if content is None else (content["iter"], _measures(content))

    def _weights(self) -> dict[str, Tensor]:
        content = read_file(self.path)
        return content.get("params_ema") or content["params"]

    def _beats_afresh(self, new: Measure, step: int, rescore: Callable[[Mapping[str, Tensor]], Measure | None]) -> bool:
        old = rescore(ranks.on_first(self._weights))
        if old is None:
            wins = True
        elif old.basis != new.basis:  # the metric refused other outputs of the one than of the other
            wins = new.pictures > old.pictures
        else:
            wins = new.beats(old.value)
        value = "nothing" if old is None else f"{old.value:.4f}"
        self.log.info(f"The set or the metric has changed. The best so far, of step {step:,}, now scores {value}.")
        if old is not None and not wins:
            ranks.on_first(partial(self._note, old))
        return wins

    def _note(self, measure: Measure) -> None:
        content = read_file(self.path)
        write_file(self.path, content | {"measures": _measures(content) | {measure.basis: measure.value}})


def _measures(content: Content) -> dict[str, float]:
    """A file without them has a value of unknown basis, under a title that equals none."""
    return content.get("measures") or content.get("best", {})
