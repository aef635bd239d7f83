"""Runs BasicSR's own `train_pipeline` and `test_pipeline`, with some of the names that they call rebound.

Each class lists the names that it rebinds, and the method that takes a name's place says why.
"""

import argparse
import logging
import math
import signal
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any, ClassVar
from unittest.mock import patch

import supgan_compat  # noqa: F401

from basicsr.models import build_model
from basicsr.models.base_model import BaseModel
from basicsr.train import create_train_val_dataloader
from basicsr.utils import MessageLogger, check_resume, get_root_logger, set_random_seed
from torch.utils.data import DataLoader

from supgan_data.batching.foreign import cause_of
from supgan_data.batching.steps import STOP_SIGNALS, StepBatches, stream
from supgan_data.errors import UserError
from supgan_model import ranks
from supgan_model.options.files import Values, read_options
from supgan_model.options.unused import value_at
from supgan_model.training.base_model import Stopped
from supgan_model.training.checkpoints import Checkpoints, Content
from supgan_model.training.exactness import fingerprint, pictures_in_common

from .plugins import load_plugins
from .process import keep_freed_memory
from .run import stock
from .run.datasets import open_datasets
from .run.folder import find_state, lock_folder, make_fresh
from .run.log import TrainingLog, logging_to
from .run.peers import Peers, among_peers, take_slurms_variables
from .run.settings import RunSettings


def launch(args: argparse.Namespace) -> int:
    if args.launcher == "slurm":
        take_slurms_variables(lambda: value_at(read_options(args.opt, args.force_yml).values, "dist_params:port"))
    elif args.launcher == "pytorch" and not among_peers():
        raise UserError("--launcher pytorch: start the command with torchrun.")
    with Peers() as peers, ExitStack() as cleanup:
        plugins = load_plugins(args.plugin)
        settings = RunSettings(args, Path.cwd())
        datasets = open_datasets(settings)
        settings.join(peers, datasets)
        kind = _Run if not settings.training else _Training if settings.ours else _StockTraining
        return kind(settings, datasets, plugins, cleanup).run()


def _applies_to_our_models(record: logging.LogRecord) -> bool:
    """The only warning of BasicSR's loop says that several validation sets are not supported."""
    return not (record.funcName == "train_pipeline" and record.levelno == logging.WARNING)


class _Run:
    """A test, and what all runs share."""

    rebinds: ClassVar[tuple[str, ...]] = (
        *("parse_options", "make_exp_dirs", "get_root_logger"),
        *("build_dataset", "build_model"),
    )

    def __init__(self, settings: RunSettings, datasets: dict[str, Any], plugins: list[str], cleanup: ExitStack) -> None:
        self.settings, self.datasets, self.plugins, self.cleanup = settings, datasets, plugins, cleanup
        self.opt = settings.basicsr_options()
        self.has_stepped = False

    def run(self) -> int:
        command = self.settings.args.command
        module = import_module(f"basicsr.{command}")
        self.cleanup.enter_context(patch.multiple(module, **{name: getattr(self, name) for name in self.rebinds}))
        self.cleanup.enter_context(patch.object(BaseModel, "load_network", stock.load_network))
        ranks.on_first(lambda: lock_folder(self.settings, self.cleanup))
        try:
            getattr(module, f"{command}_pipeline")(str(Path.cwd()))
        except (UserError, OSError):
            raise
        except Exception as error:
            if self.has_stepped or not stock.home_of_model(self.opt).startswith("basicsr."):
                raise
            raise UserError(  # BasicSR's models check nothing, so this is how a fault in their options shows
                f"{self.settings.args.opt}: {self.opt['model_type']} cannot run with these options: {cause_of(error)}"
            ) from error
        if not self.settings.training:  # by now, the missing sets have scrolled away
            self.print_warnings()
            if self.settings.ours and not self.model.has_results:
                raise UserError(
                    "The test has no score and no picture. See the log above, val:metrics and val:save_img."
                )
        return 0

    def parse_options(self, root_path: str, is_train: bool) -> tuple[Values, argparse.Namespace]:
        """BasicSR's executes the file and the overrides, checks nothing, seeds too early, and needs CUDA to join."""
        set_random_seed(self.opt["manual_seed"] + self.opt["rank"])
        return self.opt, self.settings.args

    def make_exp_dirs(self, opt: Values) -> None:
        """With BasicSR's, other ranks write into the old folder while rank 0 moves it aside."""
        ranks.on_first(partial(make_fresh, self.settings.folder))
        ranks.on_first(self._make_folders)

    def _make_folders(self) -> None:
        for folder in self.settings.folders().values():
            folder.mkdir(parents=True, exist_ok=True)

    def get_root_logger(self, logger_name: str, log_level: int, log_file: str) -> logging.Logger:
        """BasicSR's opens a file only for the first run of a process, and in the system's encoding."""
        return self.cleanup.enter_context(logging_to(Path(log_file)))

    def build_dataset(self, block: Values) -> Any:
        """They are open already, so that a fault in one shows before an old folder is moved aside."""
        return next(self.datasets[key] for key, other in self.opt["datasets"].items() if other is block)

    def build_model(self, opt: Values) -> Any:
        """As BasicSR's. The log file exists by now."""
        self.print_warnings()
        if self.settings.training and not opt["num_gpu"]:
            keep_freed_memory()
        self.model = build_model(opt)
        if not self.settings.ours:
            stock.try_model(self.model, self.datasets)
            self.model.validation = partial(stock.validate, self.model, self.model.validation)
        return self.model

    def print_warnings(self) -> None:
        for warning in dict.fromkeys(self.settings.warnings):
            get_root_logger().warning(warning)


