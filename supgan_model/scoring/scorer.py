"""Applies the blocks of `val:metrics` to pictures, one at a time."""

import math
import zlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from supgan_model.metrics import MetricBlock
from supgan_model.metrics.common import Unscorable, unit_range
from supgan_model.metrics.fid import InceptionFeatures, describe_weights, frechet_distance

from .records import ImageScores, MetricInfo, SetScores

Blocks = Mapping[str, MetricBlock]
Features = dict[str, tuple[Tensor, Tensor]]
"""For each block that scores the whole set: the Inception features of the outputs, and of the references."""


class Scorer:
    def __init__(self, blocks: Blocks, device: torch.device) -> None:
        self.blocks, self.device = blocks, device
        self.of_pictures, self.of_sets, self.of_generators = (
            {name: block for name, block in blocks.items() if block.metric.takes == takes}
            for takes in ("picture", "set", "generator")
        )
        self._features = {
            name: (InceptionFeatures(block.weights), InceptionFeatures(block.weights))
            for name, block in self.of_sets.items()
        }

    def score(self, record: ImageScores, output: Tensor, reference: Tensor | None) -> None:
        """Add each per-picture metric to `record`. Both pictures are RGB bytes, (3, H, W), on the device."""
        record.identity["size"] = f"{output.shape[2]}x{output.shape[1]}"
        if reference is not None:
            record.identity["reference"] = digest(reference)
        for name, block in self.of_pictures.items():
            if reference is not None or not block.metric.needs_reference:
                _note(record, name, block, output, reference)

    def score_path(self, record: ImageScores, net: nn.Module, lq: Tensor, lq2: Tensor | None) -> None:
        """Add the path length from this input toward the next, at a point that the picture's name decides."""
        t = zlib.crc32(record.name.encode(errors="replace")) / 2**32
        for name, block in self.of_generators.items():
            if lq2 is None:
                record.skipped[name] = "has no other input to move toward"
            else:
                ends = (unit_range(one.to(self.device)) for one in (lq, lq2))
                _note(record, name, block, net.to(self.device), *ends, t)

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
        infos, read = {}, [image for image in images if not image.error]
        for metric, block in self.blocks.items():
            info = infos[metric] = MetricInfo(block.lower_is_better, block.settings)
            if metric in self.of_sets:
                outputs, references = (torch.cat([part[metric][side] for part in features]) for side in (0, 1))
                try:
                    info.value = frechet_distance(references, outputs)
                except Unscorable as reason:
                    info.note = str(reason)
                else:
                    weights = describe_weights(block.weights, self.device)
                    info.note = f"{len(outputs)} pictures against {len(references)}; {weights}"
            elif block.metric.needs_reference and read and not any(metric in one.scores | one.skipped for one in read):
                info.note = "needs references"
            else:
                info.note = _convention(block)
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return SetScores(name, infos, images, scale, device)


def digest(picture: Tensor) -> str:
    """Tells one picture's bytes from another's."""
    return f"{zlib.crc32(picture.cpu().contiguous().numpy().data):08x}"


def _note(record: ImageScores, name: str, block: MetricBlock, *data: object) -> None:
    try:
        value = block.metric(*data, **block.options)
        if math.isnan(value):
            raise Unscorable("gives no number")
        record.scores[name] = value
    except Unscorable as reason:
        record.skipped[name] = str(reason)
    except torch.OutOfMemoryError:
        record.skipped[name] = "does not fit in the GPU's memory"


def _convention(block: MetricBlock) -> str:
    """The choices that differ between papers."""
    settings, facts = block.settings, []
    if "test_y_channel" in settings:
        facts.append("Y channel" if settings["test_y_channel"] else "RGB")
    if block.metric.network:
        facts.append(block.metric.network)
    if settings.get("crop_border"):
        facts.append(f"{settings['crop_border']} px border cropped")
    return ", ".join(facts)
