"""Finding faces in pictures of any size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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

from .alignment import alignment, scaling, translation, warp

THRESHOLD = 0.9
_OVERLAP = 0.3
# The network knows faces of about 12 to 500 pixels. Pictures are brought within these longer sides, and searched again
# at a quarter of the size for as long as they could hold a larger face.
_SHORTEST, _LONGEST = 128, 2048
_LARGEST_FACE = 480
# A reduced search is trusted with faces from this height. Smaller ones have truer landmarks in the next finer search.
_SMALLEST_REDUCED = 48
# Each face, and the best of the places that score at least _HINT, get a close look in all four directions, so
# many at a time.
_HINT, _LOOKS = 0.01, 12
_CLOSE_SIDE, _CLOSE_FACE, _ALIGNED_SIDE = 96, 56, 192
_TURNED_THRESHOLD = 0.98  # stricter, since four looks at every hint give chance many tries
_QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])  # as np.rot90 turns


@dataclass(frozen=True)
class Face:
    """Coordinates are (x, y) in pixels from the picture's top left corner."""

    box: np.ndarray
    """(4,): left, top, right, bottom."""
    landmarks: np.ndarray
    """(5, 2): the eyes, the nose and the corners of the mouth, the left first as seen upright."""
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
        found, hints = ([torch.empty(0, 15) for _ in images] for _ in range(2))
        for (height, width), indices in by_size.items():
            sizes = _search_sizes(height, width)
            for rows, columns in reversed(sizes):
                batch = np.stack([resize(images[index], height=rows, width=columns) for index in indices])
                to_picture = torch.tensor([width / columns, height / rows] * 7 + [1.0])
                for index, new in zip(indices, self._candidates(batch), strict=True):
                    if (rows, columns) != sizes[0]:
                        new = new[new[:, 3] - new[:, 1] >= _SMALLEST_REDUCED]
                    new = _best(new * to_picture)
                    sure = new[:, 14] >= self.threshold
                    found[index] = torch.cat((found[index], _outside(new[sure], found[index])))
                    hints[index] = torch.cat((hints[index], new[~sure]))
        return [_largest_first(self._with_turned(*each)) for each in zip(images, found, hints, strict=True)]

    def _with_turned(self, image: np.ndarray, faces: Tensor, hints: Tensor) -> Tensor:
        """Of a face on its side or upside down, the network gives only a hint, or the landmarks of an upright one."""
        places = torch.cat((faces, _best(_outside(hints, faces))))
        turned = torch.empty(0, 15)
        for start in range(0, len(places), _LOOKS):
            new = list(self._look_closely(image, places[start : start + _LOOKS, :4]))
            turned = torch.cat((turned, *new))
            if not new and start + _LOOKS // 2 >= len(faces):
                break  # the weaker hints promise still less
        turned = _best(turned)
        for face in turned:
            self._refine_landmarks(image, face)
        return torch.cat((_outside(faces, turned), turned))

    def _refine_landmarks(self, image: np.ndarray, face: Tensor) -> None:
        """In place, from the aligned crop. A close look is too coarse for them."""
        to_crop = alignment(face[4:14].view(5, 2).numpy(), _ALIGNED_SIDE)
        (rows,) = self._candidates(warp(image, to_crop, _ALIGNED_SIDE, _ALIGNED_SIDE)[None])
        if (best := _surest_around(rows, _ALIGNED_SIDE / 2)) is not None and best[14] >= self.threshold:
            face[4:14] = torch.from_numpy(_mapped_back(best[4:14], to_crop).ravel())

    def _look_closely(self, image: np.ndarray, boxes: Tensor) -> Iterator[Tensor]:
        """(1, 15) for each of the boxes in which a face is surest after a quarter, half or three-quarter turn."""
        middle = _CLOSE_SIDE / 2
        to_views = [_to_view(*box) for box in boxes.tolist()]
        views = [warp(image, translation(middle, middle) @ to_view, _CLOSE_SIDE, _CLOSE_SIDE) for to_view in to_views]
        seen = self._candidates(np.stack([np.rot90(view, turns) for view in views for turns in range(4)]))
        for index, to_view in enumerate(to_views):
            best, best_turns, score = None, 0, max(self.threshold, _TURNED_THRESHOLD)
            for turns, rows in enumerate(seen[4 * index : 4 * index + 4]):
                if (face := _surest_around(rows, middle)) is not None and face[14] > score:
                    best, best_turns, score = face, turns, float(face[14])
            if best is not None and best_turns:
                points = _mapped_back(best[:14] - middle, np.linalg.matrix_power(_QUARTER_TURN, best_turns) @ to_view)
                points[:2].sort(axis=0)  # the box's corners have changed places
                yield torch.tensor([[*points.ravel(), score]], dtype=torch.float32)

    def _candidates(self, batch: np.ndarray) -> list[Tensor]:
        """For each picture (N, 15): a box's corners, five landmarks and the score of each anchor with a hint."""
        pixels = torch.from_numpy(batch).to(next(self.net.parameters()).device)
        outputs = (output.cpu() for output in self.net(detector_input(pixels)))
        candidates = []
        for offsets, logits, points in zip(*outputs, strict=True):
            scores = (logits[:, 1] - logits[:, 0]).sigmoid()
            kept = (scores >= min(self.threshold, _HINT)).nonzero()[:, 0]
            anchor = anchors(*batch.shape[1:3])[kept]
            boxes = box_convert(decode_boxes(offsets[kept], anchor), "cxcywh", "xyxy")
            candidates.append(torch.cat((boxes, decode_points(points[kept], anchor).flatten(1), scores[kept, None]), 1))
        return candidates


def _to_view(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Brings a box's middle to the origin, and the box to the size of a close look."""
    zoom = _CLOSE_FACE / max(right - left, bottom - top, 1)
    return scaling(zoom, zoom) @ translation(-(left + right) / 2, -(top + bottom) / 2)


def _mapped_back(coordinates: Tensor, transform: np.ndarray) -> np.ndarray:
    """(N, 2): the points that `transform` brings to x, y, x, y and so on."""
    back = np.linalg.inv(transform)
    return coordinates.view(-1, 2).numpy() @ back[:2, :2].T + back[:2, 2]


def _surest_around(candidates: Tensor, middle: float) -> Tensor | None:
    around = candidates[((candidates[:, :2] < middle) & (candidates[:, 2:4] > middle)).all(1)]
    return around[around[:, 14].argmax()] if len(around) else None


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
