"""The scores of one test set, and their files under `results/<name>/scores/`."""

import csv
import io
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from supgan_data.errors import UserError
from supgan_data.storage.files import write_text

FORMAT_VERSION = 2
FOLDER = "scores"
_LISTED_OMISSIONS = 20


@dataclass
class ImageScores:
    name: str
    scores: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why a metric has no value here."""
    error: str | None = None
    """Why no metric has."""
    seconds: float | None = None
    """The network's time, without reading, scoring and saving."""
    files: dict[str, str] = field(default_factory=dict)
    """Where the `input`, `output` and `reference` are."""
    identity: dict[str, str] = field(default_factory=dict)
    """What was scored, as far as it is known: the output's `size`, and digests of the `input` and the `reference`."""
    unread: list[str] = field(default_factory=list)
    """The parts of its files that were skipped."""


@dataclass
class MetricInfo:
    lower_is_better: bool
    settings: dict[str, object]
    """What decides the value. Scores compare only where these agree."""
    note: str = ""
    value: float | None = None
    """Of a metric that scores the set as a whole."""


@dataclass
class SetScores:
    name: str
    metrics: dict[str, MetricInfo]
    images: list[ImageScores]
    scale: int = 4
    device: str = ""
    missing: list[str] = field(default_factory=list)
    """The references that have no result."""

    def values(self, metric: str) -> dict[str, float]:
        """By picture, the scores that count. An exact copy's infinite PSNR counts only if all are copies."""
        scored = {image.name: image.scores[metric] for image in self.images if metric in image.scores}
        return {name: value for name, value in scored.items() if math.isfinite(value)} or scored

    @property
    def means(self) -> dict[str, float]:
        """Each metric's value for the set. One that could score nothing is absent."""
        means = {}
        for metric, info in self.metrics.items():
            if info.value is not None:
                means[metric] = info.value
            elif values := self.values(metric):
                means[metric] = fmean(values.values())
        return means

    def omissions(self) -> list[str]:
        """A line for each picture and reason that kept a score out of a mean, or for the first of many."""
        counted = {metric: self.values(metric) for metric in self.metrics}
        lines = []
        for image in self.images:
            lines += [f"Skipped {part}" for part in (image.error, *image.unread) if part]
            copies = {key: "equals its reference" for key in image.scores if image.name not in counted[key]}
            by_reason = defaultdict(list)
            for metric, reason in (image.skipped | copies).items():
                by_reason[reason].append(metric)
            lines += [f"{image.name} {reason}: left out of {', '.join(keys)}." for reason, keys in by_reason.items()]
        lines += [f"The reference {name} has no result." for name in self.missing]
        if len(lines) > _LISTED_OMISSIONS:
            lines[_LISTED_OMISSIONS:] = [f"and {len(lines) - _LISTED_OMISSIONS} more omissions."]
        return lines

    def summary(self) -> str:
        """A line for each metric: its mean, and what that rests on."""
        means, width = self.means, max(map(len, self.metrics), default=0)
        lines = []
        for metric, info in self.metrics.items():
            facts = []
            if metric in means:
                facts.append(f"{'lower' if info.lower_is_better else 'higher'} is better")
            if info.value is None:
                facts.append(f"{len(self.values(metric))} of {len(self.images) + len(self.missing)} pictures")
            if info.note:
                facts.append(info.note)
            value = f"{means[metric]:.4f}" if metric in means else "none"
            lines.append(f"{metric:<{width}} {value:>9}  {'; '.join(facts)}")
        return "\n".join(lines)

    def csv(self) -> str:
        """A row for each picture."""
        metrics = [metric for metric in self.metrics if self.values(metric)]
        rows: list[Sequence[object]] = [["image", *metrics, "seconds", "note"]]
        for image in self.images:
            note = image.error or "; ".join(f"{metric}: {reason}" for metric, reason in image.skipped.items())
            rows.append([image.name, *map(image.scores.get, metrics), image.seconds, note])
        rows += [[name, *(None for _ in metrics), None, "has no result"] for name in self.missing]
        return csv_text(rows)

    def write(self, folder: str | Path) -> None:
        """Write `scores/<set>.csv` and `scores/<set>.json` below a run's folder, which can be moved afterwards."""
        root = Path(os.path.abspath(folder))

        def portable(path: str) -> str:
            whole = Path(os.path.abspath(path))
            return (whole.relative_to(root) if whole.is_relative_to(root) else whole).as_posix()

        images = [replace(one, files={key: portable(path) for key, path in one.files.items()}) for one in self.images]
        content = {"format_version": FORMAT_VERSION, "means": self.means, **asdict(replace(self, images=images))}
        path = scores_path(root, self.name)
        write_text(path.with_suffix(".csv"), self.csv())
        write_text(path, json_text(content, indent=1))

    @classmethod
    def read(cls, path: Path) -> "SetScores":
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path}: has format version {content['format_version']}. Upgrade supgan to read it.")
            metrics = {name: MetricInfo(**info) for name, info in content["metrics"].items()}
            images = [ImageScores(**image) for image in content["images"]]
            for image in images:
                image.scores = {metric: float(value) for metric, value in image.scores.items()}
                image.files = {role: str(path.parent.parent / file) for role, file in image.files.items()}
            missing = content.get("missing", [])
            return cls(str(content["name"]), metrics, images, int(content["scale"]), content["device"], missing)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path}: not a readable scores file. Run `basicsr test` or `supgan score` again."
            ) from error


def scores_path(run: Path, set_name: str) -> Path:
    return run / FOLDER / f"{quote(set_name, safe=' +,()', errors='backslashreplace')}.json"


def json_text(content: object, indent: int | None = None) -> str:
    """Strict JSON, which has no word for infinity: it is written as 1e999, and read back as infinity."""
    pieces = json.JSONEncoder(indent=indent, default=str).iterencode(content)
    return "".join(piece[:-8] + "1e999" if piece.endswith("Infinity") else piece for piece in pieces) + "\n"


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can start a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
