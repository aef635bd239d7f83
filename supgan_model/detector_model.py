"""Fine-tuning the face detector of §4.1."""

import copy
from collections.abc import Mapping
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import torch
from basicsr.utils.registry import MODEL_REGISTRY
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from supgan_arch.retinaface_arch import anchors, detector_input
from supgan_data.degradation.draws import to_device
from supgan_data.errors import UserError
from supgan_data.face_box_dataset import FaceBoxDataset
from supgan_data.pictures.rgb import SampleReader

from . import ranks
from .faces.detector import FaceDetector, load_detector
from .inference.devices import arithmetic
from .losses import Losses
from .losses.detection import FaceDetectionLoss, pseudo_huber
from .options.detector import DetectorOptions
from .options.files import Values
from .scoring.records import ImageScores, MetricInfo, SetScores
from .training.base_model import ResumableModel
from .training.checkpoints import Content
from .training.gradients import Batch

_MATCH = 0.5


def count_matches(found: Tensor, truth: Tensor) -> Tensor:
    """[matches, their summed IoU, boxes found, true boxes] for corners (N, 4) and (M, 4). No box matches twice."""
    overlaps: list[float] = []
    iou = box_iou(found, truth)
    while iou.numel() and (best := float(iou.max())) >= _MATCH:
        row, column = divmod(int(iou.argmax()), len(truth))
        iou[row], iou[:, column] = 0, 0
        overlaps.append(best)
    return torch.tensor([len(overlaps), sum(overlaps), len(found), len(truth)], dtype=torch.float32)


@MODEL_REGISTRY.register()
class FaceDetectorModel(ResumableModel[DetectorOptions]):
    """BatchNorm keeps the starting detector's statistics, which small batches of one kind of photo would spoil."""

    Options = DetectorOptions

    def __init__(self, opt: Values) -> None:
        super().__init__(opt)
        has_start = self.options.path.pretrain_network_g or opt.get("start_iter")
        self.net_g = self.add_network("g", None if has_start else load_detector(None)).eval()
        self.teacher = copy.deepcopy(self.net_g).requires_grad_(False)
        assert self.options.train is not None
        self.landmark_weight = self.options.train.landmark_weight
        self.loss = FaceDetectionLoss(**self.options.train.detection_opt.model_dump(exclude={"type"}))
        self.anchors: Tensor | None = None
        self.prepare_training(self._objective)

    def make_batch(self, data: Mapping[str, Any]) -> Batch:
        image, boxes = (to_device(data[key], self.device) for key in ("image", "boxes"))
        if self.anchors is None:
            self.anchors = anchors(*image.shape[1:3]).to(self.device)
        return {"image": detector_input(image), "boxes": boxes}

    def _objective(self, batch: Batch) -> tuple[Losses, Losses]:
        offsets, logits, landmarks = (output.float() for output in self.net_g(batch["image"]))
        terms = self.loss(offsets, logits, batch["boxes"], self.anchors)
        if weight := self.landmark_weight:
            _, old_logits, old_landmarks = (output.float() for output in self.teacher(batch["image"]))
            on_face = old_logits.softmax(-1)[..., 1]
            drift = pseudo_huber(landmarks - old_landmarks, self.loss.delta)
            terms["l_landmarks"] = weight * (on_face * drift).sum() / on_face.sum().clamp_min(1)
        total = torch.stack(list(terms.values())).sum()
        return {"g": total}, {"l_total": total} | terms

    def rank_state(self) -> Content:
        return {} if ranks.rank() else {"teacher": self.teacher.state_dict()}

    def load_rank_state(self, state: Content) -> None:
        if "teacher" in state:
            self.teacher.load_state_dict(state["teacher"])
        ranks.copy_from_first(self.teacher)

    def score_set(self, dataset: FaceBoxDataset, save_img: bool) -> SetScores:
        """Of the detector as `supgan faces extract` runs it. In `iou`, each missed or false face counts as 0."""
        net = self.net_g if self.ema is None else self.ema
        images: list[ImageScores] = []
        counts = torch.zeros(4)
        for index in range(ranks.rank(), len(dataset), ranks.world_size()):
            if self.stop_requested:
                break
            images.append(ImageScores(dataset.samples[index][0].name))
            try:
                image, boxes = dataset.read(index, reader := SampleReader())
            except UserError as error:
                images[-1].error = str(error)
                continue
            images[-1].unread = reader.skipped
            with arithmetic():
                found = np.array([face.box for face in FaceDetector(net).detect([image])[0]], np.float32)
            counts += count_matches(torch.from_numpy(found).view(-1, 4), box_convert(boxes, "cxcywh", "xyxy"))
        shares = ranks.gather(images)
        images = ranks.on_first(lambda: [image for share in shares for image in share])
        if len(images) < len(dataset):
            raise CancelledError
        matches, overlap, claimed, true = (ranks.mean(counts.to(self.device)) * ranks.world_size()).tolist()
        values = {
            "iou": overlap / max(claimed + true - matches, 1),
            "precision": matches / max(claimed, 1),
            "recall": matches / max(true, 1),
        }
        metrics = {name: MetricInfo(False, {}, value=value) for name, value in values.items()}
        scores = SetScores(dataset.opt["name"], metrics, images, scale=1)
        for line in scores.omissions():
            self.log.warning(line)
        return scores
