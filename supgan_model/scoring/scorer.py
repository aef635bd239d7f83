"""Applies the blocks of `val:metrics` to pictures, one at a time."""

import inspect
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from supgan_data.errors import UserError
from supgan_model import metrics
from supgan_model.metrics.common import Unscorable, unit_range
from supgan_model.metrics.fid import InceptionFeatures, describe_weights, frechet_distance

from .records import ImageScores, MetricInfo, SetScores

Blocks = Mapping[str, Mapping[str, Any]]
Features = dict[str, tuple[Tensor, Tensor]]
"""For each FID block: the Inception features of the outputs, and of the references."""


class Scorer:
    def __init__(self, blocks: Blocks, device: torch.device) -> None:
        self.blocks = {name: block for name, block in blocks.items() if block}
        self.device = device
        self._features = {
            name: (InceptionFeatures(block.get("weights")), InceptionFeatures(block.get("weights")))
            for name, block in self._of_kind("fid").items()
        }

    def wants(self, kind: str) -> bool:
        return bool(self._of_kind(kind))

    def score(self, record: ImageScores, output: Tensor, reference: Tensor | None) -> None:
        """Add each per-picture metric to `record`. Both pictures are RGB bytes, (3, H, W), on the device."""
        for name, block in self.blocks.items():
            kind = metrics.kind(block)
            if kind is None:
                _note(record, name, _foreign_metric, block, output, reference)
            elif kind not in ("fid", "ppl") and (reference is not None or not metrics.needs_reference(block)):
                _note(record, name, metrics.METRICS[kind], output, reference, **metrics.options(block))

    def score_path(self, record: ImageScores, net: nn.Module, lq: Tensor, lq2: Tensor | None) -> None:
        """Add the path length from this input toward the next, at a point that the picture's name decides."""
        t = zlib.crc32(record.name.encode(errors="replace")) / 2**32
        for name, block in self._of_kind("ppl").items():
            if lq2 is None:
                record.skipped[name] = "has no other input to move toward"
            else:
                ends = (unit_range(one.to(self.device)) for one in (lq, lq2))
                _note(record, name, metrics.METRICS["ppl"], net.to(self.device), *ends, t, **metrics.options(block))

    def collect(self, output: Tensor | None, reference: Tensor | None) -> None:
        """Add pictures to the two samples that FID compares."""
        for sides in self._features.values():
            for features, picture in zip(sides, (output, reference), strict=True):
                if picture is not None:
                    features.add(picture)

    def features(self) -> Features:
        return {name: (outputs.all(), references.all()) for name, (outputs, references) in self._features.items()}

    def result(self, name: str, scale: int, images: list[ImageScores], features: Sequence[Features]) -> SetScores:
        """The whole set's scores, from every process's records and features."""
        infos = {}
        for metric, block in self.blocks.items():
            info = infos[metric] = MetricInfo(metrics.lower_is_better(block), _settings(block))
            if metric in self._features:
                outputs, references = (torch.cat([part[metric][side] for part in features]) for side in (0, 1))
                try:
                    info.value = frechet_distance(references, outputs)
                except Unscorable as reason:
                    info.note = str(reason)
                else:
                    weights = describe_weights(block.get("weights"), self.device)
                    info.note = f"{len(outputs)} pictures against {len(references)}; {weights}"
            elif metrics.needs_reference(block) and not any(metric in one.scores | one.skipped for one in images):
                info.note = "needs references"
            else:
                info.note = _convention(info.settings)
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return SetScores(name, infos, images, scale, device)

    def _of_kind(self, kind: str) -> Blocks:
        return {name: block for name, block in self.blocks.items() if metrics.kind(block) == kind}


def _note(record: ImageScores, name: str, metric: Callable[..., float], *data: Any, **options: Any) -> None:
    try:
        value = metric(*data, **options)
        if math.isnan(value):
            raise Unscorable("gives no number")
        record.scores[name] = value
    except Unscorable as reason:
        record.skipped[name] = str(reason)
    except torch.OutOfMemoryError:
        record.skipped[name] = "does not fit in the GPU's memory"


def _foreign_metric(block: Mapping[str, Any], output: Tensor, reference: Tensor | None) -> float:
    """Call a metric that the user registered, as BasicSR would."""
    pictures = {"img": output, "img2": reference}
    data = {
        key: one.flip(0).permute(1, 2, 0).contiguous().cpu().numpy() for key, one in pictures.items() if one is not None
    }
    try:
        return float(metrics.lookup(block["type"])(**data, **metrics.options(block)))
    except UserError:
        raise
    except Exception as error:  # whatever it raises must not end a training run
        raise Unscorable(f"made {block['type']} fail ({type(error).__name__}: {error})") from error


def _convention(settings: Mapping[str, Any]) -> str:
    """The choices that differ between papers."""
    facts = ["Y channel" if settings["test_y_channel"] else "RGB"] if "test_y_channel" in settings else []
    facts += ["VGG16"] if settings["type"] in ("lpips", "ppl") else []
    facts += [f"{settings['crop_border']} px border cropped"] if settings.get("crop_border") else []
    return ", ".join(facts)


def _settings(block: Mapping[str, Any]) -> dict[str, Any]:
    """The block with its defaults filled in, so that two spellings of one metric compare equal."""
    parameters = inspect.signature(metrics.lookup(block["type"])).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    settings = {"type": metrics.kind(block) or block["type"]} | defaults | metrics.options(block)
    return {key: value for key, value in settings.items() if key != "input_order" and value is not None}
