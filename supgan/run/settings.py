"""From a command line to the dictionary that BasicSR's pipelines work from."""

import argparse
import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from supgan_data.storage.files import write_text
from supgan_model import ranks
from supgan_model.hardware import usable_gpus, why_no_gpu
from supgan_model.options.files import OptionFile, Values, read_options
from supgan_model.options.unused import not_used, notices, unused_keys, value_at, without
from supgan_model.preflight import check_options, raise_problems, schema_of
from supgan_model.training.checkpoints import Checkpoints
from supgan_model.training.compiling import precision_on
from supgan_model.training.exactness import PLACES_OF_DATA, READING_SPEED, fingerprint

from .peers import Peers, among_peers
from .stock import check_devices, stock_values, unused

_OWN_TO_EACH_MACHINE = (*PLACES_OF_DATA, *READING_SPEED, "path", "*:weights", "num_gpu", "dist_params:port")


class RunSettings:
    """The options of one `basicsr train` or `basicsr test`, checked as far as their model has a schema."""

    def __init__(self, args: argparse.Namespace, root: Path) -> None:
        self.args, self.training = args, args.command == "train"
        self.root = root / ("experiments" if self.training else "results")
        self.warnings: list[str] = []
        self.unused: list[str] = []
        file = read_options(args.opt, args.force_yml)
        name = str(file.values.get("name"))
        if args.debug and "name" in file.values and not name.startswith("debug"):
            name = file.values["name"] = f"debug_{name}"
        schema = schema_of(file)
        self.ours = schema is not None
        continues = args.auto_resume and Checkpoints(self.root / name).steps()
        resuming = self.training and bool(continues or value_at(file.values, "path:resume_state"))
        if schema is None:
            self.values = stock_values(file, self.training, resuming)
            self.warnings += not_used(unused(self.values, self.training), self.values)
            if not self.training:
                self.values["datasets"].pop("train", None)
        else:
            options, absent = check_options(file, schema, training=self.training, resuming=resuming)
            self.warnings += [f"Left out, since it was not found: {line}" for line in absent]
            self.warnings += notices(options, file)
            self.values, self.unused = options.model_dump(mode="json"), unused_keys(options)
            if not self.training:
                self.values["val"] = self.values["val"] or {"save_img": True}
        if not resuming:
            self._refuse_inputs_in_own_folder(file)
        if not self.training and (args.auto_resume or args.restart):
            self.warnings.append("Not used, since a test always starts afresh: --auto_resume, --restart.")
        if self.training and "debug" in name and not args.debug:
            self.warnings.append("BasicSR writes no TensorBoard log for a run with `debug` in its name.")
        if self.training and (args.debug or (not self.ours and "debug" in name)):
            self.values["logger"] |= {"print_freq": 1, "save_checkpoint_freq": 8}
            (self.values.get("val") or {})["val_freq"] = 8
        self.gpus = self._count_gpus()

    @property
    def folder(self) -> Path:
        return self.root / str(self.values["name"])

    def _refuse_inputs_in_own_folder(self, file: OptionFile) -> None:
        """A new run moves an old folder of its name aside, with whatever is in it."""
        blocks = {"path": self.values["path"]} | {
            f"datasets:{key}": one for key, one in self.values["datasets"].items()
        }
        inside = [
            (f"{prefix}:{key}", f"is inside {self.folder}, which this run replaces. Give the run another name")
            for prefix, block in blocks.items()
            for key, paths in block.items()
            if key.startswith(("pretrain", "dataroot", "meta_info")) or key.endswith("_file")
            for path in (paths if isinstance(paths, list) else [paths])
            if isinstance(path, str) and Path(path).resolve().is_relative_to(self.folder.resolve())
        ]
        raise_problems(file, inside)

    def _count_gpus(self) -> int:
        wanted = self.values.get("num_gpu", "auto")
        gpus = usable_gpus() if wanted != 0 else 0
        if not self.ours:
            check_devices(self.values, gpus, among_peers())
        if wanted != 0 and not gpus:
            if reason := why_no_gpu():
                self.warnings.append(f"{reason} This runs on the CPU.")
            elif wanted != "auto":
                self.warnings.append(f"num_gpu is {wanted}, but PyTorch finds no GPU, so this runs on the CPU.")
        if self.ours and self.training and gpus > 1 and wanted != 1 and not among_peers():
            self.warnings.append(
                f"Using one of {gpus} GPUs. For all, use torchrun --nproc_per_node={gpus} --no-python."
            )
        return gpus

    def join(self, peers: Peers, datasets: Mapping[str, Any]) -> None:
        """Start the process group, once all processes are known to be parts of one run."""
        if peers.count > 1:
            peers.require_same(self._facts(datasets), _OWN_TO_EACH_MACHINE)
        peers.start_group(self.gpus, (self.values.get("dist_params") or {}).get("backend"))

    def _facts(self, datasets: Mapping[str, Any]) -> Values:
        device = torch.device("cuda" if self.gpus else "cpu")
        facts = without(self.values, self.unused) | {"the device": device.type}
        if self.ours and self.training:
            facts["the precision"] = precision_on(device, self.values["train"]["precision"])
        for key, dataset in datasets.items():
            facts[f"the number of pictures in datasets:{key}"] = len(dataset) if hasattr(dataset, "__len__") else None
            facts[f"the fingerprint of the files in datasets:{key}"] = fingerprint(dataset)
        return facts

    def basicsr_options(self) -> Values:
        """The options with the keys that BasicSR adds to them."""
        values, wanted = self.values, self.values.get("num_gpu", "auto")
        opt = values | {
            "dist": torch.distributed.is_initialized(),
            "rank": ranks.rank(),
            "world_size": ranks.world_size(),
            "num_gpu": min(self.gpus, 1 if self.ours else self.gpus if wanted == "auto" else wanted),
            "is_train": self.training,
            "auto_resume": self.args.auto_resume,
        }
        if opt.get("manual_seed") is None:
            opt["manual_seed"] = ranks.on_first(lambda: secrets.randbelow(2**31))
        opt["path"] = values["path"] | {key: str(folder) for key, folder in self.folders().items()}
        return opt

    def folders(self) -> dict[str, Path]:
        """By BasicSR's keys under `path`."""
        names = {"log": "", "visualization": "visualization"}
        if self.training:
            names |= {"experiments_root": "", "models": "models", "training_states": "training_states"}
        else:
            names |= {"results_root": ""}
        return {key: self.folder / name for key, name in names.items()}

    def keep_start(self, saved: Values) -> None:
        """A resume takes its weights from the checkpoint, so the keys that name a start stay those of the run's."""
        paths = self.values["path"]
        for key in sorted(key for key in paths | saved if key.startswith(("pretrain_", "param_key_", "strict_load_"))):
            if paths.get(key) not in (None, saved.get(key)):
                self.warnings.append(
                    f"Not used, since the run goes on from its checkpoint: path:{key} ({paths[key]}). "
                    "For a new start, give the run another name, or use --restart."
                )
            if key in saved:
                paths[key] = saved[key]
            else:
                del paths[key]

    def record(self, seed: int) -> str:
        """The text of `options.yml`."""
        command = " ".join(" ".join([os.path.basename(sys.argv[0]), *sys.argv[1:]]).splitlines())
        values = without(self.values, self.unused) | {"manual_seed": seed}
        return f"# {command}\n{yaml.safe_dump(values, sort_keys=False, default_flow_style=None)}"

    def write_record(self, text: str) -> None:
        ranks.on_first(lambda: write_text(self.folder / "options.yml", text))
