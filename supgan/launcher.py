"""Runs BasicSR's own `train_pipeline` and `test_pipeline`, with some of the names that they call rebound.

Every rebinding is in `launch`, and the method that takes a name's place says why.
"""

import argparse
import signal
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import yaml
from basicsr.models import build_model
from basicsr.utils import check_resume, get_root_logger, make_exp_dirs, set_random_seed
from filelock import FileLock, Timeout
from torch.utils.data import DataLoader

from supgan_data.batching.steps import STOP_SIGNALS, StepBatches, stream
from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path
from supgan_model import ranks
from supgan_model.training.base_model import Stopped
from supgan_model.training.checkpoints import Checkpoints, load_checkpoint, load_newest

from .plugins import load_plugins
from .process import keep_freed_memory
from .run.log import TrainingLog
from .run.settings import RunSettings

_LOCK_PATIENCE = 15  # seconds; a killed run's data workers take up to 5 to notice


def launch(args: argparse.Namespace) -> int:
    root = Path.cwd()
    plugins = load_plugins(args.plugin)
    settings = RunSettings(args, root)
    module = import_module(f"basicsr.{args.command}")
    with ExitStack() as cleanup:
        run = _Run(settings, plugins, cleanup)
        names = ["parse_options", "make_exp_dirs", "build_model"]
        if settings.training:
            names += ["load_resume_state", "copy_opt_file"]
        if settings.training and settings.ours:
            names += ["dict2str", "create_train_val_dataloader", "MessageLogger"]
        cleanup.enter_context(patch.multiple(module, **{name: getattr(run, name) for name in names}))
        cleanup.callback(ranks.leave)
        try:
            getattr(module, f"{args.command}_pipeline")(str(root))
        except Stopped as stop:
            get_root_logger().info(stop)
            return 128 + run.stop_signal
        if not settings.training:  # at the start, the missing sets would scroll away
            run.print_warnings()
    return 0


