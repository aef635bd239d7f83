"""Everything that can be known to be wrong with a sweep before its first run, reported in one message."""

import copy
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from basicsr.utils.registry import DATASET_REGISTRY

from supgan_data.errors import UserError
from supgan_model.networks.weight_files import read_file
from supgan_model.options.files import OptionFile, read_options
from supgan_model.options.registry import registered
from supgan_model.options.schema import BHFTMOptions
from supgan_model.options.unused import notices
from supgan_model.preflight import check_options, schema_of
from supgan_model.training.checkpoints import Checkpoints
from supgan_model.training.exactness import fingerprint, option_changes

from .trial import STARTS, Recipe, SeededTrial, Trial

_SET_BY_SWEEP = ("name", "manual_seed", "path:resume_state")
_OF_THE_TEST = ("datasets", "val")
_UNTRAINED = ("network_g={type: Bicubic}", "path:pretrain_network_g=~")
"""In place of the checkpoints to come, while the test file is checked."""


@dataclass
class Plan:
    arms: list[Recipe]
    baselines: list[Recipe]
    trials: list[Trial]
    """Every arm's first seed comes before any second, so that a sweep that is cut short has compared something."""
    notes: list[str]
    """A line for each test set that is missing, and for what each arm's log will say of its settings."""


def make_plan(
    files: Sequence[str],
    seeds: int,
    test_file: str,
    overrides: Sequence[str],
    test_overrides: Sequence[str],
    baselines: Sequence[str],
) -> Plan:
    _refuse_overrides(overrides, _SET_BY_SWEEP)
    _refuse_overrides(test_overrides, (*_SET_BY_SWEEP, "network_g", "path:pretrain_network_g"))
    tests = read_options(test_file, [*test_overrides, *_UNTRAINED])
    arms, problems = [], []
    notes: list[str] = []
    for file in {os.path.realpath(file): file for file in files}.values():
        try:
            arms.append(_arm(file, overrides, tests, notes))
        except UserError as error:
            problems.append(str(error))
    try:
        options, left_out = _checked(tests, training=False)
    except UserError as error:
        raise _refusal([*problems, str(error)]) from error
    test = Recipe(test_file, tuple(test_overrides), options, _fingerprints(options, options.datasets))
    finished = [Trial(arm, test) for arm in arms if not arm.options.train]
    seeded = [SeededTrial(arm, test, seed) for seed in range(seeds) for arm in arms if arm.options.train]
    problems += _disagreements(arms, test)
    problems += filter(None, map(_other_run, seeded))
    if problems:
        raise _refusal(problems)
    notes += [f"Left out of the tests, since it was not found: {line}" for line in left_out]
    return Plan(arms, [_find_arm(name, arms) for name in baselines], [*finished, *seeded], notes)


def _refuse_overrides(overrides: Sequence[str], keys: Sequence[str]) -> None:
    for override, key in product(overrides, keys):
        if f"{override.partition('=')[0].strip()}:".startswith(f"{key}:"):
            raise UserError(f"{override}: a sweep gives each run its own {key}.")


def _arm(path: str, overrides: Sequence[str], tests: OptionFile, notes: list[str]) -> Recipe:
    """A file that trains nothing gives only its network, which is checked with the sweep's test."""
    file = read_options(path)
    if file.values.get("train"):
        file = read_options(path, overrides)
        options, _ = _checked(file, training=True)
        notes += [f"{options.name}: {line}" for line in notices(options, file)]
        return Recipe(path, tuple(overrides), options, _fingerprints(options, ["train"]))
    file.values |= {key: copy.deepcopy(tests.values.get(key)) for key in _OF_THE_TEST}
    file.origins |= {key: origin for key, origin in tests.origins.items() if key.split(":")[0] in _OF_THE_TEST}
    return Recipe(path, (), _checked(file, training=False)[0], {})


def _refusal(problems: Sequence[str]) -> UserError:
    """Arms that share a base share its faults, which are given once."""
    return UserError("\n".join(dict.fromkeys(line for problem in problems for line in problem.splitlines())))


def _checked(file: OptionFile, *, training: bool) -> tuple[BHFTMOptions, list[str]]:
    schema = schema_of(file)
    if schema is None or not issubclass(schema, BHFTMOptions):
        raise UserError(f"{file.name}: a sweep needs model_type: BHFTMModel, not {file.values['model_type']}.")
    options, left_out = check_options(file, schema, training=training, resuming=False)
    assert isinstance(options, BHFTMOptions)
    return options, left_out


def _fingerprints(options: BHFTMOptions, keys: Iterable[str]) -> dict[str, str | None]:
    found = {}
    for key in keys:
        block = options.datasets[key]
        if block and hasattr(dataset_class := registered(DATASET_REGISTRY, block["type"]), "Options"):
            found[key] = fingerprint(dataset_class(dict(block)))
    return found


def _disagreements(arms: Sequence[Recipe], test: Recipe) -> Iterator[str]:
    if not (test.options.val and test.options.val.metrics):
        yield f"{test.file}: has no val:metrics, so there would be nothing to report."
    names = Counter(arm.options.name.casefold() for arm in arms)
    for arm in arms:
        if names[arm.options.name.casefold()] > 1:
            yield f"{arm.file}: another arm is also named {arm.options.name}. Give each file its own name."
        if arm.options.scale != test.options.scale:
            yield f"{arm.file}: scale is {arm.options.scale}, but {test.options.scale} in {test.file}."
        if arm.options.path.resume_state:
            yield f"{arm.file}: path:resume_state would give every seed the same run. Use path:pretrain_network_g."


def _other_run(trial: SeededTrial) -> str | None:
    """To go on with a run that other options have trained would put a wrong result under this arm's name."""
    saved_file = trial.experiment / "options.yml"
    if not saved_file.is_file() or not (trial.reached or trial.is_trained()):
        return None
    saved, options = read_options(saved_file).values, trial.arm.options.model_copy(update={"manual_seed": trial.seed})
    changes = option_changes(saved, options, ())
    for key in STARTS:
        if (then := (saved.get("path") or {}).get(key)) != (now := getattr(options.path, key)):
            changes.append(f"path:{key} was {then} and is {now}")
    changes += [f"path:{key} holds other weights" for key in trial.changed_starts()]
    if _pictures_trained_on(trial) not in (None, trial.arm.pictures.get("train")):
        changes.append("the training pictures have changed")
    if trial.reached > trial.steps:
        changes.append(f"it has reached step {trial.reached}, and train:total_iter is {trial.steps}")
    if not changes:
        return None
    return f"{trial.experiment}: holds a run with other options ({'; '.join(changes)}). Move it, or rename the arm."


def _pictures_trained_on(trial: SeededTrial) -> str | None:
    for path in Checkpoints(trial.experiment).state_paths():
        with suppress(UserError):  # a damaged state is reported when it is resumed
            return read_file(path).get("fingerprint")
    return None


def _find_arm(name: str, arms: Sequence[Recipe]) -> Recipe:
    for arm in arms:
        if name == arm.options.name or os.path.realpath(name) == os.path.realpath(arm.file):
            return arm
    raise UserError(f"--baseline {name}: not among the arms ({', '.join(arm.options.name for arm in arms)}).")
