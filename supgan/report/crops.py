"""The same region of one picture, cut from each run's output, for the comparison page."""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from supgan_data.degradation.bicubic import reduce_bicubic
from supgan_data.errors import UserError
from supgan_data.pictures.rgb import read_rgb

from .runs import Run, set_names

WIDTH, HEIGHT = 384, 256
_OVERVIEW_SIDE = 320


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


def comparisons(runs: Sequence[Run], count: int, show: Sequence[str]) -> list[Comparison]:
    """For the pictures in `show`, or else `count` of each set, evenly spaced by name so that no score picks them."""
    wanted: list[tuple[str, str]] = []
    unknown = set(show)
    for set_name in set_names(runs):
        scored = (run.sets[set_name].images for run in runs if set_name in run.sets)
        saved = [{one.name for one in images if "output" in one.files and not one.error} for images in scored]
        if show:
            every = set.union(*saved)
            matches = {given: given if given in every else os.path.splitext(given)[0] for given in show}
            names = [name for name in matches.values() if name in every]
            unknown -= {given for given, name in matches.items() if name in every}
        else:
            names = sorted(set.intersection(*filter(None, saved)) if any(saved) else ())
            taken = min(count, len(names))
            names = [names[(2 * index + 1) * len(names) // (2 * taken)] for index in range(taken)]
        wanted += [(set_name, name) for name in names]
    if unknown:
        raise UserError(f"--show {min(unknown)}: no run saved a picture of that name. See `image` in scores/*.csv.")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        return list(filter(None, pool.map(lambda key: _compare(runs, *key), wanted)))


def _read(path: str) -> np.ndarray | None:
    try:
        return read_rgb(path)
    except UserError as error:
        print(f"Not on the page: {error}", file=sys.stderr)
        return None


def _outputs(runs: Sequence[Run], set_name: str, name: str) -> Iterator[tuple[Run, str, dict[str, str]]]:
    for run in runs:
        for image in run.sets[set_name].images if set_name in run.sets else ():
            if image.name == name and "output" in image.files:
                yield (
                    run,
                    ", ".join(f"{key.upper()}\N{NO-BREAK SPACE}{value:.4g}" for key, value in image.scores.items()),
                    image.files,
                )


def _compare(runs: Sequence[Run], set_name: str, name: str) -> Comparison | None:
    outputs = list(_outputs(runs, set_name, name))
    readable = (
        (run, caption, picture) for run, caption, files in outputs if (picture := _read(files["output"])) is not None
    )
    first = next(readable, None)
    if first is None:
        return None
    height, width = first[2].shape[:2]
    files = {role: path for *_, files in reversed(outputs) for role, path in files.items()}
    source, truth = _input_and_truth(files, height, width, first[0].sets[set_name].scale)
    guide = first[2] if truth is None else truth
    rows, columns = busiest_region(guide if source is None else source)

    def panel(label: str, caption: str, picture: np.ndarray) -> Panel:
        return Panel(label, caption, _encode(".png", picture[rows, columns]))

    panels = [] if source is None else [panel("Input", "", source)]
    panels.append(panel(first[0].name, *first[1:]))
    for run, caption, picture in readable:
        if picture.shape == guide.shape:
            panels.append(panel(run.name, caption, picture))
        else:
            print(
                f"Not on the page: {name} of {run.name}, which differs in size from {first[0].name}'s.", file=sys.stderr
            )
    last_run = len(panels) - 1
    panels += [] if truth is None else [panel("Ground truth", "", truth)]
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
    if truth is not None and files.get("input") == files["reference"]:  # the input was made from it
        reduced = reduce_bicubic(torch.from_numpy(truth).permute(2, 0, 1).float(), scale)
        source = reduced.clamp(0, 255).round().byte().permute(1, 2, 0).numpy()
    elif (source := fitting("input", height // scale, width // scale, 1)) is None:  # type: ignore[assignment]
        return None, truth
    return source.repeat(scale, 0).repeat(scale, 1), truth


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
