"""What a run shows while it trains: a bar in a terminal, log lines, TensorBoard and `stats.jsonl`."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Any

from basicsr.utils import get_root_logger
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from supgan_model import ranks
from supgan_model.training.stats import Stats


class TrainingLog:
    """Takes the place of BasicSR's `MessageLogger`."""

    def __init__(self, opt: dict[str, Any], epoch_of: Callable[[int], int]) -> None:
        self.total, self.epoch_of = opt["train"]["total_iter"], epoch_of
        self.stats = Stats(opt["path"]["experiments_root"])
        self.tb_logger: Any = None
        self._display = ExitStack()
        self._last = (opt.get("start_iter", 0), time.monotonic())

    def follow(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The same batches, counted by a bar if there is a terminal to show it."""
        step = self._last[0]
        self._last = (step, time.monotonic())
        bar = tqdm(initial=step, total=self.total, unit="step", dynamic_ncols=True, disable=bool(ranks.rank()) or None)
        with self._display:
            self._display.enter_context(bar)
            if not bar.disable:
                self._display.enter_context(logging_redirect_tqdm([get_root_logger()]))
            for batch in batches:
                yield batch
                bar.update()

    def close(self) -> None:
        self._display.close()

    def reset_start_time(self) -> None:
        """BasicSR calls this after step 1. Each line's speed is that since the line before, so nothing is reset."""

    def __call__(self, log_vars: dict[str, Any]) -> None:
        step, now = log_vars["iter"], time.monotonic()
        seconds = (now - self._last[1]) / (step - self._last[0])
        self._last = (step, now)
        values = {
            key: value for key, value in log_vars.items() if key not in ("epoch", "iter", "lrs", "time", "data_time")
        }
        record = {"iter": step, "epoch": self.epoch_of(step), "lr": log_vars["lrs"][0], "time": seconds}
        ranks.on_first(partial(self.stats.append, record | {"data_time": log_vars["data_time"]} | values))
        left = timedelta(seconds=round(seconds * (self.total - step)))
        get_root_logger().info(
            f"iter {step:,}/{self.total:,}  epoch {record['epoch']}  lr {record['lr']:.3g}  {seconds:.3g} s/step "
            f"(data {log_vars['data_time']:.2g})  {left} left  " + "  ".join(f"{k} {v:.4g}" for k, v in values.items())
        )
        for key, value in values.items() if self.tb_logger else ():
            self.tb_logger.add_scalar(f"losses/{key}" if key.startswith("l_") else key, value, step)
