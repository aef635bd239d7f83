"""The schema of a run that fine-tunes the face detector."""

from typing import Annotated, Literal

from pydantic import Field

from supgan_data.options import Block, Number, Positive, Probability, Weight

from .recipe import Training
from .schema import RunOptions


class DetectionLoss(Block):
    type: Literal["FaceDetectionLoss"] = "FaceDetectionLoss"
    loss_weight: Weight = 1
    """A factor on this loss."""
    delta: Positive = 1
    """δ of Eq. 2, where the loss on a box's offsets turns from square to linear."""
    alpha: Probability = 0.25
    """α of Eq. 4, the weight of anchors on a face."""
    gamma: Weight = 2
    """γ of Eq. 4."""
    overlap: Annotated[float, Field(gt=0, le=1), Number] = 0.35
    """The IoU from which an anchor lies on a face."""


class DetectorTraining(Training):
    detection_opt: DetectionLoss = DetectionLoss()
    landmark_weight: Weight = 1
    """Of a loss that holds the landmarks to the starting detector's. Box files have none, and alignment needs them."""


class DetectorOptions(RunOptions):
    train: DetectorTraining | None = None
    """The recipe."""

    def problems(self) -> list[tuple[str, str]]:
        found, network = super().problems(), self.network_g or {}
        if self.train is None:
            found.append(("model_type", "FaceDetectorModel is scored while it trains, on datasets:val"))
        if network.get("type") != "RetinaFaceDetector":
            found.append(("network_g:type", "needs RetinaFaceDetector"))
        if network.get("backbone") == "resnet50" and not self.path.pretrain_network_g:
            found.append(("path:pretrain_network_g", "needs facexlib's detection_Resnet50_Final.pth"))
        if self.val and self.val.metrics:
            found.append(("val:metrics", "a detector's metrics are fixed. Remove this block"))
        others = (key for key, block in self.datasets.items() if block and block.get("type") != "FaceBoxDataset")
        return found + [(f"datasets:{key}:type", "needs FaceBoxDataset") for key in others]
