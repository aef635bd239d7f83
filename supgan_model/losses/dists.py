"""DISTS as a loss."""

from basicsr.utils.registry import LOSS_REGISTRY
from torch import Tensor, nn

from supgan_data.options import UserPath, Weight
from supgan_model.metrics.dists import StructureAndTexture
from supgan_model.options.registry import OURS


@LOSS_REGISTRY.register(suffix=OURS)
class DISTSLoss(nn.Module):
    """A batch's mean DISTS, times its weight. It accepts texture of the right kind in another place."""

    perceptual = True

    def __init__(self, loss_weight: Weight = 1, weights: UserPath | None = None) -> None:
        super().__init__()
        self.dists, self.weight = StructureAndTexture(weights), loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.weight * self.dists(output, target).mean()
