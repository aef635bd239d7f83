"""Checks of `val:metrics`."""

from supgan_model import metrics
from supgan_model.options.problems import Problems, check_arguments
from supgan_model.options.schema import RunOptions


def check_metrics(options: RunOptions, problems: Problems) -> None:
    if options.val is None:
        return
    blocks = {name: block for name, block in options.val.metrics.items() if block is not None}
    for name, block in blocks.items():
        key, count = f"val:metrics:{name}", len(problems)
        if not isinstance(block.get("type"), str):
            problems.append((f"{key}:type", "is missing"))
            continue
        if block.get("better") not in (None, "higher", "lower"):
            problems.append((f"{key}:better", f"should be 'higher' or 'lower', not {block['better']!r}"))
        if metrics.kind(block):
            arguments = check_arguments(metrics.lookup(block["type"]), metrics.options(block), f"{key}:", problems)
            blocks[name] = {k: v for k, v in block.items() if k in ("type", "better")} | arguments
        if len(problems) == count:
            problems += [(key, message) for message in metrics.problems(blocks[name])]
    options.val.metrics = dict(blocks)
    sets = [block for key, block in options.datasets.items() if block and key != "train"]
    if sets and not any(block.get("dataroot_gt") for block in sets):
        first = next(iter(blocks.items()), None)
        if options.train and first and "type" in first[1] and metrics.needs_reference(first[1]):
            problems.append((f"val:metrics:{first[0]}", "picks the best checkpoint, but no set has a dataroot_gt"))