class _Run:
    def __init__(self, settings: RunSettings, plugins: list[str], cleanup: ExitStack) -> None:
        self.settings, self.plugins, self.cleanup = settings, plugins, cleanup
        self.stop_signal = int(signal.SIGTERM)  # until this rank gets one of its own

    def parse_options(self, root_path: str, is_train: bool) -> tuple[dict[str, Any], argparse.Namespace]:
        """BasicSR's executes the file and the overrides, checks nothing, seeds too early, and needs CUDA to join."""
        self.opt = self.settings.start()
        ranks.on_first(self._lock_folder)
        if self.settings.training and self.settings.ours:  # before an old run's folder is moved aside
            self.datasets = self.settings.open_datasets()
        set_random_seed(self.opt["manual_seed"] + self.opt["rank"])
        return self.opt, self.settings.args

    def _lock_folder(self) -> None:
        folder = self.settings.folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            with suppress(NotImplementedError):  # some cluster file systems have no locks
                self.cleanup.enter_context(FileLock(folder.with_name(f".{folder.name}.lock"), _LOCK_PATIENCE))
        except Timeout:
            raise UserError(f"{folder}: another process is running it. Stop that, or choose another name.") from None

    def load_resume_state(self, opt: dict[str, Any]) -> dict[str, Any] | None:
        """BasicSR's needs CUDA and a shared disk, and takes the newest state even if its files are damaged."""
        if not self.settings.ours:
            newest = next(Checkpoints(self.settings.folder).state_paths(), None) if opt["auto_resume"] else None
            if (path := newest or opt["path"].get("resume_state")) is None:
                return None
            opt["path"]["resume_state"] = str(path)
            stock_state = torch.load(path, map_location="cpu", weights_only=True)
            check_resume(opt, stock_state["iter"])
            return stock_state
        state = ranks.on_first(self._find_checkpoint)
        if state is not None:
            opt["start_iter"] = state["iter"]
            if self.settings.values["manual_seed"] is None:
                opt["manual_seed"] = state["options"]["manual_seed"]
        return state

    def _find_checkpoint(self) -> dict[str, Any] | None:
        state, passed_over = load_newest(self.settings.folder) if self.opt["auto_resume"] else (None, [])
        self.settings.warnings += [f"Passed over a checkpoint: {reason}" for reason in passed_over]
        if (path := self.opt["path"]["resume_state"]) and state is not None:
            self.settings.warnings.append("path:resume_state is ignored, since --auto_resume found a checkpoint.")
        elif path:
            own = Checkpoints(self.settings.folder)
            if own.steps() and Path(path).resolve().parent != own.states.resolve():
                raise UserError(f"{self.settings.folder}: holds another run than {path}. Choose another name.")
            state = load_checkpoint(path)
        if state is not None and state["iter"] > (total := self.opt["train"]["total_iter"]):
            raise UserError(f"train:total_iter is {total}, but the run has already reached step {state['iter']}.")
        return state

    def make_exp_dirs(self, opt: dict[str, Any]) -> None:
        """With BasicSR's alone, other ranks write into the old folder while rank 0 moves it aside."""
        ranks.on_first(lambda: make_exp_dirs(opt))

    def copy_opt_file(self, opt_file: str, experiments_root: str) -> None:
        """BasicSR's copy lacks the base file and the overrides, and fails when a run resumes from it.

        Ours is written later, once a resume can no longer be refused.
        """
        ranks.on_first(lambda: Path(experiments_root).mkdir(parents=True, exist_ok=True))
        if not self.settings.ours:
            self._save_options()

    def _save_options(self) -> None:
        values = self.settings.values | {"manual_seed": self.opt["manual_seed"]}
        text = f"# {self.settings.command_line()}\n{yaml.safe_dump(values, sort_keys=False, default_flow_style=None)}"

        def write() -> None:
            with atomic_path(self.settings.folder / "options.yml") as partial:
                partial.write_text(text, encoding="utf-8", errors="backslashreplace")

        ranks.on_first(write)

    def dict2str(self, opt: dict[str, Any]) -> str:
        """BasicSR logs every option, which with the defaults filled in would bury the warnings."""
        return f"All options are in {self.settings.folder / 'options.yml'}."

    def create_train_val_dataloader(self, opt: dict[str, Any], logger: Any) -> tuple[Any, Any, list[Any], int, int]:
        """BasicSR's epochs repeat their draws, end early on small datasets, and cannot resume in the middle.

        Here the whole run is one pass over exactly the steps that remain.
        """
        block = opt["datasets"]["train"]
        block["prefetch_mode"] = None
        dataset = self.datasets["train"]
        opt["pictures"] = len(dataset)
        logger.info(f"{len(dataset):,} training pictures; {block['batch_size_per_gpu']} × {opt['world_size']} a step.")
        self.batches = StepBatches(
            dataset, block["batch_size_per_gpu"], opt["manual_seed"], opt["rank"], opt["world_size"]
        )
        steps = range(opt.get("start_iter", 0) + 1, opt["train"]["total_iter"] + 1)
        loader = self.cleanup.enter_context(
            closing(stream(self.batches, steps, block["num_worker_per_gpu"], opt["num_gpu"] > 0, self.plugins))
        )
        self.progress = self.cleanup.enter_context(closing(TrainingLog(opt, self.batches.epoch)))
        self.val_loaders = [DataLoader(other) for key, other in self.datasets.items() if key != "train"]
        no_sampler = SimpleNamespace(set_epoch=lambda epoch: None)
        return self.progress.follow(loader), no_sampler, self.val_loaders, 0, opt["train"]["total_iter"]

    def build_model(self, opt: dict[str, Any]) -> Any:
        """As BasicSR's. The log file exists by now, and from here on a signal has something to save."""
        if self.settings.training:
            self.print_warnings()
            if not opt["num_gpu"]:
                keep_freed_memory()
        self.model = build_model(opt)
        if self.settings.training and self.settings.ours:
            for number in STOP_SIGNALS:
                if number == getattr(signal, "SIGHUP", None) and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # under nohup
                self.cleanup.callback(signal.signal, number, signal.signal(number, self._request_stop))
        return self.model

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        self.model.stop_requested, self.stop_signal = True, number

    def MessageLogger(self, opt: dict[str, Any], start_iter: int, tb_logger: Any) -> TrainingLog:
        """BasicSR's has no progress bar or statistics file, and a wrong time left after a resume.

        This is the last call before the first step. BasicSR saves before it validates, so the validation of the step
        that was resumed may not have happened.
        """
        self._save_options()
        self.progress.tb_logger = tb_logger
        if tb_logger:
            self.cleanup.callback(tb_logger.close)
        if start_iter and opt["val"] and start_iter % opt["val"]["val_freq"] == 0:
            for loader in self.val_loaders:
                self.model.validation(loader, start_iter, tb_logger, opt["val"]["save_img"])
        return self.progress

    def print_warnings(self) -> None:
        for warning in self.settings.warnings:
            get_root_logger().warning(warning)
