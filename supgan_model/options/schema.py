"""The option schema. It checks every option file, fills in the defaults, and yields docs/options.md."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from supgan_data.degradation.options import DegradationOptions
from supgan_data.options import Block, Count, Number, Positive, Probability, Size, UserPath, Weight


def _folder_name(name: str) -> str:
    if name.strip(". ") == "" or any(character in name for character in "/\\\0"):
        raise ValueError("needs a plain folder name, without slashes")
    return name


Fraction = Annotated[float, Field(ge=0, lt=1), Number]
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


class Optimiser(Block):
    type: Literal["Adam", "AdamW"] = "Adam"
    lr: Weight = 1e-4
    """The learning rate before the schedule."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """The decay of the two moments."""
    weight_decay: Weight = 0
    """As in PyTorch's optimiser of that `type`."""


class Schedule(Block):
    type: Literal["MultiStepLR", "MultiStepRestartLR", "CosineAnnealingRestartLR"] = "MultiStepLR"
    milestones: list[Count] = Field(default=[])
    """Multi-step: the steps after which the rate is multiplied by `gamma`."""
    gamma: Positive = 0.1
    """Multi-step: the factor at each milestone."""
    restarts: list[Count] = Field(default=[0], min_length=1)
    """Multi-step: the steps at which the rate starts again."""
    periods: list[Size] = Field(default=[])
    """Cosine: the length of each descent."""
    restart_weights: list[Weight] = Field(default=[1])
    """The share of `lr` at which each restart or period begins."""
    eta_min: Weight = 0
    """Cosine: the rate at the end of a period."""


class PixelLoss(Block):
    type: Literal["L1Loss", "MSELoss", "CharbonnierLoss"] = "L1Loss"
    loss_weight: Weight = 1
    """α, or with BHFTM a factor on it."""
    reduction: Literal["mean"] = "mean"
    """The only choice."""


class BHFTM(Block):
    threshold: Probability = 0.2
    """Samples with a larger edge share get no pixel loss (Eq. 3)."""
    gain: Weight = 10
    """The others get `gain` × (1 − p)."""
    floor: Weight | None = None
    """The least α: by default 0, or 1 in a recipe with no perceptual loss."""


class PerceptualLoss(Block):
    type: Literal["PerceptualLoss"] = "PerceptualLoss"
    layer_weights: dict[str, Weight] = Field(min_length=1)
    """A weight for each VGG layer. In VGG16, `conv3_4` and the like mean the last layer of that stage."""
    vgg_type: Literal["vgg11", "vgg13", "vgg16", "vgg19"] = "vgg19"
    weights: UserPath | None = None
    """A Hugging Face model's name, or a file with torchvision's keys. By default `timm/<vgg_type>.tv_in1k`."""
    perceptual_weight: Weight = 1
    """β."""
    style_weight: Weight = 0
    """The weight of a loss on the layers' Gram matrices."""
    criterion: Literal["l1", "l2"] = "l1"
    use_input_norm: bool = True
    """Normalise by ImageNet's mean and deviation."""
    range_norm: Literal[False] = False
    """Pictures are always in [0, 1]."""


class GANLoss(Block):
    type: Literal["GANLoss"] = "GANLoss"
    gan_type: Literal["vanilla", "lsgan", "hinge", "wgan_softplus"] = "vanilla"
    relativistic: bool = False
    """Judge each picture against the mean of the other kind (Eq. 2)."""
    loss_weight: Weight = 0.1
    """γ."""
    real_label_val: float = 1
    """The discriminator's target for real pictures."""
    fake_label_val: float = 0
    """Its target for generated ones."""


class WeightedLoss(Block):
    loss_weight: Weight = 1
    """A factor on this loss."""


class LPIPSLoss(WeightedLoss):
    weights: UserPath | None = None
    """A VGG16, named as in `perceptual_opt`."""


