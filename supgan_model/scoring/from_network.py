"""Running a network over a test set and scoring what it makes."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from basicsr.utils.dist_util import get_dist_info
from torch import Tensor
from torch import distributed as dist
from tqdm import tqdm

from supgan_data.degradation.filters import to_uint8
from supgan_data.errors import UserError
from supgan_data.folder_dataset import fit_reference
from supgan_data.listing.pairing import unique_names
from supgan_data.pictures.rgb import write_rgb
from supgan_data.storage.threads import read_ahead
from supgan_model.inference.engine import Engine, NotFinite
from supgan_model.metrics import read_block
from supgan_model.metrics.common import unit_range

from .records import ImageScores, SetScores
from .scorer import Scorer, digest

_FILE_KEYS = {"input": "lq_path", "reference": "gt_path"}
_WRITERS = min(os.cpu_count() or 1, 8)


def score_dataset(
    engine: Engine,
    dataset: Any,
    *,
    metrics: Mapping[str, Mapping[str, Any] | None] | None,
    image_path: Callable[[str], Path] | None = None,
    cancelled: Callable[[], bool] = lambda: False,
) -> SetScores:
    """Enlarge and score each picture of `dataset`, whose items hold `lq`, `lq_path` and perhaps `gt`.

    Under torch.distributed every process must call this: each takes a share, and all get the whole result. Pictures
    that cannot be read or scored are logged and left out. `image_path(name)` says where to save an output.
    Once `cancelled()` holds in any process, all raise `CancelledError`.
    """
    rank, world = get_dist_info()
    scorer = Scorer({key: read_block(block) for key, block in (metrics or {}).items() if block}, engine.device)
    name = getattr(dataset, "opt", {}).get("name", "data")
    share = range(rank, len(dataset), world)
    records: list[ImageScores] = []
    failure = None
    try:
        with closing(_score_share(engine, dataset, share, scorer, image_path)) as scored:
            for record in scored if rank else progress(scored, name, len(share)):
                if cancelled():
                    break
                records.append(record)
    except UserError as error:  # a full disk in one process must not leave the others waiting
        failure = str(error)
    parts: list[Any] = [(failure, records, {} if failure else scorer.features())] * world
    if world > 1:
        dist.all_gather_object(parts, parts[rank])
    failures, shares, features = zip(*parts, strict=True)
    if any(failures):
        raise UserError(next(filter(None, failures)))
    if sum(map(len, shares)) < len(dataset):
        raise CancelledError
    scores = scorer.result(
        name, engine.generator.scale, [shares[index % world][index // world] for index in range(len(dataset))], features
    )
    scores.missing = list(getattr(dataset, "without_input", ()))
    if rank == 0:
        for line in scores.omissions():
            logging.getLogger("basicsr").warning("%s: %s", name, line)
    return scores


def _score_share(
    engine: Engine, dataset: Any, share: range, scorer: Scorer, image_path: Callable[[str], Path] | None
) -> Generator[ImageScores, None, None]:
    device, names, warm = scorer.device, result_names(dataset), False
    scale = engine.generator.scale

    def load(index: int) -> tuple[dict[str, Any], Tensor | None]:
        return dataset[index], next_input(dataset, index) if scorer.of_generators else None

    with ThreadPoolExecutor(_WRITERS) as writers:
        writes: deque[Future[None]] = deque()
        # One reader, since BasicSR's datasets are not safe in threads.
        for index, loading in read_ahead(load, share, threads=1):
            try:
                item, following = loading.result()
            except UserError as error:
                yield ImageScores(names[index] if names else str(index), error=str(error))
                continue
            record = ImageScores(names[index] if names else Path(item["lq_path"]).stem)
            record.files = {role: item[key] for role, key in _FILE_KEYS.items() if key in item}
            record.unread = item.get("skipped", "").splitlines()
            lq = unit_range(item["lq"].to(device))
            while len(writes) > (0 if device.type == "cpu" else _WRITERS):  # on a CPU they would spoil the timing
                writes.popleft().result()
            try:
                if not warm and device.type != "cpu":
                    _timed(engine, lq)  # the first call loads kernels
                    warm = True
                result, record.seconds = _timed(engine, lq)
            except NotFinite:
                record.error = f"{item['lq_path']}: the network's output is not finite."
                yield record
                continue
            output = to_uint8(result.to(device))
            del result
            if image_path:
                record.files["output"] = str(path := image_path(record.name))
                writes.append(writers.submit(write_rgb, path, output.permute(1, 2, 0).contiguous().cpu().numpy()))
            reference = None
            if "gt" in item:
                reference = fit_reference(to_uint8(item["gt"].to(device)), output.shape[1:], scale)
                scorer.collect(output, reference)
            # An input that is made from its reference may round differently on another processor.
            reduced = item["lq_path"] == item.get("gt_path")
            record.identity["input"] = "reduced" if reduced else digest(to_uint8(lq))
            scorer.score(record, output, reference)
            scorer.score_path(record, engine.generator, lq, following)
            yield record
        for write in writes:
            write.result()


def result_names(dataset: Any) -> list[str] | None:
    """Names under which no output overwrites another: the dataset's own, or made from BasicSR's `paths`."""
    if hasattr(dataset, "names"):
        return list(dataset.names)
    paths = [one["lq_path"] if isinstance(one, dict) else os.fspath(one) for one in getattr(dataset, "paths", ())]
    if len(paths) != len(dataset) or not paths:
        return None
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    return unique_names([Path(os.path.relpath(path, root)).as_posix() for path in paths])


def next_input(dataset: Any, index: int) -> Tensor | None:
    """Where the path of a picture leads: the next input that can be read."""
    for step in range(1, len(dataset)):
        try:
            return dataset[(index + step) % len(dataset)]["lq"]
        except UserError:
            continue  # reported in its own turn
    return None


def _timed(engine: Engine, lq: Tensor) -> tuple[Tensor, float]:
    def now() -> float:
        if not lq.is_cpu:
            torch.accelerator.synchronize(lq.device)
        return time.perf_counter()

    start = now()
    output = engine.enlarge(lq[None])[0]
    return output, now() - start


def progress[Item](items: Iterable[Item], name: str, total: int) -> Iterable[Item]:
    """`items`, with a bar on a terminal."""
    return tqdm(items, name, total, unit="picture", leave=False, delay=2, disable=None)