class _AnyTraining(_Run):
    rebinds = (
        *_Run.rebinds,
        *("load_resume_state", "mkdir_and_rename", "copy_opt_file", "create_train_val_dataloader", "MessageLogger"),
    )

    def load_resume_state(self, opt: Values) -> Content | None:
        """BasicSR's needs CUDA and a shared disk, takes the newest state even if its files are damaged, and lets a
        forgotten `--auto_resume` start over."""
        return ranks.on_first(lambda: find_state(self.settings))

    def mkdir_and_rename(self, path: str) -> None:
        """For TensorBoard's folder. BasicSR's fails on a second run within the same second."""
        make_fresh(path)

    def copy_opt_file(self, opt_file: str, experiments_root: str) -> None:
        """BasicSR's copy lacks the base file and the overrides, and fails when a run resumes from it.

        Ours is written once a resume can no longer be refused, and only if there are steps left to run.
        """
        self.record = self.settings.record(self.opt["manual_seed"])
        ranks.on_first(self._make_folders)  # a run that goes on from another's state has none yet

    def begin(self, start_iter: int, tb_logger: Any) -> None:
        if start_iter < self.opt["train"]["total_iter"]:
            self.settings.write_record(self.record)
        if tb_logger:
            self.cleanup.callback(tb_logger.close)


class _Training(_AnyTraining):
    """With a model of ours."""

    rebinds = (*_AnyTraining.rebinds, "dict2str")

    def run(self) -> int:
        self.stop_signal = int(signal.SIGTERM)  # until this rank gets one of its own
        try:
            return super().run()
        except Stopped as stop:
            get_root_logger().info(stop)
            return 128 + self.stop_signal

    def load_resume_state(self, opt: Values) -> Content | None:
        if (state := super().load_resume_state(opt)) is not None:
            opt["start_iter"] = state["iter"]
            if self.settings.values["manual_seed"] is None:
                opt["manual_seed"] = state["options"]["manual_seed"]
            self.settings.keep_start(state["options"]["path"])
            opt["path"] |= self.settings.values["path"]
        return state

    def dict2str(self, opt: Values) -> str:
        """BasicSR logs every option, which with the defaults filled in would bury the warnings."""
        return f"All options are in {self.settings.folder / 'options.yml'}."

    def create_train_val_dataloader(self, opt: Values, logger: Any) -> tuple[Any, Any, list[Any], int, int]:
        """BasicSR's epochs repeat their draws, end early on small datasets, and cannot resume in the middle.

        Here the whole run is one pass over exactly the steps that remain.
        """
        block, dataset = opt["datasets"]["train"], self.datasets["train"]
        block["prefetch_mode"] = None
        opt["pictures"], opt["fingerprint"] = len(dataset), ranks.on_first(lambda: fingerprint(dataset))
        logger.info(f"{len(dataset):,} training pictures; {block['batch_size_per_gpu']} × {opt['world_size']} a step.")
        batches = StepBatches(dataset, block["batch_size_per_gpu"], opt["manual_seed"], opt["rank"], opt["world_size"])
        steps = range(opt.get("start_iter", 0) + 1, opt["train"]["total_iter"] + 1)
        loader = self.cleanup.enter_context(
            closing(stream(batches, steps, block["num_worker_per_gpu"], opt["num_gpu"] > 0, self.plugins))
        )
        self.progress = self.cleanup.enter_context(closing(TrainingLog(opt, batches.epoch)))
        self.val_loaders = [DataLoader(other) for key, other in self.datasets.items() if key != "train"]
        for key, other in self.datasets.items():
            if key != "train" and (count := pictures_in_common(dataset, other)):
                logger.warning(f"{count:,} files of {other.opt['name']} are also trained on, so its scores flatter.")
        logger.addFilter(_applies_to_our_models)
        self.cleanup.callback(logger.removeFilter, _applies_to_our_models)
        no_sampler = SimpleNamespace(set_epoch=lambda epoch: None)
        return self.progress.follow(loader), no_sampler, self.val_loaders, 0, opt["train"]["total_iter"]

    def build_model(self, opt: Values) -> Any:
        """From here on, a signal has something to save."""
        model = super().build_model(opt)
        for number in STOP_SIGNALS:
            if number == getattr(signal, "SIGHUP", None) and signal.getsignal(number) == signal.SIG_IGN:
                continue  # under nohup
            self.cleanup.callback(signal.signal, number, signal.signal(number, self._request_stop))
        return model

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        self.model.stop_requested, self.stop_signal = True, number

    def MessageLogger(self, opt: Values, start_iter: int, tb_logger: Any) -> TrainingLog:
        """BasicSR's has no progress bar or statistics file, and a wrong time left after a resume.

        This is the last call before the first step, and so the place to validate a fine-tune's start. BasicSR saves
        before it validates, so the validation of a step that is resumed may not have happened either.
        """
        self.begin(start_iter, tb_logger)
        self.progress.begin(tb_logger)
        fine_tunes = ranks.on_first(lambda: self.model.starts_trained)
        if opt["val"] and start_iter % opt["val"]["val_freq"] == 0 and (start_iter or fine_tunes):
            for loader in self.val_loaders:
                self.model.validation(loader, start_iter, tb_logger, opt["val"]["save_img"])
        return self.progress


