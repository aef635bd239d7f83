"""The face detector of §4.1, a single-shot multibox detector on a feature pyramid: facexlib's RetinaFace."""

import warnings
from functools import lru_cache
from typing import Literal

import torch
from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn

Backbone = Literal["mobile0.25", "resnet50"]
# What the published weights were trained with: each level's stride and anchor sides, and the units of the offsets.
_LEVELS = ((8, (16, 32)), (16, (64, 128)), (32, (256, 512)))
_CENTRE_UNIT, _SIZE_UNIT = 0.1, 0.2
_MEAN_BGR = (104.0, 117.0, 123.0)


@ARCH_REGISTRY.register()
def RetinaFaceDetector(backbone: Backbone = "mobile0.25") -> nn.Module:
    """facexlib's own network, so that its published weights load as they are.

    It maps `detector_input` to each anchor's box offsets (B, A, 4), logits of background and face (B, A, 2) and
    landmark offsets (B, A, 10).
    """
    from facexlib.detection.retinaface import RetinaFace

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # it asks torchvision for a ResNet in a deprecated way
        return RetinaFace(backbone, phase="train", device="cpu")


def detector_input(pixels: Tensor) -> Tensor:
    """RGB levels from 0 to 255, (B, H, W, 3), to the network's input, (B, 3, H, W)."""
    return (pixels.flip(-1) - torch.tensor(_MEAN_BGR, device=pixels.device)).permute(0, 3, 1, 2)


@lru_cache(maxsize=8)
def anchors(height: int, width: int) -> Tensor:
    """(A, 4): centre x, centre y, width and height in pixels, in the order of the network's outputs."""
    levels = []
    for stride, sides in _LEVELS:
        rows, columns = (torch.arange(0, size, stride) + stride / 2 for size in (height, width))
        y, x, side = torch.meshgrid(rows, columns, torch.tensor(sides).float(), indexing="ij")
        levels.append(torch.stack((x, y, side, side), -1).view(-1, 4))
    return torch.cat(levels)


def encode_boxes(boxes: Tensor, anchor: Tensor) -> Tensor:
    """Boxes in the anchors' form, (..., 4), to the offsets that the network predicts."""
    centre = (boxes[..., :2] - anchor[..., :2]) / anchor[..., 2:] / _CENTRE_UNIT
    return torch.cat((centre, (boxes[..., 2:] / anchor[..., 2:]).log() / _SIZE_UNIT), -1)


def decode_points(offsets: Tensor, anchor: Tensor) -> Tensor:
    """Offsets (N, 2K) from anchors (N, 4) to points (N, K, 2)."""
    return anchor[:, None, :2] + offsets.unflatten(1, (-1, 2)) * _CENTRE_UNIT * anchor[:, None, 2:]


def decode_boxes(offsets: Tensor, anchor: Tensor) -> Tensor:
    """The inverse of `encode_boxes`, for (N, 4)."""
    return torch.cat(
        (decode_points(offsets[:, :2], anchor)[:, 0], anchor[:, 2:] * (offsets[:, 2:] * _SIZE_UNIT).exp()), 1
    )
