"""The same region of one picture, cut from each run's output, for the comparison page."""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from supgan_data.degradation.bicubic import reduce_bicubic
from supgan_data.errors import UserError
from supgan_data.pictures.rgb import read_rgb
from supgan_model.scoring.records import ImageScores

from .runs import Arm, set_names

WIDTH, HEIGHT = 384, 256
_OVERVIEW_SIDE = 320


@dataclass
class Output:
    label: str
    image: ImageScores
    scale: int

    @property
    def caption(self) -> str:
        return ", ".join(f"{key.upper()}\N{NO-BREAK SPACE}{value:.4g}" for key, value in self.image.scores.items())


@dataclass
class Panel:
    label: str
    caption: str
    png: bytes


@dataclass
class Comparison:
    set_name: str
    name: str
    size: tuple[int, int]
    """Of each panel: width, height."""
    overview: bytes
    """A JPEG of the whole picture, with the region outlined."""
    panels: list[Panel]
    last_run: int
    """The panel that the slider starts with, against the first."""


def comparisons(arms: Sequence[Arm], count: int, show: Sequence[str]) -> list[Comparison]:
    """For the pictures in `show`, or else `count` of each set. Of an arm's seeds, the first that saved any is shown."""
    wanted: list[tuple[str, str, list[Output]]] = []
    unknown = set(show)
    for set_name in set_names(arms):
        saved = [outputs for arm in arms if (outputs := _saved(arm, set_name))]
        if not saved:
            continue
        if show:
            every = set().union(*saved)
            matches = {given: given if given in every else os.path.splitext(given)[0] for given in show}
            names = [name for name in matches.values() if name in every]
            unknown -= {given for given, name in matches.items() if name in every}
        else:
            shared = sorted(set(saved[0]).intersection(*saved))
            names = _evenly_spaced(shared, count)
        wanted += [(set_name, name, [outputs[name] for outputs in saved if name in outputs]) for name in names]
    if unknown:
        raise UserError(f"--show {min(unknown)}: no run saved a picture of that name. See `image` in scores/*.csv.")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        return list(filter(None, pool.map(lambda job: _compare(*job), wanted)))


def _evenly_spaced(names: list[str], count: int) -> list[str]:
    """The middles of `count` equal stretches, so that no score picks the pictures that are shown."""
    count = min(count, len(names))
    return [names[(2 * index + 1) * len(names) // (2 * count)] for index in range(count)]


def _saved(arm: Arm, set_name: str) -> dict[str, Output]:
    """By picture."""
    for run in arm.runs:
        if scores := run.sets.get(set_name):
            label = arm.name if run.seed is None else f"{arm.name}, seed {run.seed}"
            images = [image for image in scores.images if "output" in image.files and not image.error]
            if images:
                return {image.name: Output(label, image, scores.scale) for image in images}
    return {}


def _read(path: str) -> np.ndarray | None:
    try:
        return read_rgb(path)
    except UserError as error:
        print(f"Not on the page: {error}", file=sys.stderr)
        return None


def _compare(set_name: str, name: str, outputs: Sequence[Output]) -> Comparison | None:
    readable = ((one, picture) for one in outputs if (picture := _read(one.image.files["output"])) is not None)
    first, picture = next(readable, (None, None))
    if first is None or picture is None:
        return None
    files = {role: path for one in reversed(outputs) for role, path in one.image.files.items()}
    source, truth = _input_and_truth(files, picture.shape[0], picture.shape[1], first.scale)
    guide = picture if truth is None else truth
    rows, columns = busiest_region(guide if source is None else source)
    panels = []

    def add_panel(label: str, caption: str, picture: np.ndarray) -> None:
        panels.append(Panel(label, caption, _encode(".png", picture[rows, columns])))

    if source is not None:
        add_panel("Input", "", source)
    add_panel(first.label, first.caption, picture)
    for one, picture in readable:
        if picture.shape == guide.shape:
            add_panel(one.label, one.caption, picture)
        else:
            print(f"Not on the page: {name} of {one.label}, whose size is not {first.label}'s.", file=sys.stderr)
    last_run = len(panels) - 1
    if truth is not None:
        add_panel("Ground truth", "", truth)
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return Comparison(set_name, name, size, _overview(guide, rows, columns), panels, last_run)


def _input_and_truth(
    files: dict[str, str], height: int, width: int, scale: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Both at the output's size, where they are files that line up with it."""

    def fitting(role: str, height: int, width: int, slack: int) -> np.ndarray | None:
        picture = _read(files[role]) if os.path.isfile(files.get(role, "")) else None
        if picture is None or not (0 <= picture.shape[0] - height < slack and 0 <= picture.shape[1] - width < slack):
            return None
        return picture[:height, :width]

    truth = fitting("reference", height, width, scale)
    if height % scale or width % scale:
        return None, truth
    source: np.ndarray | None
    if truth is not None and files.get("input") == files["reference"]:  # the input was made from it
        reduced = reduce_bicubic(torch.from_numpy(truth).permute(2, 0, 1).float(), scale)
        source = reduced.clamp(0, 255).round().byte().permute(1, 2, 0).numpy()
    else:
        source = fitting("input", height // scale, width // scale, 1)
    return None if source is None else source.repeat(scale, 0).repeat(scale, 1), truth


def busiest_region(picture: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns of the panel whose middle has the most edges."""
    height, width = min(HEIGHT, picture.shape[0]), min(WIDTH, picture.shape[1])
    edges = cv2.convertScaleAbs(cv2.Laplacian(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.CV_16S))
    detail = cv2.boxFilter(edges, cv2.CV_32F, (width // 3 + 1, height // 3 + 1))
    middles = detail[height // 2 :, width // 2 :][: picture.shape[0] - height + 1, : picture.shape[1] - width + 1]
    top, left = divmod(int(middles.argmax()), middles.shape[1])
    return slice(top, top + height), slice(left, left + width)


def _overview(picture: np.ndarray, rows: slice, columns: slice) -> bytes:
    factor = min(_OVERVIEW_SIDE / max(picture.shape[:2]), 1)
    size = [max(round(side * factor), 1) for side in picture.shape[1::-1]]
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    corners = [
        (int(x * factor), int(y * factor)) for x, y in ((columns.start, rows.start), (columns.stop - 1, rows.stop - 1))
    ]
    cv2.rectangle(small, corners[0], corners[1], (255, 60, 30), 2)
    return _encode(".jpg", small)


def _encode(suffix: str, rgb: np.ndarray) -> bytes:
    options = [cv2.IMWRITE_PNG_COMPRESSION, 3] if suffix == ".png" else []
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()
