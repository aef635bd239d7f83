"""The schema of the `train` block."""

from typing import Annotated, Literal

from pydantic import Field

from supgan_data.options import Block, Count, Number, Positive, Probability, Size, UserPath, Weight

Fraction = Annotated[float, Field(ge=0, lt=1), Number]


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
