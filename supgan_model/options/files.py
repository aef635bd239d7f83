"""Reading option files, their `base:` files, and `--force_yml`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from supgan_data.errors import UserError

from .plain_yaml import BLANK, SIZE_LIMIT, parse

Values = dict[str, Any]
"""A block of options as plain YAML values, which is the form that BasicSR works from."""


@dataclass
class OptionFile:
    """The options as typed, before the schema sees them."""

    name: str
    values: Values = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """The file that set each key, such as `train:optim_g:lr`."""
    problems: list[str] = field(default_factory=list)
    of_another_type: set[str] = field(default_factory=set)
    """Keys that were set for a block's earlier `type`. They stay only if the new class takes them."""
    dropped: list[str] = field(default_factory=list)
    """Those that it did not."""
    unset: list[str] = field(default_factory=list)
    """Keys that were left blank, or turned off, where nothing had set them."""

    def origin(self, key: str) -> str:
        while key and key not in self.origins:
            key = key.rpartition(":")[0]
        return self.origins.get(key, self.name)


def read_options(path: str | Path, overrides: Sequence[str] = ()) -> OptionFile:
    options = OptionFile(str(path))
    _add_file(options, Path(path), ())
    for override in overrides:
        _add_override(options, override)
    return options


def _add_file(options: OptionFile, path: Path, variants: tuple[Path, ...]) -> None:
    if path.resolve() in variants:
        raise UserError(f"{path}: is its own base.")
    try:
        with path.open("rb") as file:
            content = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        advice = f"It is the base of {variants[-1]}" if variants else "`supgan init DIR` writes the option files"
        raise UserError(f"{path}: {error.strerror}. {advice}.") from error
    if len(content) > SIZE_LIMIT:
        raise UserError(f"{path}: is larger than 1 MB, so it is not an option file.")
    values = parse(content, str(path), options.problems)
    if not isinstance(values, dict):
        raise UserError(f"{path}: holds no `key: value` lines.")
    if (base := values.pop("base", None)) not in (None, BLANK):
        _add_file(options, path.parent / Path(str(base).replace("\\", "/")).expanduser(), (*variants, path.resolve()))
    _merge(options, options.values, values, str(path), "")
    _move_gt_size(options, _train_set(values).get("gt_size"), str(path))


def _merge(options: OptionFile, into: Values, values: Values, where: str, prefix: str) -> None:
    if values.get("type", BLANK) not in (BLANK, into.get("type")):
        options.of_another_type |= {prefix + key for key in into}
    options.of_another_type -= {prefix + key for key in values}
    for key, value in values.items():
        if key not in into and (value is BLANK or (value is None and where != options.origin("model_type"))):
            options.unset.append(prefix + key)
        if value is BLANK:
            _keep_block(options, into, key, f"{where}: {prefix}{key}")
            options.origins.setdefault(prefix + key, where)
            continue
        options.origins[prefix + key] = where
        if not isinstance(value, dict):
            into[key] = value
            continue
        old = into.get(key)
        other_network = (
            key.startswith("network_")
            and isinstance(old, dict)
            and value.get("type", old.get("type")) != old.get("type")
        )
        if not isinstance(old, dict) or other_network:
            into[key] = {}
        _merge(options, into[key], value, where, f"{prefix}{key}:")


def _keep_block(options: OptionFile, into: Values, key: str, place: str) -> None:
    """A block whose lines are all commented out leaves its base's as it is. Only `~` turns one off."""
    old = into.setdefault(key, None)
    if old is None and key.endswith("_opt"):
        options.problems.append(f"{place}: is empty. Write ~ to turn it off, or {{}} for its defaults.")
    elif old is not None and not isinstance(old, dict):
        options.problems.append(f"{place}: has no value. Write ~ to unset it, or remove the line to keep {old!r:.60}.")


def _train_set(values: Values) -> Values:
    datasets = values.get("datasets")
    return datasets["train"] if isinstance(datasets, dict) and isinstance(datasets.get("train"), dict) else {}


def _move_gt_size(options: OptionFile, beside: Any, where: str) -> None:
    """Real-ESRGAN has `gt_size` in two places. Setting either sets both; `beside` is the same file's other one."""
    if (size := options.values.get("gt_size")) is None or not (train_set := _train_set(options.values)):
        return
    if beside not in (None, BLANK, size):
        options.problems.append(f"{where}: gt_size ({size}) and datasets:train:gt_size ({beside}) disagree.")
    train_set["gt_size"] = size
    options.origins["datasets:train:gt_size"] = where
    del options.values["gt_size"]


def _add_override(options: OptionFile, override: str) -> None:
    where = "--force_yml"
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise UserError(f"{where}: {override!r} needs the form train:total_iter=1000.")
    if not text:  # such as from a shell variable that is not set
        raise UserError(f"{where}: {key} has no value. Write {key}=~ to unset it.")
    home = ":" not in key and text == os.path.expanduser("~")  # what bash makes of network_g=~
    if home or text.lower() == "none":
        value = None
    elif text.startswith(("[", "{", "!", '"', "'")) or (re.fullmatch(r"[-+.\w]*|~", text) and text != "-"):
        value = parse(text, where, options.problems, key)
    else:
        value = text  # a path, in which # and : are ordinary characters
    *parents, last = key.split(":")
    block = options.values
    for depth, parent in enumerate(parents, 1):
        if block.get(parent) is None:
            block[parent] = {}
            options.origins[":".join(parents[:depth])] = where
        block = block[parent]
        if not isinstance(block, dict):
            raise UserError(f"{where}: {':'.join(parents[:depth])} is a value, so it has no key {last}.")
    if last != "type" and last in block:
        block[last] = None  # an override replaces a block whole
    options.origins = {k: v for k, v in options.origins.items() if not k.startswith(f"{key}:")}
    _merge(options, block, {last: value}, where, key.removesuffix(last))
    _move_gt_size(options, None, where)
