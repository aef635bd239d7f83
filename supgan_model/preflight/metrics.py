"""Checks of `val:metrics`."""

from supgan_data.errors import UserError
from supgan_model.metrics import METRICS, MetricBlock, read_block
from supgan_model.options.problems import Problems, check_arguments
from supgan_model.options.schema import RunOptions, Typed


def check_metrics(options: RunOptions, problems: Problems) -> None:
    if options.val is None:
        return
    entries = {name: entry for name, entry in options.val.metrics.items() if entry is not None}
    options.val.metrics = dict(entries)
    sets = [block for key, block in options.datasets.items() if block and key != "train"]
    blocks = [
        (name, _check_metric(entry, f"val:metrics:{name}", problems, load=bool(sets)))
        for name, entry in entries.items()
    ]
    if options.train and blocks and sets and not any(block.get("dataroot_gt") for block in sets):
        name, first = blocks[0]
        if first and first.metric.needs_reference:
            problems.append((f"val:metrics:{name}", "picks the best checkpoint, but no set has a dataroot_gt"))


def _check_metric(entry: Typed, key: str, problems: Problems, load: bool) -> MetricBlock | None:
    """The entry's values are given their types, and with `load` its weights are fetched, ahead of any validation."""
    count = len(problems)
    if not isinstance(entry.get("type"), str):
        problems.append((f"{key}:type", "is missing"))
        return None
    if entry.get("better") not in (None, "higher", "lower"):
        problems.append((f"{key}:better", f"should be 'higher' or 'lower', not {entry['better']!r}"))
    try:
        block = read_block(entry)
        if block.kind in METRICS:
            for option in block.options:
                del entry[option]
            entry |= check_arguments(block.metric.function, dict(block.options), f"{key}:", problems)
            block = read_block(entry)
        if load and len(problems) == count:
            block.load()
    except UserError as error:
        problems.append((key, str(error)))
        return None
    return block
