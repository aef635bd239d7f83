"""From a command line to the dictionary that BasicSR's pipelines work from."""

import argparse
import copy
import os
import secrets
import sys
from pathlib import Path
from typing import Any

import supgan_compat  # noqa: F401

import torch
from basicsr.utils.registry import DATASET_REGISTRY

from supgan_data.errors import UserError
from supgan_model import metrics, ranks
from supgan_model.options.files import OptionFile, read_options
from supgan_model.options.registry import registered
from supgan_model.preflight import check_options, raise_problems, schema_of
from supgan_model.training.checkpoints import Checkpoints


class RunSettings:
    """The options of one `basicsr train` or `basicsr test`, checked as far as their model has a schema."""

    def __init__(self, args: argparse.Namespace, root: Path) -> None:
        self.args, self.training = args, args.command == "train"
        self.root = root / ("experiments" if self.training else "results")
        file = read_options(args.opt, args.force_yml)
        name = str(file.values.get("name"))
        if args.debug and "name" in file.values and not name.startswith("debug"):
            name = file.values["name"] = f"debug_{name}"
        schema = schema_of(file)
        self.ours = schema is not None
        self.warnings: list[str] = []
        if schema is None:
            self.values = _stock_values(file, self.training)
        else:
            paths = file.values.get("path")
            named_state = isinstance(paths, dict) and paths.get("resume_state")
            resuming = self.training and bool(
                named_state or (args.auto_resume and Checkpoints(self.root / name).steps())
            )
            options, absent = check_options(file, schema, training=self.training, resuming=resuming)
            self.warnings += [f"Left out, since it was not found: {line}" for line in absent]
            self.values = options.model_dump(mode="json")
            if not self.training:
                self.values["val"] = self.values["val"] or {"save_img": True}
            if not resuming:
                self._refuse_inputs_in_own_folder(file)
        if self.training and "debug" in name and not args.debug:
            self.warnings.append("BasicSR writes no TensorBoard log for a run with `debug` in its name.")
        if self.training and self.ours and len(self.values["datasets"]) > 1 and not self.values["val"]:
            self.warnings.append("There is no `val` block, so the validation sets are not used.")
        if self.training and (args.debug or (not self.ours and "debug" in name)):
            self.values["logger"] |= {"print_freq": 1, "save_checkpoint_freq": 8}
            (self.values.get("val") or {})["val_freq"] = 8

    @property
    def folder(self) -> Path:
        return self.root / str(self.values["name"])

    def _refuse_inputs_in_own_folder(self, file: OptionFile) -> None:
        """A new run moves an old folder of its name aside, with whatever is in it."""
        inside = [
            (f"path:{key}", f"is inside {self.folder}, which this run replaces. Give the run another name")
            for key, path in self.values["path"].items()
            if key.startswith("pretrain") and path and self.folder.resolve() in Path(path).resolve().parents
        ]
        raise_problems(file, inside)

    def start(self) -> dict[str, Any]:
        """Join the other processes, and return the options with the keys that BasicSR adds to them."""
        values, wanted = self.values, self.values.get("num_gpu", "auto")
        gpus = torch.cuda.device_count() if wanted != 0 and torch.cuda.is_available() else 0
        if wanted not in ("auto", 0) and not gpus:
            self.warnings.append(f"num_gpu is {wanted}, but PyTorch finds no GPU, so this runs on the CPU.")
        distribution = values.get("dist_params") or {}
        if not (self.ours or gpus) and "RANK" in os.environ:
            raise UserError(f"{values['model_type']} needs GPUs to run in several processes. BHFTMModel does not.")
        ranks.join(self.args.launcher, gpus > 0, distribution.get("backend"), distribution.get("port", 29500))
        distributed = torch.distributed.is_initialized()
        if self.ours and self.training and gpus > 1 and wanted != 1 and not distributed:
            self.warnings.append(
                f"Using one of {gpus} GPUs. For all, use torchrun --nproc_per_node={gpus} --no-python."
            )

        opt = values | {
            "dist": distributed,
            "rank": ranks.rank(),
            "world_size": ranks.world_size(),
            "num_gpu": min(gpus, 1 if self.ours else gpus if wanted == "auto" else wanted),
            "is_train": self.training,
            "auto_resume": self.args.auto_resume,
        }
        if opt.get("manual_seed") is None:
            opt["manual_seed"] = ranks.on_first(lambda: secrets.randbelow(2**31))
        folders = {"log": "", "visualization": "visualization"}
        if self.training:
            folders |= {"experiments_root": "", "models": "models", "training_states": "training_states"}
        else:
            folders |= {"results_root": ""}
        opt["path"] = values["path"] | {key: str(self.folder / name) for key, name in folders.items()}
        return opt

    def open_datasets(self) -> dict[str, Any]:
        """A class from elsewhere has no schema, so it is tried on one sample."""
        datasets = {}
        for key, block in self.values["datasets"].items():
            dataset_class = registered(DATASET_REGISTRY, block["type"])
            if hasattr(dataset_class, "Options"):
                datasets[key] = dataset_class(copy.deepcopy(block))
                continue
            try:
                datasets[key] = dataset_class(copy.deepcopy(block))
                datasets[key][0]
            except Exception as error:
                cause = f"it needs the key {error}" if isinstance(error, KeyError) else error
                raise UserError(f"{self.args.opt}: datasets:{key}: {block['type']} failed: {cause}") from error
        return datasets

    def command_line(self) -> str:
        return " ".join(" ".join([os.path.basename(sys.argv[0]), *sys.argv[1:]]).splitlines())


def _stock_values(file: OptionFile, training: bool) -> dict[str, Any]:
    """A model from elsewhere has no schema, so its options get only what BasicSR would do to them."""
    values = file.values
    needed = ("name", "datasets", *(("train", "logger") if training else ("val",)))
    raise_problems(file, [(key, "is missing") for key in needed if values.get(key) is None])
    if training and not values["datasets"].get("train"):
        raise UserError(f"{file.name}: datasets:train is missing.")
    values["path"] = values.get("path") or {}
    for key, dataset in values["datasets"].items():
        dataset |= {"phase": key.split("_")[0]} | {name: values[name] for name in ("scale",) if name in values}
    for block in (values["path"], *values["datasets"].values()):
        for key, path in block.items():
            if isinstance(path, str) and key.startswith(("dataroot", "pretrain_network", "resume_state")):
                block[key] = os.path.expanduser(path)
    for block in ((values.get("val") or {}).get("metrics") or {}).values():
        if isinstance(block, dict) and "type" in block and metrics.lower_is_better(block):
            block["better"] = "lower"  # BasicSR would report the highest NIQE as the best
    if training and (size := values["datasets"]["train"].get("gt_size")):
        values.setdefault("gt_size", size)  # BasicSR's Real-ESRGAN models read it here
    return values
