"""What a run shows while it trains: a bar in a terminal, log lines, TensorBoard and `stats.jsonl`."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from basicsr.utils import get_root_logger
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from supgan_model import ranks
from supgan_model.options.files import Values
from supgan_model.training.stats import Record, Stats


@contextmanager
def logging_to(path: Path) -> Iterator[logging.Logger]:
    """BasicSR's logger, which within the block also writes to `path`. Other ranks than the first log only errors."""
    log = get_root_logger()
    with ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR if ranks.rank() else logging.INFO)
        if not ranks.rank():
            handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s: %(message)s"))
            log.addHandler(handler)
            undo.callback(handler.close)
            undo.callback(log.removeHandler, handler)
        yield log


class TrainingLog:
    """Takes the place of BasicSR's `MessageLogger`."""

    def __init__(self, opt: Values, epoch_of: Callable[[int], int]) -> None:
        self.total, self.epoch_of = opt["train"]["total_iter"], epoch_of
        self.stats = Stats(opt["path"]["experiments_root"])
        self.tb_logger: Any = None
        self._display = ExitStack()
        self._last = (opt.get("start_iter", 0), time.monotonic())

    def begin(self, tb_logger: Any) -> None:
        """TensorBoard drops what it holds from the step of a restart on, so that step's own line is sent again."""
        if not tb_logger:
            return
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        self.tb_logger, step = tb_logger, self._last[0]
        tb_logger.file_writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), step)
        for record in self.stats.read():
            if record["iter"] == step:
                self._plot(record)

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

    def __call__(self, log_vars: Record) -> None:
        step, now = log_vars["iter"], time.monotonic()
        seconds = (now - self._last[1]) / (step - self._last[0])
        self._last = (step, now)
        values = {
            key: value for key, value in log_vars.items() if key not in ("epoch", "iter", "lrs", "time", "data_time")
        }
        record = {"iter": step, "epoch": self.epoch_of(step), "lr": log_vars["lrs"][0], "time": seconds}
        record |= {"data_time": log_vars["data_time"]} | values
        ranks.on_first(partial(self.stats.append, record))
        left = timedelta(seconds=round(seconds * (self.total - step)))
        get_root_logger().info(
            f"iter {step:,}/{self.total:,}  epoch {record['epoch']}  lr {record['lr']:.3g}  {seconds:.3g} s/step "
            f"(data {log_vars['data_time']:.2g})  {left} left  " + "  ".join(f"{k} {v:.4g}" for k, v in values.items())
        )
        if self.tb_logger:
            self._plot(record)

    def _plot(self, record: Record) -> None:
        for key, value in record.items():
            if key not in ("iter", "epoch", "time", "data_time") and value is not None:
                self.tb_logger.add_scalar(f"losses/{key}" if key.startswith("l_") else key, value, record["iter"])
