"""Scoring pictures that are already in a folder, whatever made them."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from supgan_data.errors import UserError
from supgan_data.folder_dataset import fit_reference, list_pictures, read_picture
from supgan_data.pairing import pair_files, unique_names

from . import metrics
from .scorer import Blocks, Scorer
from .scoring import progress, read_ahead
from .set_scores import ImageScores, SetScores

_READERS = min(os.cpu_count() or 1, 8)


def score_folder(
    folder: Path, references: Path | None, *, blocks: Blocks, device: torch.device, scale: int, name: str
) -> SetScores:
    """Score each picture against the reference of its name. FID needs no pairs, and compares the whole folders."""
    files, reference_files = list_pictures(folder), list_pictures(references) if references else []
    pairs = pair_files(files, reference_files)
    paired = [key for key, block in blocks.items() if metrics.needs_reference(block) and metrics.kind(block) != "fid"]
    if paired and not pairs:
        raise UserError(
            f"{references}: no name agrees with one in {folder}: compare {reference_files[0]} with {files[0]}."
        )
    scorer = Scorer(blocks, device)

    def read(file: str) -> tuple[Tensor, Tensor | str]:
        """The picture, and its reference or why there is none."""
        picture = read_picture(folder / file)
        if references is None or file not in pairs:
            return picture, "has no reference of that name"
        try:
            return picture, fit_reference(read_picture(references / pairs[file]), picture.shape[1:], scale)
        except UserError as error:
            return picture, f"has an unreadable reference ({error})"

    def records() -> Iterator[ImageScores]:
        for image_name, (file, reading) in zip(unique_names(files), read_ahead(read, files, _READERS), strict=True):
            record = ImageScores(image_name, files={"output": str(folder / file)})
            try:
                picture, found = reading.result()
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
    if references and scorer.wants("fid"):
        others = sorted(set(reference_files) - set(pairs.values()))
        for file, reading in read_ahead(lambda file: read_picture(references / file), others, _READERS):
            try:
                scorer.collect(None, reading.result().to(device))
            except UserError as error:
                images.append(ImageScores(f"reference {file}", error=str(error)))
    return scorer.result(name, images, [scorer.features()])
