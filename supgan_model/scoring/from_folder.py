"""Scoring pictures that are already in a folder, whatever made them."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from supgan_data.errors import UserError
from supgan_data.folder_dataset import ImageFolderDataset, fit_reference
from supgan_data.listing.folders import require_pictures
from supgan_data.listing.pairing import pair_files, pair_names, unique_names
from supgan_data.pictures.rgb import SampleReader, as_tensor, read_rgb_tensor
from supgan_data.storage.threads import read_ahead
from supgan_model.metrics import MetricBlock

from .from_network import next_input, progress
from .records import ImageScores, SetScores
from .scorer import Blocks, Scorer

_READERS = min(os.cpu_count() or 1, 8)


def score_folder(
    folder: Path, references: Path | None, *, blocks: Blocks, device: torch.device, scale: int, name: str
) -> SetScores:
    """Score each picture against the reference of its name. FID needs no pairs, and compares the whole folders."""
    files = _pictures(folder, references, results=True)
    reference_files = _pictures(references, folder, results=False) if references else []
    pairs = pair_files(files, reference_files)
    scorer = Scorer(blocks, device)
    paired = [key for key, block in scorer.of_pictures.items() if block.metric.needs_reference]
    if paired and not pairs:
        raise UserError(
            f"{references}: no name agrees with one in {folder}: compare {reference_files[0]} with {files[0]}."
        )

    def read(file: str) -> tuple[Tensor, Tensor | str, list[str]]:
        """The picture, its reference or why there is none, and what was skipped of them."""
        reader = SampleReader()
        reference: Tensor | str = "has no reference of that name"
        if references and file in pairs:
            try:
                reference = as_tensor(reader.read(references / pairs[file]))
            except UserError as error:
                reference = f"has an unreadable reference ({error})"
        picture = as_tensor(reader.read(folder / file))
        if isinstance(reference, Tensor):
            reference = fit_reference(reference, picture.shape[1:], scale)
        return picture, reference, reader.skipped

    def records() -> Iterator[ImageScores]:
        for image_name, (file, reading) in zip(unique_names(files), read_ahead(read, files, _READERS), strict=True):
            record = ImageScores(image_name, files={"output": str(folder / file)})
            try:
                picture, found, record.unread = reading.result()
            except UserError as error:
                record.error = str(error)
            else:
                picture, reference = picture.to(device), None
                if isinstance(found, str):
                    record.skipped = dict.fromkeys(paired, found)
                elif references:
                    reference, record.files["reference"] = found.to(device), str(references / pairs[file])
                scorer.score(record, picture, reference)
                scorer.collect(picture, reference)
            yield record

    images = list(progress(records(), name, len(files)))
    others = sorted(set(reference_files) - set(pairs.values()))
    if references and scorer.of_sets:
        for file, reading in read_ahead(lambda file: read_rgb_tensor(references / file), others, _READERS):
            try:
                scorer.collect(None, reading.result().to(device))
            except UserError as error:
                images.append(ImageScores(f"reference {file}", error=str(error)))
    scores = scorer.result(name, scale, images, [scorer.features()])
    if pairs:  # FID's references may be other pictures altogether
        scores.missing = others
    return scores


def _pictures(folder: Path, other: Path | None, results: bool) -> list[str]:
    """Those in `folder`, without those of the `other` folder if that lies inside it."""
    files = require_pictures(folder, results=results).files
    if other and folder.resolve() in other.resolve().parents:
        inside = other.resolve().relative_to(folder.resolve())
        files = [file for file in files if not Path(file).is_relative_to(inside)]
        if not files:
            raise UserError(f"{folder}: holds no pictures but those in {other}.")
    return files


def score_paths(net: nn.Module, inputs: ImageFolderDataset, block: MetricBlock, device: torch.device) -> SetScores:
    """Perceptual path length alone, as `score_dataset` gives it, without enlarging whole pictures."""
    scorer, records = Scorer({"ppl": block}, device), [ImageScores(name) for name in inputs.names]
    for index, record in enumerate(progress(records, "ppl", len(records))):
        try:
            lq = inputs[index]["lq"]
        except UserError as error:
            record.skipped["ppl"] = f"has an unreadable input ({error})"
        else:
            scorer.score_path(record, net, lq, next_input(inputs, index))
    return scorer.result("", inputs.scale, records, [])


def add_scores(scores: SetScores, more: SetScores) -> None:
    """Add the metrics of `more`, each picture's to the row of its name, or to a new row."""
    scores.metrics |= more.metrics
    rows = {image.name: image for image in scores.images}
    pairs = pair_names((image.name for image in more.images), rows)
    for image in more.images:
        if image.name in pairs:
            rows[pairs[image.name]].scores |= image.scores
            rows[pairs[image.name]].skipped |= image.skipped
        else:
            scores.images.append(image)
