"""Reading option files: YAML that executes nothing, `base:` files, and `--force_yml`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import yaml

from supgan_data.errors import UserError

SIZE_LIMIT = 2**20
_TAG = "tag:yaml.org,2002:"
_NUMBERS = (
    ("int", r"[-+]?(0|[1-9]\d{0,99}|[1-9]\d{0,2}(_\d{3})+)$"),
    ("float", r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)$"),
)


class _Loader(yaml.SafeLoader):
    """Reads `1e-4` as a number, and leaves as text what YAML 1.1 takes for octal, base 60 or a date."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


for _kind, _pattern in _NUMBERS:
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(_pattern, re.ASCII), list("-+.0123456789"))


@dataclass
class OptionFile:
    """The options as typed, before the schema sees them."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """The file that set each key, such as `train:optim_g:lr`."""
    problems: list[str] = field(default_factory=list)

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


def _expanded_size(node: yaml.Node, sizes: dict[int, int], where: str, key: str, problems: list[str]) -> int:
    """The characters that a node takes once its aliases are written out. Duplicate keys are noted on the way."""
    if id(node) not in sizes:
        sizes[id(node)] = SIZE_LIMIT + 1  # what a node that holds itself is found to have
        size = 1
        if isinstance(node, yaml.ScalarNode):
            size += len(node.value)
        elif isinstance(node, yaml.SequenceNode):
            size += sum(_expanded_size(child, sizes, where, key, problems) for child in node.value)
        else:
            lines: dict[str, int] = {}
            for name, child in node.value:
                text, line = name.value if isinstance(name, yaml.ScalarNode) else "?", name.start_mark.line + 1
                if text in lines:
                    problems.append(f"{where}: {key}{text} is set twice, on lines {lines[text]} and {line}.")
                lines[text] = line
                size += sum(_expanded_size(part, sizes, where, f"{key}{text}:", problems) for part in (name, child))
        sizes[id(node)] = size
    return sizes[id(node)]


def _unshared(value: Any) -> Any:
    """A copy in which aliases are separate blocks, so that an override changes only the one that it names."""
    if isinstance(value, dict):
        return {str(key): _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _parse(text: str | bytes, where: str, problems: list[str]) -> Any:
    try:
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            return None
        if _expanded_size(node, {}, where, "", problems) > SIZE_LIMIT:
            raise UserError(f"{where}: expands to more than 1 MB through its aliases.")
        return _unshared(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{where}: {line}{error.problem}. It must be plain YAML, with ordinary spaces.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{where}: is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise UserError(f"{where}: is nested too deeply.") from error
    except (ValueError, KeyError, AttributeError) as error:
        raise UserError(f"{where}: a value does not fit its !! tag ({error}).") from error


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
    values = _parse(content, str(path), options.problems)
    if not isinstance(values, dict):
        raise UserError(f"{path}: holds no `key: value` lines.")
    if (base := values.pop("base", None)) is not None:
        _add_file(options, path.parent / Path(str(base).replace("\\", "/")).expanduser(), (*variants, path.resolve()))
    _merge(options, options.values, values, str(path), "")
    _move_gt_size(options, _train_set(values).get("gt_size"), str(path))


def _merge(options: OptionFile, into: dict[str, Any], values: dict[str, Any], where: str, prefix: str) -> None:
    for key, value in values.items():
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


def _train_set(values: dict[str, Any]) -> dict[str, Any]:
    datasets = values.get("datasets")
    return datasets["train"] if isinstance(datasets, dict) and isinstance(datasets.get("train"), dict) else {}


def _move_gt_size(options: OptionFile, beside: Any, where: str) -> None:
    """Real-ESRGAN has `gt_size` in two places. Setting either sets both; `beside` is the same file's other one."""
    if (size := options.values.get("gt_size")) is None or not (train_set := _train_set(options.values)):
        return
    if beside is not None and beside != size:
        options.problems.append(f"{where}: gt_size ({size}) and datasets:train:gt_size ({beside}) disagree.")
    train_set["gt_size"] = size
    options.origins["datasets:train:gt_size"] = where
    del options.values["gt_size"]


def _add_override(options: OptionFile, override: str) -> None:
    where = "--force_yml"
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise UserError(f"{where}: {override!r} needs the form train:total_iter=1000.")
    if text.lower() == "none":
        value = None
    elif text.startswith(("[", "{", "!", '"', "'")) or (re.fullmatch(r"[-+.\w]*|~", text) and text != "-"):
        value = _parse(text, f"{where} {key}", options.problems)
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
    block[last] = value
    options.origins = {k: v for k, v in options.origins.items() if not k.startswith(f"{key}:")} | {key: where}
    _move_gt_size(options, None, where)