class _StockTraining(_AnyTraining):
    """With a model that has no schema, and BasicSR's own loader and log."""

    def load_resume_state(self, opt: Values) -> Content | None:
        self.start_epoch = self.start_iter = 0
        if (state := super().load_resume_state(opt)) is None:
            return None
        self.start_epoch, self.start_iter = state["epoch"], state["iter"]
        run, own_models = Path(state["path"]).absolute().parent.parent, opt["path"]["models"]
        opt["path"] |= {"resume_state": state.pop("path"), "models": str(run / "models")}  # it can be another run's
        check_resume(opt, state["iter"])
        opt["path"]["models"] = own_models
        if (run / "options.yml").is_file():
            before = read_options(run / "options.yml").values
            self.settings.keep_start(before.get("path") or {})
            if keys := stock.keep_optimisers_settings(opt["train"], before.get("train") or {}):
                self.settings.warnings.append(f"Not used, since BasicSR takes them from the state: {', '.join(keys)}.")
        return state

    def create_train_val_dataloader(self, opt: Values, logger: Any) -> tuple[Any, Any, list[Any], int, int]:
        """BasicSR's counts the last batch of an epoch, which it drops, and so ends early on a small dataset."""
        loader, self.sampler, val_loaders, _, self.total = create_train_val_dataloader(opt, logger)
        if not len(loader):
            raise UserError("datasets:train: has fewer pictures than one batch. Raise its dataset_enlarge_ratio.")
        last_epoch = self.start_epoch + math.ceil((self.total - self.start_iter) / len(loader)) - 1
        return loader, self.sampler, val_loaders, last_epoch, self.total

    def build_model(self, opt: Values) -> Any:
        """BasicSR's `save_network` leaves out what network a file holds, and ignores a failed write. Its loop
        saves no state of the last step, and numbers the last validation one too high."""
        model = super().build_model(opt)
        feed_data, optimize_parameters = model.feed_data, model.optimize_parameters
        save, validation = model.save, model.validation
        named: set[str] = set()

        def feed_and_name_skipped(data: Any) -> None:
            lines = data.get("skipped", ()) if isinstance(data, dict) else ()
            for reason in sorted({reason for text in lines for reason in text.splitlines()} - named):
                get_root_logger().warning(f"Skipped {reason}")
                named.add(reason)
            feed_data(data)

        def step(current_iter: int) -> None:
            optimize_parameters(current_iter)
            self.has_stepped = True

        def save_whole(epoch: int, current_iter: int) -> None:
            if current_iter == -1 and self.has_stepped and self.total % opt["logger"]["save_checkpoint_freq"]:
                save(self.sampler.epoch, self.total)
            save(epoch, current_iter)

        def validate(loader: Any, current_iter: int, *rest: Any) -> None:
            validation(loader, min(current_iter, self.total), *rest)

        model.save, model.validation = save_whole, validate
        model.feed_data, model.optimize_parameters = feed_and_name_skipped, step
        if type(model).save_network.__module__.startswith("basicsr."):
            model.save_network = partial(stock.save_network, model)
        return model

    def MessageLogger(self, opt: Values, start_iter: int, tb_logger: Any) -> MessageLogger:
        """As BasicSR's. This is the last call before the first step."""
        self.begin(start_iter, tb_logger)
        ranks.on_first(partial(Checkpoints(self.settings.folder).rewind, start_iter))
        return MessageLogger(opt, start_iter, tb_logger)
