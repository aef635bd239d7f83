"""Training steps against BasicSR's Real-ESRGAN models, with the same networks, batch, losses and photos."""

import copy
import ctypes
import gc
import itertools
import logging
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import supgan_compat  # noqa: F401

import torch
from basicsr.data import build_dataloader, build_dataset
from basicsr.data.data_sampler import EnlargedSampler
from basicsr.models import build_model, realesrgan_model, realesrnet_model
from basicsr.utils import get_root_logger, img_process_util
from torchvision.models import vgg

import supgan
import supgan_model  # noqa: F401
from supgan.commands.init import option_folder
from supgan.datasets.photos import Source
from supgan.datasets.tiles import Tiling, make_tiles
from supgan.process import keep_freed_memory
from supgan_data.batching.steps import StepBatches, stream
from supgan_data.degradation import CHAINS
from supgan_data.storage.threads import usable_cores
from supgan_model.hardware import computes_in_bfloat16
from supgan_model.options.files import read_options

Step = Callable[[], None]
Contender = Callable[[ExitStack], Step]
COMPACT = "network_g={type: SRVGGNetCompact, num_feat: 64, num_conv: 16, upscale: 4}"
COMMUNITY = {
    "SPAN": "{type: SPAN_spandrel, num_in_ch: 3, num_out_ch: 3, upscale: 4}",
    "RealPLKSR": "{type: RealPLKSR_spandrel, upscaling_factor: 4}",
    "SwinIR": "{type: SwinIR, upscale: 4, window_size: 8, embed_dim: 180, depths: [6, 6, 6, 6, 6, 6], "
    "num_heads: [6, 6, 6, 6, 6, 6], mlp_ratio: 2, upsampler: nearest+conv}",
}
L1_PHASE = ["train:gan_opt=~", "train:perceptual_opt=~"]
SUPGAN = ["network_g:type=MFEBGenerator", "four_patch=true", "train:bhftm_opt={}"]


class Bench:
    """The photos are 480 px PNG sub-images, as Real-ESRGAN advises. VGG19's weights are random."""

    def __init__(self, device: torch.device, scratch: Path) -> None:
        self.device, self.scratch = device, scratch
        self.on_gpu = device.type == "cuda"
        self.batch_size = 12 if self.on_gpu else 2
        get_root_logger().setLevel(logging.ERROR)
        photos = Source(str(Path(supgan.__file__).with_name("samples") / "photos"))
        make_tiles(photos, scratch / "photos", Tiling(480, 120, keep_all=True), lmdb=False)
        if not self.on_gpu:
            keep_freed_memory()  # as `basicsr train` does. The peers share the process, and so gain too
        self.vgg = vgg.make_layers(vgg.cfgs["E"])
        torch.save({f"features.{key}": value for key, value in self.vgg.state_dict().items()}, scratch / "vgg19.pth")

    def options(self, overrides: list[str]) -> dict[str, Any]:
        common = [
            f"datasets:train:dataroot_gt={self.scratch / 'photos'}",
            f"datasets:train:meta_info={self.scratch / 'photos' / 'meta_info.txt'}",
            f"datasets:train:batch_size_per_gpu={self.batch_size}",
            f"datasets:train:num_worker_per_gpu={max(1, min(12, usable_cores() - 2))}",
            f"path={{experiments_root: '{self.scratch}'}}",
            f"queue_size={(15 if self.on_gpu else 1) * self.batch_size}",  # full by the end of the warm-up
            f"num_gpu={int(self.on_gpu)}",
        ]
        opt = read_options(option_folder() / "ablation" / "realesrgan_origin.yml", common + overrides).values
        opt["datasets"]["train"] |= {"phase": "train", "scale": 4}
        return opt | {"is_train": True, "dist": False}

    def ours(self, overrides: list[str], train: bool = True) -> Contender:
        def start(cleanup: ExitStack) -> Step:
            opt = self.options([f"train:perceptual_opt:weights={self.scratch / 'vgg19.pth'}", *overrides])
            block = opt["datasets"]["train"]
            batches = StepBatches(build_dataset(block), self.batch_size, 0)
            loader = stream(batches, range(1, 10**9), block["num_worker_per_gpu"], self.on_gpu)
            return stepper(build_model(opt), cleanup.enter_context(closing(loader)), train)

        return start

    def peer(self, overrides: list[str], train: bool = True, tuned: bool = False) -> Contender:
        def start(cleanup: ExitStack) -> Step:
            opt = self.options(overrides)
            gan = bool(opt["train"]["gan_opt"])
            opt |= {"model_type": "RealESRGANModel_basicsr" if gan else "RealESRNetModel_basicsr"}
            opt |= {"gt_size": 256, "gt_usm": True}
            opt["network_g"]["type"] += "_basicsr" * (opt["network_g"]["type"] == "SRVGGNetCompact")
            opt["network_d"]["type"] += "_basicsr"
            opt["train"]["scheduler"] = {"type": "MultiStepLR", "milestones": [10**9]}
            (opt["train"]["gan_opt"] or {}).pop("relativistic", None)
            block = opt["datasets"]["train"]
            block |= {"type": "RealESRGANDataset_basicsr", "io_backend": {"type": "disk"}}
            dataset = build_dataset(block)
            loader = build_dataloader(dataset, block, sampler=EnlargedSampler(dataset, 1, 0, 10**4), seed=0)
            with patch.object(vgg, "vgg19", lambda pretrained: SimpleNamespace(features=copy.deepcopy(self.vgg))):
                model = build_model(opt)
            if tuned:
                _tune(model)
            return stepper(model, iter(loader), train)

        return start

    def race(self, work: str, contenders: dict[str, Contender], seconds: float) -> dict[str, Any]:
        """Warm each up, then time them in turn. A round is enough steps to use up what the workers have read ahead."""
        row: dict[str, Any] = {"work": work}
        torch.backends.cudnn.benchmark = True  # as BasicSR's pipeline sets it
        with ExitStack() as cleanup:
            cleanup.enter_context(self._peer_runs_here())
            steps = {}
            for name, start in contenders.items():
                held = self._reset_peak()
                steps[name] = start(cleanup)
                self._time(steps[name], 2 if self.on_gpu else 1)  # cuDNN tries out its workspaces here
                self._reset_peak()
                self._time(steps[name], 16 if self.on_gpu else 1)
                row[f"{name} memory"] = self._peak() - held
            row |= self._take_turns(steps, seconds)
            steps.clear()
        return row

    def _take_turns(self, steps: dict[str, Step], seconds: float) -> dict[str, float]:
        """The medians of rounds of about `seconds`, each as long as the one before it suggests."""
        times = {name: [self._time(step, 4 if self.on_gpu else 1)] for name, step in steps.items()}
        for _, (name, step) in itertools.product(range(3), steps.items()):
            times[name].append(self._time(step, max(1, round(seconds / times[name][-1]))))
        return {name: statistics.median(values[1:]) for name, values in times.items()}

    def _time(self, step: Step, count: int) -> float:
        begin = time.perf_counter()
        for _ in range(count):
            step()
        if self.on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - begin) / count

    def _reset_peak(self) -> int:
        """Returns the bytes in use."""
        gc.collect()
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        elif sys.platform == "linux":
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
        return self._peak()

    def _peak(self) -> int:
        if self.on_gpu:
            return torch.cuda.max_memory_allocated()
        found = sys.platform == "linux" and re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(found[1]) if found else 0

    @contextmanager
    def _peer_runs_here(self) -> Iterator[None]:
        """On a CPU, BasicSR's `.cuda()` calls have to do nothing, and its `filter2D` needs contiguous input."""
        with ExitStack() as patches:
            if not self.on_gpu:
                filter2d = img_process_util.filter2D
                for owner in (torch.Tensor, torch.nn.Module):
                    patches.enter_context(patch.object(owner, "cuda", lambda self: self))
                for module in (img_process_util, realesrgan_model, realesrnet_model):
                    patches.enter_context(patch.object(module, "filter2D", lambda x, k: filter2d(x.contiguous(), k)))
            yield


