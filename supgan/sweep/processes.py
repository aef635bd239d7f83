"""Running each trial's `basicsr` commands, one trial on each GPU at a time."""

import os
import signal
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from subprocess import DEVNULL, STDOUT, Popen
from types import FrameType

import torch

from .trial import Trial

_BASICSR = (sys.executable, "-m", "supgan.basicsr_cli")
_POLL_SECONDS = 0.1
_SHOWN_LINES = 4


class Interrupted(Exception):
    def __init__(self, signal: int) -> None:
        self.signal = signal


def gpus() -> list[str | None]:
    """Each GPU as `CUDA_VISIBLE_DEVICES` names it, or one None where there is none."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    return [name.strip() for name in visible.split(",")[:count]] if count else [None]


class _Running:
    """A trial on its GPU."""

    def __init__(self, trial: Trial, gpu: str | None, plugins: Sequence[str]) -> None:
        self.trial, self.gpu = trial, gpu
        trial.begin()
        self.commands = deque([*command, *(f"--plugin={one}" for one in plugins)] for command in trial.commands())
        self._start_next()

    def _start_next(self) -> None:
        command, log = self.commands.popleft(), self.trial.log
        self.stage = f"basicsr {command[0]}"
        place = {} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu}
        self._say(f"{self.stage}{f' on GPU {self.gpu}' if place else ''}, logged in {log}")
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self.process = Popen(
                [*_BASICSR, *command], stdin=DEVNULL, stdout=output, stderr=STDOUT, env=os.environ | place
            )

    def poll(self) -> bool | None:
        """None while it runs, and then whether it succeeded."""
        if (status := self.process.poll()) is None:
            return None
        if status == 0 and self.commands:
            self._start_next()
            return None
        if status == 0 and self.trial.has_scores():
            self.trial.mark_tested()
            self._say("done")
            return True
        with self.trial.log.open(errors="replace") as log:
            last = "".join(f"\n    {line.rstrip()}" for line in deque(log, _SHOWN_LINES))
        self._say(f"{self.stage} {f'failed with status {status}' if status else 'scored nothing'}:{last}")
        return False

    def _say(self, text: str) -> None:
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self.trial.name}: {text}", file=sys.stderr)


def run_all(trials: Sequence[Trial], plugins: Sequence[str]) -> list[Trial]:
    """Returns those that failed. At a signal to stop, the runs save and end, and then `Interrupted` is raised."""
    waiting, free = deque(trials), deque(gpus())
    running: list[_Running] = []
    failed: list[Trial] = []
    signals: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        signals.append(number)

    with ExitStack() as cleanup:
        for number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, number, signal.signal(number, note))
        cleanup.callback(_stop, running)
        while (waiting or running) and not signals:
            while waiting and free:
                running.append(_Running(waiting.popleft(), free.popleft(), plugins))
            time.sleep(_POLL_SECONDS)
            for one in list(running):
                if not signals and (succeeded := one.poll()) is not None:
                    running.remove(one)
                    free.append(one.gpu)
                    if not succeeded:
                        failed.append(one.trial)
    if signals:
        raise Interrupted(signals[0])
    return failed


def _stop(running: Sequence[_Running]) -> None:
    for one in running:
        one.process.terminate()
    for one in running:
        one.process.wait()
