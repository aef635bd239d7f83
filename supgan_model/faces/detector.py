"""Finding faces in pictures of any size."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import box_area, box_convert, nms

from supgan_arch.retinaface_arch import RetinaFaceDetector, anchors, decode_boxes, decode_points, detector_input
from supgan_data.errors import UserError
from supgan_data.pictures.resize import resize
from supgan_model.networks.download import find_weights
from supgan_model.networks.weight_files import read_weights

THRESHOLD = 0.9
_OVERLAP = 0.3
# The network knows faces of about 12 to 500 pixels. Pictures are brought within these longer sides, and searched again
# at a quarter of the size for as long as they could hold a larger face.
_SHORTEST, _LONGEST = 128, 2048
_LARGEST_FACE = 480
# A reduced search is trusted with faces from this height. Smaller ones have truer landmarks in the next finer search.
_SMALLEST_REDUCED = 48


@dataclass(frozen=True)
class Face:
    """Coordinates are (x, y) in pixels from the picture's top left corner."""

    box: np.ndarray
    """(4,): left, top, right, bottom."""
    landmarks: np.ndarray
    """(5, 2): the eyes, the nose and the corners of the mouth, the picture's left first."""
    score: float


def _search_sizes(height: int, width: int) -> list[tuple[int, int]]:
    longer = max(height, width)
    zooms = [min(max(longer, _SHORTEST), _LONGEST) / longer]
    while min(height, width) * zooms[-1] > _LARGEST_FACE:
        zooms.append(zooms[-1] / 4)
    return [(max(1, round(height * zoom)), max(1, round(width * zoom))) for zoom in zooms]


@dataclass(frozen=True)
class FaceDetector:
    net: nn.Module
    """A `RetinaFaceDetector` in evaluation mode."""
    threshold: float = THRESHOLD

    @torch.no_grad()
    def detect(self, images: Sequence[np.ndarray]) -> list[list[Face]]:
        """The faces in each (H, W, 3) uint8 RGB picture, largest first. Pictures of one size share a pass."""
        by_size = defaultdict(list)
        for index, image in enumerate(images):
            by_size[image.shape[:2]].append(index)
        found = [torch.empty(0, 15) for _ in images]
        for (height, width), indices in by_size.items():
            sizes = _search_sizes(height, width)
            for rows, columns in reversed(sizes):
                batch = np.stack([resize(images[index], height=rows, width=columns) for index in indices])
                to_picture = torch.tensor([width / columns, height / rows] * 7 + [1.0])
                for index, new in zip(indices, self._candidates(batch), strict=True):
                    if (rows, columns) != sizes[0]:
                        new = new[new[:, 3] - new[:, 1] >= _SMALLEST_REDUCED]
                    found[index] = torch.cat((found[index], _outside(_best(new * to_picture), found[index])))
        return [_largest_first(rows) for rows in found]

    def _candidates(self, batch: np.ndarray) -> list[Tensor]:
        """For each picture (N, 15): a box's corners, five landmarks and the score of each confident anchor."""
        pixels = torch.from_numpy(batch).to(next(self.net.parameters()).device)
        outputs = (output.cpu() for output in self.net(detector_input(pixels)))
        candidates = []
        for offsets, logits, points in zip(*outputs, strict=True):
            scores = (logits[:, 1] - logits[:, 0]).sigmoid()
            kept = (scores >= self.threshold).nonzero()[:, 0]
            anchor = anchors(*batch.shape[1:3])[kept]
            boxes = box_convert(decode_boxes(offsets[kept], anchor), "cxcywh", "xyxy")
            candidates.append(torch.cat((boxes, decode_points(points[kept], anchor).flatten(1), scores[kept, None]), 1))
        return candidates


def _best(candidates: Tensor) -> Tensor:
    return candidates[nms(candidates[:, :4], candidates[:, 14], _OVERLAP)]


def _outside(candidates: Tensor, faces: Tensor) -> Tensor:
    """The candidates that are not parts of these faces. In a face too large for it, the network sees several."""
    inner = candidates[:, None]
    shared = (inner[..., 2:4].minimum(faces[:, 2:4]) - inner[..., :2].maximum(faces[:, :2])).clamp_min(0).prod(-1)
    return candidates[(shared < box_area(candidates[:, :4])[:, None] / 4).all(1)]


def _largest_first(rows: Tensor) -> list[Face]:
    rows = rows[box_area(rows[:, :4]).argsort(descending=True)]
    return [Face(row[:4], row[4:14].reshape(5, 2), float(row[14])) for row in rows.numpy()]


def load_detector(path: str | Path | None, device: torch.device | str = "cpu") -> nn.Module:
    """RetinaFace with either of facexlib's backbones, in evaluation mode."""
    path = find_weights(path or "retinaface")
    state = read_weights(path)
    net = RetinaFaceDetector("resnet50" if "body.conv1.weight" in state else "mobile0.25")
    try:
        net.load_state_dict(state)
    except RuntimeError as error:
        raise UserError(f"{path}: these are not the weights of facexlib's RetinaFace face detector.") from error
    return net.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