def stepper(model: Any, batches: Iterator[Any], train: bool = True) -> Step:
    counter = itertools.count(1)

    def step() -> None:
        model.step = (current := next(counter)) - 1
        if train:
            model.update_learning_rate(current)
        model.feed_data(next(batches))
        if train:
            model.optimize_parameters(current)

    return step


def _tune(model: Any) -> None:
    """What traiNNer-redux and neosr offer: bfloat16 autocast, channels-last and a compiled generator."""
    for name in ("net_g", "net_g_ema", "net_d", "cri_perceptual"):
        if getattr(model, name, None) is not None:
            getattr(model, name).to(memory_format=torch.channels_last)
    model.net_g.compile()
    model.optimize_parameters = torch.autocast(model.device.type, torch.bfloat16)(model.optimize_parameters)


def training_cases(device: torch.device, scratch: Path) -> Iterator[dict[str, Any]]:
    bench = Bench(device, scratch)
    seconds = 0.6 if bench.on_gpu else 2.0
    size = f"batch {bench.batch_size}"
    for work, overrides in (
        ("GAN step, RRDBNet", []),
        ("L1 step, RRDBNet", L1_PHASE),
        ("L1 step, compact", [*L1_PHASE, COMPACT]),
    ):
        contenders = {"ours": bench.ours(overrides), "stock": bench.peer(overrides)}
        if bench.on_gpu:
            contenders["tuned"] = bench.peer(overrides, tuned=True)
        elif computes_in_bfloat16(device):
            contenders["ours in float32"] = bench.ours([*overrides, "train:precision=fp32"])
        if not overrides:
            contenders["ours with MFEB, four-patch and BHFTM"] = bench.ours(SUPGAN)
        yield bench.race(f"{work}, {size}", contenders, seconds)
    for name, block in COMMUNITY.items():
        network = [f"network_g={block}"]
        contenders = {"ours": bench.ours(network), "stock": bench.peer(network)}
        yield bench.race(f"GAN step, {name}, {size}", contenders, seconds)


def pair_cases(device: torch.device, scratch: Path) -> Iterator[dict[str, Any]]:
    """BasicSR has only Real-ESRGAN's degradation, so that is the peer of each."""
    bench, overrides = Bench(device, scratch / "pairs"), [*L1_PHASE, COMPACT]
    contenders = {"ours": bench.ours([*overrides, "four_patch=true"], False), "stock": bench.peer(overrides, False)}
    for chain in CHAINS:
        if chain != "realesrgan":
            contenders[f"ours with {chain}"] = bench.ours(
                [*overrides, "four_patch=true", f"degradation={chain}"], False
            )
    yield bench.race(f"Making training pairs, batch {bench.batch_size}", contenders, 0.6 if bench.on_gpu else 3.0)
