"""The schema of the `train` block."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field
from pydantic_core import PydanticKnownError

from supgan_data.options import Block, Count, Number, Positive, Probability, Size, Weight

from .components import Loss, Optimiser

Fraction = Annotated[float, Field(ge=0, lt=1), Number]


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


class PixelLoss(Loss):
    type: str = "L1Loss"


class BHFTM(Block):
    threshold: Probability = 0.2
    """Samples with a larger edge share get no pixel loss (Eq. 3)."""
    gain: Weight = 10
    """The others get `gain` × (1 − p)."""
    floor: Weight | None = None
    """The least α: by default 0, or 1 in a recipe with no perceptual loss."""


class PerceptualLoss(Loss):
    type: str = "PerceptualLoss"


class LPIPSLoss(Loss):
    type: str = "LPIPSLoss"


class GANLoss(Loss):
    type: str = "GANLoss"
    relativistic: bool = False
    """Judge each picture against the mean of the other kind (Eq. 2)."""


class FeatureMatchingLoss(Loss):
    type: str = "FeatureMatchingLoss"


class GridLoss(Loss):
    type: str = "GridLoss"


def _names_a_loss(key: str) -> str:
    if not re.fullmatch(r"\w+_opt", key):
        raise PydanticKnownError("extra_forbidden")
    return key


class Training(Block):
    total_iter: Size
    """The number of steps."""
    optim_g: Optimiser = Field(default={}, validate_default=True)
    scheduler: Schedule = Schedule()
    warmup_iter: Annotated[int, Field(ge=-1), Number] = -1
    """The learning rate rises in a line over this many steps."""
    ema_decay: Fraction = 0
    """Of the averaged generator, which is validated and tested; 0 for none. Early steps use (1 + t) / (10 + t)."""
    grad_clip: Positive | None = None
    """Scale each network's gradient down to this norm, if it is longer."""
    accumulate: Size = 1
    """Run each batch in this many parts, to save memory. It rises by itself when memory runs out."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """Of the networks. `auto` is bfloat16 where the device computes in it, and float16 on older GPUs."""
    compile: Literal["auto"] | bool = "auto"
    """Compile the networks. `auto` does on CUDA, when 5,000 steps or more remain."""
    cuda_graph: bool = True
    """Replay the step from a CUDA graph, if its networks allow that."""


class GANTraining(Training):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Annotated[str, AfterValidator(_names_a_loss)], Loss | None]

    optim_d: Optimiser = Field(default={}, validate_default=True)
    pixel_opt: PixelLoss | None = None
    """The loss that BHFTM weights, sample by sample. Its `loss_weight` is α, or with BHFTM a factor on it."""
    bhftm_opt: BHFTM | None = None
    """Set α for each sample from its edge share. `{}` gives the paper's values."""
    perceptual_opt: PerceptualLoss | None = None
    """The loss on VGG's features."""
    lpips_opt: LPIPSLoss | None = None
    """LPIPS as a perceptual loss, which sharpens sooner in short runs. Not in the papers."""
    gan_opt: GANLoss | None = None
    """Without it, `network_d` is not built."""
    feature_matching_opt: FeatureMatchingLoss | None = None
    """L1 between the discriminator's features of real and generated pictures."""
    grid_opt: GridLoss | None = None
    """Against the grid pattern that sub-pixel upsamplers make in short GAN runs. Not in the papers."""
    ldl_opt: PixelLoss | None = None
    """A pixel loss on what the generator gets more wrong than its EMA does (LDL), as in BasicSR."""
    tone_opt: PixelLoss | None = None
    """A pixel loss on a few extra inputs of one flat colour, which should keep it up to their borders."""
    net_d_iters: Size = 1
    """The generator is updated once in this many steps."""
    net_d_init_iters: Count = 0
    """The generator waits for this many steps."""

    @property
    def losses(self) -> dict[str, Loss]:
        """Each `<name>_opt` block that is a loss, by its name."""
        return {key.removesuffix("_opt"): block for key, block in self if isinstance(block, Loss)}
