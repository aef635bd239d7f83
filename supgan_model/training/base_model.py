"""What every model of ours shares: optimisers, EMA, saving, resuming, and stopping safely."""

import copy
import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger
from torch import Tensor, nn

from supgan_data.batching.seeding import NETWORKS, derive_seed
from supgan_data.degradation.draws import to_device
from supgan_data.errors import UserError
from supgan_model import ranks
from supgan_model.hardware import fast_convolutions, plain_convolutions
from supgan_model.losses import Losses
from supgan_model.networks.build import build_network, load_start, load_state
from supgan_model.networks.layout import place
from supgan_model.options.files import Values
from supgan_model.options.schema import Paths, RunOptions
from supgan_model.scoring.records import SetScores

from .checkpoints import Checkpoints, Content, load_checkpoint, on_cpu, write_file
from .compiling import compile_network, precision_on, uses_compiler
from .exactness import inexactness, same_kind_of_state
from .fallbacks import Fallbacks
from .gradients import Batch, Gradients
from .optimisers import build_optimiser
from .schedule import ema_decay, learning_rate
from .stats import Stats
from .validation import Validator

STEPS_BETWEEN_CHECKS = 10
"""On a GPU, where each check waits for the device."""
_PRECISIONS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_SMALLEST_LOSS_SCALE = 2**-16


class Stopped(Exception):
    """The run was asked to stop, and has saved."""


