"""From a folder of photos to aligned face crops, with a contact sheet and lists of what was found."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from supgan_data.errors import UserError
from supgan_data.listing.celeba_lists import BOX_COLUMNS
from supgan_data.listing.folders import PREPARED, is_picture_name
from supgan_data.listing.pairing import unique_names
from supgan_data.pictures.formats import CONTACT_SHEET
from supgan_data.pictures.resize import resize
from supgan_data.pictures.rgb import SampleReader, read_rgb, write_rgb
from supgan_data.storage.files import atomic_path
from supgan_model.faces.alignment import alignment, warp, zoom_of
from supgan_model.faces.detector import Face, FaceDetector

from .photos import originals

_BATCH_PIXELS = 500_000
_SHEET_FACES, _SHEET_CELL = 1024, 64


@dataclass
class Extraction:
    faces: dict[str, list[Face]] = field(default_factory=dict)
    """What was detected in each picture that could be read, cropped or not."""
    crops: list[Path] = field(default_factory=list)
    enlarged: int = 0
    too_small: int = 0
    failures: list[str] = field(default_factory=list)

    def summary(self, target: Path) -> str:
        counts = Counter(min(len(faces), 2) for faces in self.faces.values())
        lines = [
            f"Pictures: {len(self.faces)} read, {len(self.failures)} unreadable. "
            f"One face: {counts[1]}. Several: {counts[2]}. No face: {counts[0]}.",
            f"Crops: {len(self.crops)} in {target / 'crops'}",
        ]
        if self.too_small:
            lines.append(f"Left out by --min-face: {self.too_small}.")
        if self.enlarged:
            lines.append(f"Enlarged to fit, and so soft: {self.enlarged}. See --min-face and --size.")
        if counts[0]:
            lines.append(f"Pictures with no face: {target / 'no_face.txt'}")
        if self.crops:
            lines.append(f"Contact sheet: {target / CONTACT_SHEET}")
        return "\n".join(lines)


def list_sources(source: Path, target: Path) -> tuple[Path, list[str]]:
    """The folder and the pictures in it, once it is clear that nothing would be overwritten."""
    if not source.exists():
        raise UserError(f"{source}: no such file or folder.")
    if target.is_file():
        raise UserError(f"{target}: is a file. Name a folder.")
    for name in ("crops", CONTACT_SHEET, "boxes.txt", "no_face.txt"):
        if (target / name).exists():
            raise UserError(f"{target / name}: already exists. Name a new folder, or remove the earlier results.")
    root, names = originals(str(source), is_picture_name)
    if not names:
        raise UserError(f"{source}: holds no pictures.")
    return Path(root), names


def _batches(root: Path, names: Sequence[str], failures: list[str]) -> Iterator[dict[str, np.ndarray]]:
    batch: dict[str, np.ndarray] = {}
    for name in tqdm(names, unit="picture", disable=None, leave=False):
        try:
            batch[name] = (reader := SampleReader()).read(root / name)
            for part in reader.skipped:
                tqdm.write(f"Skipped {part}", sys.stderr)
        except UserError as error:
            failures.append(str(error))
        if len(batch) == 16 or sum(image.size for image in batch.values()) >= 3 * _BATCH_PIXELS:
            yield batch
            batch = {}
    yield batch


def contact_sheet(crops: Sequence[Path]) -> np.ndarray:
    """The crops in rows, in order; of very many, an even sample."""
    shown = [crops[int(index)] for index in np.linspace(0, len(crops) - 1, min(len(crops), _SHEET_FACES))]
    columns = math.ceil(math.sqrt(len(shown)))
    cell = _SHEET_CELL * (2 if columns <= 16 else 1)
    sheet = np.full((math.ceil(len(shown) / columns) * cell, columns * cell, 3), 255, np.uint8)
    for index, path in enumerate(shown):
        top, left = index // columns * cell, index % columns * cell
        sheet[top : top + cell, left : left + cell] = resize(read_rgb(path), height=cell, width=cell)
    return sheet


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    with atomic_path(path) as partial:
        partial.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", errors="surrogateescape")


def _box_line(name: str, face: Face) -> str:
    left, top, right, bottom = (round(float(edge)) for edge in face.box)
    name = f"./{name}" if name.startswith(("#", " ", '"')) else name  # or the reader would take that for syntax
    return f"{name} {left} {top} {right - left} {bottom - top}"


@dataclass(frozen=True)
class Extractor:
    detector: FaceDetector
    size: int = 128
    largest: bool = False
    min_face: int = 0

    def extract(self, root: Path, names: Sequence[str], target: Path) -> Extraction:
        result, stems = Extraction(), dict(zip(names, unique_names(names), strict=True))
        for batch in _batches(root, names, result.failures):
            for name, faces in zip(batch, self.detector.detect(list(batch.values())), strict=True):
                result.faces[name] = faces
                wanted = [face for face in faces if face.box[2] - face.box[0] >= self.min_face]
                result.too_small += len(faces) - len(wanted)
                for number, face in enumerate(wanted[: 1 if self.largest else None], 1):
                    transform = alignment(face.landmarks, self.size)
                    result.enlarged += zoom_of(transform) > 1
                    result.crops.append(target / "crops" / f"{stems[name]}_{number}.png")
                    write_rgb(result.crops[-1], warp(batch[name], transform, self.size, self.size))
        boxes = [_box_line(name, face) for name, faces in result.faces.items() for face in faces]
        _write_lines(target / "boxes.txt", [str(len(boxes)), " ".join(("image_id", *BOX_COLUMNS)), *boxes])
        _write_lines(target / "no_face.txt", [name for name, faces in result.faces.items() if not faces])
        (target / PREPARED).touch()
        if result.crops:
            write_rgb(target / CONTACT_SHEET, contact_sheet(result.crops))
        return result
