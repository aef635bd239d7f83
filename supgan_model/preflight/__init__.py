"""Everything that can be known to be wrong before the first step, reported in one message."""

from collections.abc import Callable
from functools import partial

from basicsr.utils.registry import MODEL_REGISTRY

from supgan_data.errors import UserError
from supgan_model.options.files import OptionFile
from supgan_model.options.problems import Problems, UnknownKey, check_block, look_up
from supgan_model.options.schema import RunOptions
from supgan_model.options.unused import without

from .datasets import check_datasets
from .losses import check_losses
from .metrics import check_metrics
from .networks import check_networks


def schema_of(file: OptionFile) -> type[RunOptions] | None:
    """The schema of the file's model, or None for a model from elsewhere, such as BasicSR's own."""
    problems: Problems = []
    model = look_up(MODEL_REGISTRY, file.values.get("model_type"), "model_type", problems)
    if model is None:
        raise_problems(file, problems)
    return getattr(model, "Options", None)


def raise_problems(file: OptionFile, problems: Problems) -> None:
    lines = []
    for problem in problems:
        key, message = problem
        wording = f"unknown key {key}{message}" if isinstance(problem, UnknownKey) else f"{key}: {message}"
        lines.append(f"{file.origin(key)}: {wording}")
    if lines := [line if line.endswith((".", "?")) else f"{line}." for line in (*file.problems, *lines)]:
        raise UserError("\n".join(dict.fromkeys(lines)))


def check_options(
    file: OptionFile, schema: type[RunOptions], *, training: bool, resuming: bool
) -> tuple[RunOptions, list[str]]:
    """The options with their defaults, and a line for each test set that is left out because it is missing."""
    return _passing(file, partial(_check_run, file, schema, training, resuming))


def _passing[T](file: OptionFile, check: Callable[[Problems], T | None]) -> T:
    """What `check` gives once it finds no problem. Keys that only a base's other class took are dropped on the way."""
    while True:
        problems: Problems = []
        result = check(problems)
        strays = [one.key for one in problems if isinstance(one, UnknownKey) and one.key in file.of_another_type]
        if not strays:
            raise_problems(file, problems)
            assert result is not None
            return result
        file.values = without(file.values, strays)
        file.of_another_type -= set(strays)
        file.dropped += strays


def _check_run(
    file: OptionFile, schema: type[RunOptions], training: bool, resuming: bool, problems: Problems
) -> tuple[RunOptions, list[str]] | None:
    values = dict(file.values)
    if not training:
        values.pop("train", None)
    options = check_block(schema, values, "", problems)
    if options is None:
        return None
    if training and options.train is None:
        problems.append(("train", "is missing. A test file runs with `basicsr test`"))
    left_out = check_datasets(options, training, problems)
    problems += options.problems()
    check_networks(options, training, resuming, problems)
    check_metrics(options, problems)
    check_losses(options, problems)
    return options, left_out


def check_data_options(file: OptionFile, schema: type[RunOptions]) -> RunOptions:
    """As `check_options`, for a tool that needs the training data but no weights."""

    def check(problems: Problems) -> RunOptions | None:
        if options := check_block(schema, file.values, "", problems):
            options.datasets = {"train": options.datasets.get("train")}
            check_datasets(options, True, problems)
        return options

    return _passing(file, check)