class ResumableModel[OptionsT: RunOptions](BaseModel):
    """A subclass builds its networks with `add_network`, calls `prepare_training`, and has a `make_batch`."""

    Options: type[OptionsT]

    def __init__(self, opt: Values) -> None:
        super().__init__(opt)
        self.device = torch.device("cuda" if opt["num_gpu"] and torch.cuda.is_available() else "cpu")
        # BasicSR adds its own keys to the options. The launcher has already refused any other unknown ones.
        values = {key: value for key, value in opt.items() if key in self.Options.model_fields}
        values["path"] = {key: value for key, value in opt["path"].items() if key in Paths.model_fields}
        self.options = self.Options.model_validate(values)
        self.seed = self.options.manual_seed or 0
        self.networks: dict[str, nn.Module] = {}
        self.ema: nn.Module | None = None
        self.batch: Batch = {}
        self.step = self.saved_step = 0
        self.stop_requested = self.starts_trained = self.has_results = False
        self.log = get_root_logger()

    def add_network(self, label: str, network: nn.Module | None = None) -> nn.Module:
        """Build `network_<label>` unless it is given, load its starting weights, and move it to the device."""
        path = getattr(self.options.path, f"pretrain_network_{label}")
        if label == "g":
            self.starts_trained = bool(path) or network is not None
        network = build_network(getattr(self.options, f"network_{label}")) if network is None else network
        if path and not self.opt.get("start_iter"):
            self.log.info(f"network_{label} starts from {path}.")
            for misfit in load_start(network, self.options.path, label):
                self.log.warning(f"{path}: {misfit}.")
        self.networks[label] = place(network, self.device)
        ranks.copy_from_first(network)
        self.log.info(f"network_{label}: {sum(p.numel() for p in network.parameters()):,} parameters.")
        return network

    def prepare_training(self, objective: Callable[[Batch], tuple[Losses, Losses]], *frozen: nn.Module) -> None:
        """`objective` gives a loss for each network's label, and values to log. It also runs `frozen` networks."""
        assert self.options.train is not None
        self.recipe = self.options.train
        for label, network in self.networks.items():
            if not any(weight.requires_grad for weight in network.parameters()):
                raise UserError(f"network_{label}: {type(network).__name__} has no weights to train.")
        if self.recipe.ema_decay:
            self.ema = copy.deepcopy(self.networks["g"]).eval().requires_grad_(False)
            self._averaged, self._current = (list(n.state_dict().values()) for n in (self.ema, self.networks["g"]))
        self.precision = precision_on(self.device, self.recipe.precision)
        compiled = []
        if uses_compiler(self.recipe, self.device, self.recipe.total_iter - self.opt.get("start_iter", 0)):
            compiled = [*self.networks.values(), *frozen]
        for network in compiled:
            compile_network(network, self.precision == "bf16")
        self.log.info(f"Training on {self.device}, in {_PRECISIONS[self.precision]}{', compiled' if compiled else ''}.")
        trained = self.networks.values()
        kernels = plain_convolutions(self.device) if compiled else fast_convolutions(self.device, frozen, trained)
        self.gradients = Gradients(
            objective,
            self.networks,
            self.recipe.accumulate,
            bfloat16=self.precision == "bf16",
            float16=self.precision == "fp16",
            cuda_graph=self.recipe.cuda_graph,
            kernels=kernels,
        )
        asked = [key for key in ("compile", "precision") if getattr(self.recipe, key) != "auto"]
        self.fallbacks = Fallbacks(self.gradients, compiled, asked)
        for label, parameters in self.gradients.parameters.items():
            optimiser = build_optimiser(getattr(self.recipe, f"optim_{label}"), parameters)
            if not type(optimiser).__module__.startswith("torch."):
                # A subclass of a fused optimiser inherits the promise to skip overflows itself, and may not keep it.
                optimiser._step_supports_amp_scaling = False  # type: ignore[attr-defined]
            self.optimizers.append(optimiser)

        run = self.opt["path"]["experiments_root"]
        self.checkpoints, self.stats = Checkpoints(run), Stats(run)
        scored = self.networks["g"] if self.ema is None else self.ema
        self.validator = Validator(self, scored, run, self.options.val.precision if self.options.val else None)
        self._log_sums: Tensor | None = None
        self._log_steps = 0
        self._skipped: set[str] = set()
        self._to_name: set[str] = set()

    # ---- One step, in the order of BasicSR's calls

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        # The last step has been logged, saved and validated, so this is the place to stop.
        due = self.device.type == "cpu" or self.step % STEPS_BETWEEN_CHECKS == 0
        if (due or (self.stop_requested and ranks.world_size() == 1)) and self._check():
            self._stop()
        for label, optimiser in zip(self.networks, self.optimizers, strict=True):
            base = getattr(self.recipe, f"optim_{label}").lr
            rate = learning_rate(base, self.recipe.scheduler, self.recipe.warmup_iter, current_iter)
            optimiser.param_groups[0]["lr"] = rate

    def _stop(self) -> NoReturn:
        if not self.step:
            raise Stopped("Stopped before the first step.")
        self._save_checkpoint()
        raise Stopped(f"Stopped and saved after step {self.step}. Run again with --auto_resume to go on.")

    def feed_data(self, data: Mapping[str, Any]) -> None:
        self._note_skipped(data)
        self.batch = self.fallbacks.make_batch(partial(self.make_batch, data), self.options.batch_size or 1)

    def make_batch(self, data: Mapping[str, Any]) -> Batch:
        """From the loader's batch to the objective's, on the device."""
        raise NotImplementedError

    def _note_skipped(self, data: Mapping[str, Any]) -> None:
        """Have each file that the loader passed over named once."""
        reasons = {reason for lines in data.get("skipped", ()) for reason in lines.splitlines()}
        self._to_name |= reasons - self._skipped
        self._skipped |= reasons if ranks.rank() else set()

    def optimize_parameters(self, current_iter: int) -> None:
        self.step = current_iter
        seed = derive_seed(NETWORKS, self.seed, ranks.rank(), current_iter)  # for dropout and the like
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        log = self.fallbacks.compute(self.batch)
        self.gradients.average()
        self._log_sums = log.clone() if self._log_sums is None else self._log_sums.add_(log)
        self._log_steps += 1
        scaler = self.gradients.scaler  # it does nothing but in float16, where it skips a step that overflowed
        for label, optimiser in zip(self.networks, self.optimizers, strict=True):
            if self.updates(label):
                scaler.unscale_(optimiser)
                if self.recipe.grad_clip:
                    nn.utils.clip_grad_norm_(self.gradients.parameters[label], self.recipe.grad_clip)
                scaler.step(optimiser)
        scaler.update()
        if self.ema is not None:
            self._update_ema()

    def updates(self, label: str) -> bool:
        """Whether this step changes that network."""
        return True

    def _update_ema(self) -> None:
        """Buffers are averaged too: BatchNorm's statistics have to match the averaged weights."""
        pairs = [pair for pair in zip(self._averaged, self._current, strict=True) if pair[0].is_floating_point()]
        weight = 1 - ema_decay(self.recipe.ema_decay, self.step)
        torch._foreach_lerp_([average for average, _ in pairs], [current for _, current in pairs], weight)

    def get_current_log(self) -> dict[str, float]:
        """The means over all ranks and all steps since the last call."""
        self._check()
        assert self._log_sums is not None
        means = (ranks.mean(self._log_sums) / self._log_steps).tolist()
        self._log_sums, self._log_steps = None, 0
        log = dict(zip(self.gradients.log_keys, means, strict=True))
        if self.precision == "fp16":
            log["loss_scale"] = self.gradients.scaler.get_scale()
            if log["loss_scale"] < _SMALLEST_LOSS_SCALE:  # every step is being skipped
                raise self._diverged("A gradient")
        return log

    def _check(self) -> bool:
        """Fail if any rank's loss is not finite, and name newly skipped files. Returns whether any rank must stop."""
        flags = to_device(torch.tensor([self.stop_requested, bool(self._to_name), 0.0]), self.device)
        if self._log_sums is not None:
            flags[2] = self._log_sums.sum()
        stop, news, losses = ranks.mean(flags).tolist()
        if not math.isfinite(losses):
            raise self._diverged("A loss")
        if news:
            for reason in sorted(set().union(*ranks.gather(self._to_name)) - self._skipped):
                self.log.warning(f"Skipped {reason}")
                self._skipped.add(reason)
            self._to_name = set()
        return stop > 0

    def _diverged(self, what: str) -> UserError:
        kept = f"The checkpoint of step {self.saved_step} is untouched" if self.saved_step else "Nothing was saved"
        return UserError(
            f"{what} is not finite by step {self.step}, so training stops. {kept}. "
            "Try a lower learning rate, or train:precision=fp32."
        )

    # ---- Validation

    def score_set(self, dataset: Any, save_img: bool) -> SetScores:
        """Of the generator's weights as they are. All ranks call this. The first metric picks the best checkpoint."""
        raise NotImplementedError

    def enlarger(self) -> Callable[[Tensor], Tensor] | None:
        """What makes the pictures for TensorBoard, if this model makes any."""
        return None

    def validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool = False) -> None:
        if not self.is_train:
            scores = self.score_set(dataloader.dataset, save_img)
            self.log.info(f"{scores.name}:\n{scores.summary()}")
            ranks.on_first(lambda: scores.write(Path(self.opt["path"]["results_root"])))
            if saved := save_img and any(not image.error for image in scores.images):
                self.log.info(f"Its pictures are in {Path(self.opt['path']['visualization'], scores.name)}.")
            self.has_results |= bool(saved or scores.means)
            return
        try:
            with torch.compiler.set_stance("force_eager"):
                self.validator(dataloader.dataset, tb_logger, save_img)
        except CancelledError:  # a scheduler will not wait for it; a resume validates this step again
            self._stop()

    # ---- Saving and resuming

    def rank_state(self) -> Content:
        """What this rank alone knows and a resume needs."""
        return {}

    def load_rank_state(self, state: Content) -> None:
        """Take back what `rank_state` gave."""

    def network_files(self) -> dict[str, Content]:
        """What to save for each network. No file is replaced once anything has stopped being finite."""
        self._check()
        files: dict[str, Content] = {}
        for label, network in self.networks.items():
            versions = {"params": network, "params_ema": self.ema if label == "g" else None}
            files[label] = {
                key: {name: value.contiguous() for name, value in version.state_dict().items()}
                for key, version in versions.items()
                if version is not None
            }
            weights = [value for value in files[label]["params"].values() if value.is_floating_point()]
            if not torch.stack(torch._foreach_norm(weights)).isfinite().all():
                raise self._diverged("A weight")
            files[label] |= {"arch": _plain(getattr(self.options, f"network_{label}")), "iter": self.step}
        return files

    def _circumstances(self) -> Content:
        """What the weights depend on beside the options."""
        return {key: self.opt.get(key) for key in ("pictures", "fingerprint")} | {"precision": self.precision}

    def _save_checkpoint(self) -> None:
        if self.step == self.saved_step:
            return
        files = self.network_files()
        state = {
            "epoch": 0,  # the place in the data follows from the step
            "iter": self.step,
            "options": self.options.model_dump(mode="json"),
            "optimizers": [optimiser.state_dict()["state"] for optimiser in self.optimizers],
            "ranks": ranks.gather(on_cpu(self.rank_state())),
            "skipped": sorted(self._skipped),
            "scaler": self.gradients.scaler.state_dict(),
            "splits": ranks.gather(self.fallbacks.split),
        } | self._circumstances()

        def write() -> None:
            self.checkpoints.save(self.step, files, state)
            if keep := self.options.logger.keep_checkpoints:
                self.checkpoints.prune(keep)

        ranks.on_first(write)
        self.saved_step = self.step

    def save(self, epoch: int, current_iter: int) -> None:
        """BasicSR passes -1 at the end of training. That step gets a whole checkpoint too, so a run can be extended."""
        self._save_checkpoint()
        if current_iter == -1:
            for label, content in self.network_files().items():
                ranks.on_first(partial(write_file, self.checkpoints.network_path(label, "latest"), content))

    def resume_training(self, resume_state: Content) -> None:
        state = resume_state if "networks" in resume_state else load_checkpoint(self.opt["path"]["resume_state"])
        self.step = self.saved_step = state["iter"]
        source = f"The checkpoint of step {self.step}"
        if list(state["networks"]) != list(self.networks):
            raise UserError(f"{source} is of a recipe with other networks. Give this run another name.")
        for (label, network), optimiser, moments in zip(
            self.networks.items(), self.optimizers, state["optimizers"], strict=True
        ):
            load_state(network, state["networks"][label]["params"], source)
            key = f"optim_{label}"
            if same_kind_of_state(state["options"]["train"][key], getattr(self.recipe, key)):
                # The settings come from today's options, so that a changed learning rate is not silently ignored.
                optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
            else:
                self.log.warning(f"train:{key} starts afresh, since it keeps other running values than before.")
        if self.ema is not None:
            load_state(self.ema, state["networks"]["g"].get("params_ema") or state["networks"]["g"]["params"], source)
        self.load_rank_state(state["ranks"][ranks.rank()] if ranks.rank() < len(state["ranks"]) else {})
        if state.get("scaler") and self.precision == "fp16":
            self.gradients.scaler.load_state_dict(state["scaler"])
        if splits := state.get("splits"):
            self.fallbacks.take_over(splits[ranks.rank() % len(splits)])
        self._skipped = set(state["skipped"])

        if self.step == self.recipe.total_iter:
            self.log.warning(f"This run has already ended, at step {self.step}. To go on, raise train:total_iter.")
        elif changes := inexactness(state, self.options, self._circumstances()):
            self.log.warning(f"This resume is not exact: {'; '.join(changes)}.")
        asked_to_go_back = bool(self.opt["path"].get("resume_state"))  # and not sent back by a damaged checkpoint
        ranks.on_first(partial(self.checkpoints.rewind, self.step, with_best=asked_to_go_back))
        ranks.on_first(partial(self.stats.rewind, self.step))
        resume_state.update(networks=None, optimizers=None, ranks=None)  # BasicSR holds on to it for the whole run


def _plain(block: Any) -> Any:
    """Without the ordered dictionaries that BasicSR's own YAML loader makes."""
    return json.loads(json.dumps(block))
