"""Tiny training runs through the real `basicsr` command, in this process or in their own."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import torch
from basicsr.utils import get_root_logger

import supgan
from supgan.basicsr_cli import main

CHECKOUT = Path(__file__).parents[2]
OPTIONS = CHECKOUT / "options"
SAMPLES = Path(supgan.__file__).with_name("samples") / "photos"
BASICSR = [sys.executable, "-m", "supgan.basicsr_cli"]
SPAWNING = [
    sys.executable,
    "-c",
    "import multiprocessing as m, supgan.basicsr_cli as c; m.set_start_method('spawn'); raise SystemExit(c.main())",
]
TINY = """\
name: tiny
model_type: BHFTMModel
scale: 4
num_gpu: 0
manual_seed: 3
queue_size: 6
l1_gt_usm: true
datasets:
  train:
    type: FourPatchDataset
    dataroot_gt: photos
    gt_size: 32
    batch_size_per_gpu: 2
    num_worker_per_gpu: 0
  val:
    type: ImageFolderDataset
    dataroot_gt: val
network_g: {type: MFEBGenerator, num_feat: 8, num_block: 1, num_grow_ch: 4}
network_d: {type: UNetDiscriminatorSN, num_in_ch: 3, num_feat: 4}
train:
  total_iter: 8
  ema_decay: 0.999
  optim_g: {lr: 1e-3}
  scheduler: {milestones: [6], gamma: 0.5}
  pixel_opt: {type: L1Loss}
  bhftm_opt: {}
  gan_opt: {relativistic: true}
val:
  val_freq: 4
  metrics:
    psnr: {type: calculate_psnr}
logger: {print_freq: 2, save_checkpoint_freq: 4, use_tb_logger: false}
"""


def write_photos(folder, count=5, size=(72, 64)):
    folder.mkdir(parents=True, exist_ok=True)
    for path in sorted(SAMPLES.iterdir())[:count]:
        cv2.imwrite(
            str(folder / f"{path.stem}.png"), cv2.resize(cv2.imread(str(path)), size, interpolation=cv2.INTER_AREA)
        )
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*flags, program=BASICSR):
    flags = flags or ("--nproc_per_node=2", f"--master_port={free_port()}")
    return [sys.executable, "-m", "torch.distributed.run", "--master_addr=127.0.0.1", *flags, "--no-python", *program]


def same(first, second):
    """Bit for bit, through dictionaries and lists."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(value, second[key]) for key, value in first.items())
    if isinstance(first, list):
        return len(first) == len(second) and all(map(same, first, second))
    return torch.equal(first, second) if isinstance(first, torch.Tensor) else first == second


class Run:
    def __init__(self, root):
        self.root, self.file, self.log = root, root / "tiny.yml", ""
        self.file.write_text(TINY)
        write_photos(root / "photos")
        write_photos(root / "val", 2, (40, 32))

    def arguments(self, overrides, resume=False, command="train", file=None, flags=()):
        flags = [*flags] + ["--auto_resume"] * resume + (["--force_yml", *overrides] if overrides else [])
        return [command, "-opt", str(file or self.file), *flags]

    def __call__(self, *overrides, **kwargs):
        """Returns the exit status, and leaves the log's text in `log`."""
        lines, logger, handler = [], get_root_logger(), logging.Handler()
        handler.emit = lambda record: lines.append(record.getMessage())
        logger.handlers, logger.level = [handler], logging.INFO
        logger.manager._clear_cache()
        try:
            return main(self.arguments(overrides, **kwargs))
        finally:
            logger.handlers, self.log = [], "\n".join(lines)

    def start(self, *overrides, launcher=BASICSR, env=None, **kwargs):
        output = open(self.root / f"output_{time.monotonic_ns()}.txt", "w+")  # noqa: SIM115
        process = subprocess.Popen(
            [*launcher, *self.arguments(overrides, **kwargs)],
            cwd=self.root,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
            start_new_session=True,
        )
        process.output = output
        return process

    def wait(self, process):
        try:
            return process.wait(300)
        finally:
            process.kill()
            with process.output as output:
                self.log = Path(output.name).read_text()

    def wait_for_step(self, process, step, name="tiny"):
        path, deadline = self.folder(name) / "stats.jsonl", time.monotonic() + 200
        while not (path.exists() and f'{{"iter": {step},' in path.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, Path(process.output.name).read_text()
            time.sleep(0.005)

    def folder(self, name="tiny"):
        return self.root / "experiments" / name

    def network(self, name="tiny", tag="latest", label="g"):
        return torch.load(self.folder(name) / "models" / f"net_{label}_{tag}.pth", weights_only=True)

    def state(self, step, name="tiny"):
        return torch.load(self.folder(name) / "training_states" / f"{step}.state", weights_only=True)

    def stats(self, name="tiny"):
        return [json.loads(line) for line in (self.folder(name) / "stats.jsonl").read_text().splitlines()]

    def ended_alike(self, first, second, step):
        """Both networks, the best one, the optimisers and every rank's pool."""
        files = [
            [self.network(name, tag, label) for tag, label in (("latest", "g"), ("latest", "d"), ("best", "g"))]
            for name in (first, second)
        ]
        states = [[self.state(step, name)[key] for key in ("optimizers", "ranks")] for name in (first, second)]
        return same(*files) and same(*states)
