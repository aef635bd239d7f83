"""The face detector's loss, Eq. 1 to 4."""

import torch
from basicsr.utils.registry import LOSS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou

from supgan_arch.retinaface_arch import encode_boxes


def pseudo_huber(difference: Tensor, delta: float) -> Tensor:
    """Eq. 2, with the square and the root that the text has lost: (..., K) differences to (...)."""
    return (delta**2 * (torch.sqrt(1 + (difference / delta) ** 2) - 1)).sum(-1)


def focal(logits: Tensor, is_face: Tensor, alpha: float, gamma: float) -> Tensor:
    """Eq. 4: logits of background and face (..., 2), and the truth (...), to (...)."""
    log_background, log_face = logits.log_softmax(-1).unbind(-1)
    on_face = alpha * (gamma * log_background).exp() * log_face
    on_background = (1 - alpha) * (gamma * log_face).exp() * log_background
    return -torch.where(is_face, on_face, on_background)


def match_anchors(boxes: Tensor, anchors: Tensor, overlap: float) -> tuple[Tensor, Tensor]:
    """Which of the anchors (A, 4) answer for one of the boxes (N, 4), as (A,), and the offsets to it, (A, 4).

    Both are centres and sizes; boxes of no size are padding. A box also gets its best anchor, however poor.
    """
    iou = box_iou(*(box_convert(each, "cxcywh", "xyxy") for each in (boxes, anchors)))
    is_best = (iou == iou.amax(1, keepdim=True)) & (iou > 0)
    quality, nearest = (iou + is_best).max(0)
    is_face = quality >= overlap
    return is_face, encode_boxes(torch.where(is_face[:, None], boxes[nearest], anchors), anchors)


@LOSS_REGISTRY.register()
class FaceDetectionLoss(nn.Module):
    """The three terms that Eq. 1 adds, each divided by the number of anchors that lie on a face."""

    def __init__(
        self,
        loss_weight: float = 1.0,
        delta: float = 1.0,
        alpha: float = 0.25,
        gamma: float = 2.0,
        overlap: float = 0.35,
    ) -> None:
        super().__init__()
        if not (delta > 0 and 0 <= alpha <= 1 and gamma >= 0 and 0 < overlap <= 1):
            raise ValueError("needs delta > 0, alpha from 0 to 1, gamma of 0 or more, and overlap in (0, 1]")
        self.loss_weight, self.delta, self.alpha, self.gamma, self.overlap = loss_weight, delta, alpha, gamma, overlap

    def forward(self, offsets: Tensor, logits: Tensor, boxes: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """The network's offsets (B, A, 4) and logits (B, A, 2), against each picture's boxes (B, N, 4)."""
        matches = [match_anchors(each, anchors, self.overlap) for each in boxes]
        is_face, targets = (torch.stack(parts) for parts in zip(*matches, strict=True))
        terms = {
            "l_loc": is_face * pseudo_huber(offsets - targets, self.delta),
            "l_cls": is_face * F.cross_entropy(logits.mT, is_face.long(), reduction="none"),  # Eq. 3
            "l_box": focal(logits, is_face, self.alpha, self.gamma),
        }
        return {name: self.loss_weight * term.sum() / is_face.sum().clamp_min(1) for name, term in terms.items()}
