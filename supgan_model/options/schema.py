"""The option schema. It checks every option file, fills in the defaults, and yields docs/options.md."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from supgan_data.degradation.options import DegradationOptions, Everyday
from supgan_data.options import Block, Count, Number, Size, UserPath

from .recipe import (
    GANTraining,
    Training,
)


def folder_name(name: str) -> str:
    if name.strip(". ") == "" or any(character in name for character in "/\\\0"):
        raise ValueError("needs a plain folder name, without slashes")
    return name


Port = Annotated[int, Field(gt=0, lt=2**16), Number]
Typed = dict[str, Any]
"""A block whose other keys depend on its `type`."""


class Paths(Block):
    pretrain_network_g: UserPath | None = None
    """The generator to start from, or to test. `MFEBGenerator` also starts from ESRGAN, Real-ESRGAN and BSRGAN."""
    param_key_g: str | None = None
    """Which weights of that file; by default `params_ema`, or else `params`."""
    strict_load_g: bool = True
    """If false, weights that do not fit are named and left out."""
    pretrain_network_d: UserPath | None = None
    """The discriminator to start from."""
    param_key_d: str | None = None
    """As `param_key_g`."""
    strict_load_d: bool = True
    """As `strict_load_g`."""
    resume_state: UserPath | None = None
    """A `.state` file to go on from. `--auto_resume` finds the newest by itself."""


class Validation(Block):
    val_freq: Size = 5000
    """Steps between validations."""
    save_img: bool = False
    """Write the outputs under the run's `visualization/`."""
    precision: Literal["auto", "float32", "float16"] = "auto"
    """As `supgan upscale --precision`, whose engine runs the generator here too."""
    suffix: Annotated[str, AfterValidator(folder_name)] | None = None
    """In tests, added to the names of saved pictures."""
    metrics: dict[str, Typed | None] = Field(default={})
    """A name for each metric, with its `type` and options. The first, on the first set, picks `net_g_best.pth`."""
    pbar: bool = False
    """Has no effect."""


class Wandb(Block):
    project: str | None = None
    """Send the TensorBoard log to this Weights & Biases project."""
    resume_id: str | None = None
    """The run there to go on with."""


class Logging(Block):
    print_freq: Size = 100
    """Steps between log lines, which hold the means since the last."""
    save_checkpoint_freq: Size = 5000
    """Steps between checkpoints."""
    keep_checkpoints: Size | None = None
    """Delete all but this many numbered checkpoints. By default all are kept."""
    use_tb_logger: bool = True
    """Write a TensorBoard log under `tb_logger/`."""
    wandb: Wandb | None = None
    """Needs the `wandb` package."""


class Distribution(Block):
    backend: Literal["nccl", "gloo"] | None = None
    """NCCL on GPUs, unless this says `gloo`. Always gloo on a CPU."""
    port: Port | None = None
    """With `--launcher slurm`, unless `MASTER_PORT` is set. By default it follows from the job's number."""


class RunOptions(Block):
    name: Annotated[str, AfterValidator(folder_name)]
    """The run's folder under `experiments/` or `results/`."""
    model_type: str
    """`BHFTMModel`, `FaceDetectorModel`, or any other registered model, whose keys are then not checked."""
    num_gpu: Literal["auto"] | Count = "auto"
    """0 for the CPU. Each process uses one GPU."""
    manual_seed: Annotated[int, Field(ge=0, lt=2**31), Number] | None = None
    """Without one, a seed is drawn and saved."""
    datasets: dict[str, Typed | None]
    """`train`, and any number of `val` and `val_<x>`; in tests, `test_<x>`."""
    network_g: Typed | None = None
    """A registered `type` and its arguments. A test without it takes the architecture from the checkpoint."""
    path: Paths = Paths()
    train: Training | None = None
    val: Validation | None = None
    """How the validation or test sets are scored."""
    logger: Logging = Logging()
    dist_params: Distribution = Distribution()
    find_unused_parameters: bool = False
    """Has no effect: unused parameters are always allowed."""

    def problems(self) -> list[tuple[str, str]]:
        """(key, message) for values that disagree."""
        if self.train is None:
            return []
        found = []
        schedule = self.train.scheduler
        cosine = schedule.type == "CosineAnnealingRestartLR"
        if len(schedule.restart_weights) != len(schedule.periods if cosine else schedule.restarts):
            found.append(
                ("train:scheduler:restart_weights", f"needs one for each of {'periods' if cosine else 'restarts'}")
            )
        if cosine and not schedule.eta_min and self.train.total_iter > (end := sum(schedule.periods)) > 0:
            found.append(
                (
                    "train:scheduler:periods",
                    f"end at step {end}, and the rate would be 0 from there to total_iter. Add a period",
                )
            )
        if self.logger.wandb and self.logger.wandb.project:
            if not self.logger.use_tb_logger:
                found.append(("logger:wandb:project", "needs use_tb_logger: true"))
            if find_spec("wandb") is None:
                found.append(("logger:wandb:project", "needs the wandb package: pip install wandb"))
        if self.train.accumulate > (batch_size := self.batch_size or self.train.accumulate):
            found.append(
                ("train:accumulate", f"{self.train.accumulate} is more than batch_size_per_gpu ({batch_size})")
            )
        return found

    @property
    def batch_size(self) -> int | None:
        size = (self.datasets.get("train") or {}).get("batch_size_per_gpu")
        return size if isinstance(size, int) else None


class BHFTMOptions(DegradationOptions, RunOptions):
    high_order_degradation: bool = True
    """False says that the training set has ready-made inputs, which are then required."""
    queue_size: Count = 180
    """Pairs in the pool that mixes batches; 0 for none."""
    l1_gt_usm: bool | None = None
    """The pixel loss compares with the sharpened ground truth. By default only if `gt_usm` is set."""
    percep_gt_usm: bool = False
    """The same for the perceptual loss."""
    gan_gt_usm: bool = False
    """The same for the discriminator."""
    network_d: Typed | None = None
    """As `network_g`."""
    train: GANTraining | None = None
    """The recipe. A test needs none."""

    @property
    def ready_made(self) -> bool:
        """Whether the training set brings its own inputs."""
        return bool((self.datasets.get("train") or {}).get("dataroot_lq"))

    def problems(self) -> list[tuple[str, str]]:
        found = super().problems()
        if (train := self.train) is None:
            return found
        if self.batch_size and 0 < self.queue_size < self.batch_size and not self.ready_made:
            found.append(("queue_size", f"{self.queue_size} is less than batch_size_per_gpu ({self.batch_size})"))
        if self.mild_prob and self.degradation != "realesrgan":
            found.append(("mild_prob", f"applies only to degradation: realesrgan, not {self.degradation}"))
        if self.everyday != Everyday() and self.degradation != "everyday":
            found.append(("everyday", f"applies only to degradation: everyday, not {self.degradation}"))
        if not self.high_order_degradation and not self.ready_made:
            found.append(("high_order_degradation", "false needs datasets:train:dataroot_lq"))
        if not train.losses:
            found.append(("train", "needs a loss, such as pixel_opt, perceptual_opt or gan_opt"))
        needs = (
            ("bhftm_opt", train.pixel_opt, "train:pixel_opt"),
            ("gan_opt", self.network_d, "network_d"),
            ("feature_matching_opt", train.gan_opt, "train:gan_opt"),
            ("ldl_opt", train.ema_decay, "train:ema_decay"),
        )
        return found + [
            (f"train:{key}", f"needs {name}") for key, has, name in needs if getattr(train, key) and not has
        ]