class Training(Block):
    total_iter: Size
    """The number of steps."""
    optim_g: Optimiser = Optimiser()
    scheduler: Schedule = Schedule()
    warmup_iter: Annotated[int, Field(ge=-1), Number] = -1
    """The learning rate rises in a line over this many steps."""
    ema_decay: Fraction = 0
    """Of the averaged generator, which is validated and tested; 0 for none. Early steps use (1 + t) / (10 + t)."""
    accumulate: Size = 1
    """Run each batch in this many parts, to save memory."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of the networks. `auto` is bfloat16 where the device computes in it. Weights and losses stay float32."""
    compile: Literal["auto"] | bool = "auto"
    """Compile the networks. `auto` does on CUDA, when 5,000 steps or more remain."""
    cuda_graph: bool = True
    """Replay the step from a CUDA graph, if its networks allow that."""


class GANTraining(Training):
    optim_d: Optimiser = Optimiser()
    pixel_opt: PixelLoss | None = None
    """The loss on pixel values."""
    bhftm_opt: BHFTM | None = None
    """Set α for each sample from its edge share. `{}` gives the paper's values."""
    perceptual_opt: PerceptualLoss | None = None
    """The loss on VGG's features."""
    lpips_opt: LPIPSLoss | None = None
    """LPIPS as a perceptual loss, which sharpens sooner in short runs. Not in the papers."""
    gan_opt: GANLoss | None = None
    """Without it, `network_d` is not built."""
    feature_matching_opt: WeightedLoss | None = None
    """L1 between the discriminator's features of real and generated pictures."""
    grid_opt: WeightedLoss | None = None
    """Against the grid pattern that sub-pixel upsamplers make in short GAN runs. Not in the papers."""
    net_d_iters: Size = 1
    """The generator is updated once in this many steps."""
    net_d_init_iters: Count = 0
    """The generator waits for this many steps."""


class Validation(Block):
    val_freq: Size = 5000
    """Steps between validations."""
    save_img: bool = False
    """Write the outputs under the run's `visualization/`."""
    suffix: Annotated[str, AfterValidator(_folder_name)] | None = None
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
    port: Size = 29500
    """With `--launcher slurm`, unless `MASTER_PORT` is set."""


class RunOptions(Block):
    name: Annotated[str, AfterValidator(_folder_name)]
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
        if self.train.accumulate > (batch_size := self.batch_size or self.train.accumulate):
            found.append(
                ("train:accumulate", f"{self.train.accumulate} is more than batch_size_per_gpu ({batch_size})")
            )
        return found

    def fetch_default_start(self) -> None:
        """Get the weights, if any, that a new run starts from when it names none."""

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

    def problems(self) -> list[tuple[str, str]]:
        found = super().problems()
        if (train := self.train) is None:
            return found
        data = self.datasets.get("train") or {}
        if self.batch_size and 0 < self.queue_size < self.batch_size:
            found.append(("queue_size", f"{self.queue_size} is less than batch_size_per_gpu ({self.batch_size})"))
        if self.mild_prob and self.degradation != "realesrgan":
            found.append(("mild_prob", f"applies only to degradation: realesrgan, not {self.degradation}"))
        if not self.high_order_degradation and not data.get("dataroot_lq"):
            found.append(("high_order_degradation", "false needs datasets:train:dataroot_lq"))
        if not (train.pixel_opt or train.perceptual_opt or train.lpips_opt or train.gan_opt):
            found.append(("train", "needs a loss: pixel_opt, perceptual_opt, lpips_opt or gan_opt"))
        needs = (
            ("bhftm_opt", train.pixel_opt, "train:pixel_opt"),
            ("gan_opt", self.network_d, "network_d"),
            ("feature_matching_opt", train.gan_opt, "train:gan_opt"),
        )
        return found + [
            (f"train:{key}", f"needs {name}") for key, has, name in needs if getattr(train, key) and not has
        ]
