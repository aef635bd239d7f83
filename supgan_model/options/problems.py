"""Checks one block against a schema, and words what is wrong with it."""

import inspect
import types
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Annotated, Any, NamedTuple, NoReturn, Union, get_args, get_origin, get_type_hints

from basicsr.utils.registry import Registry
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from supgan_data.options import Block, Number

from .registry import registered, registered_names

Problems = list[tuple[str, str]]
"""(key, message)."""
_UNKNOWN, _WORDED = "unknown_argument", "worded"
# For required keys that have been reported, so that the rest can still be checked.
_STAND_INS = {"name": "unnamed", "datasets": {}, "total_iter": 1}


class UnknownKey(NamedTuple):
    key: str
    hint: str
    """Nothing, or a full stop and a sentence."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), list(spellings), 1)
    return f". Did you mean {spellings[close[0]]}?" if close else ""


def nested_block(annotation: Any) -> type[Block] | None:
    """The schema of a field that is a block, or an optional block."""
    members = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)
    return next((m for m in members if get_origin(m) is None and isinstance(m, type) and issubclass(m, Block)), None)


def _all_keys(schema: type[Block], prefix: str = "") -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        inner = nested_block(field.annotation)
        keys += [prefix + name, *(_all_keys(inner, f"{prefix}{name}:") if inner else ())]
    return keys


def _unknown(schema: type[Block], prefix: str, path: list[str]) -> UnknownKey:
    known = [key.split(":") for key in _all_keys(schema)]
    hint = suggestion(path[-1], (key[-1] for key in known if key[:-1] == path[:-1]))
    if elsewhere := [key for key in known if key[-1] == path[-1]]:
        hint = f". Did you mean {prefix}{':'.join(elsewhere[0])}?"
    return UnknownKey(prefix + ":".join(path), hint)


def _is_misspelt(schema: type[Block], path: list[str]) -> bool:
    """Whether a block that the schema does not name, such as a loss of one's own, is nearly one that it does."""
    key, known = ":".join(path), _all_keys(schema)
    return bool(path) and key not in known and bool(get_close_matches(key, known, 1, 0.9))


def _reason(error: Any) -> str:
    if error["type"] == "missing":
        return "is missing" if isinstance(error["loc"][-1], str) else f"has too few values in {error['input']!r:.60}"
    if error["type"] in ("model_type", "dict_type"):
        return f"needs a block of keys (or ~), not {error['input']!r:.60}"
    return f"{error['msg'].removeprefix('Value error, ').replace('Input should', 'should')}, not {error['input']!r:.60}"


def check_block[SchemaT: Block](
    schema: type[SchemaT], values: dict[str, Any], prefix: str, problems: Problems
) -> SchemaT | None:
    """The validated block. Faulty keys are reported and left out, so that the checks that follow still run."""
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
    seen, changed = set(), False
    values = dict(values)
    for error in errors:
        path, block = [], values
        for part in error["loc"]:  # it goes on into lists, and into the members of unions
            path.append(str(part))
            if not isinstance(block.get(path[-1]), dict) or len(path) == len(error["loc"]):
                break
            block[path[-1]] = block = dict(block[path[-1]])
        if (key := prefix + ":".join(path)) not in seen:
            seen.add(key)
            if error["type"] == "extra_forbidden":
                problems.append(_unknown(schema, prefix, path))
            elif error["type"] == "missing" and _is_misspelt(schema, path[:-1]):
                problems.append(_unknown(schema, prefix, path[:-1]))
            elif error["type"] == _UNKNOWN:
                problems.append(UnknownKey(key, error["msg"]))
            else:
                problems.append((key, error["msg"] if error["type"] == _WORDED else _reason(error)))
            changed |= path[-1] in block
            block.pop(path[-1], None)
            if error["type"] == "missing" and path[-1] in _STAND_INS:
                block[path[-1]], changed = _STAND_INS[path[-1]], True
    return check_block(schema, values, prefix, []) if changed else None


def fail_validation(problems: Problems) -> NoReturn:
    """Inside a schema's validator, report problems under their own keys, for `check_block` to pass on."""
    errors: list[InitErrorDetails] = []
    for problem in problems:
        kind = _UNKNOWN if isinstance(problem, UnknownKey) else _WORDED
        errors.append(
            {"type": PydanticCustomError(kind, "{text}", {"text": problem[1]}), "loc": (problem[0],), "input": None}
        )
    raise ValidationError.from_exception_data("block", errors)


def check_arguments(
    function: Callable[..., Any], values: dict[str, Any], prefix: str, problems: Problems
) -> dict[str, Any]:
    """Check a block against a class's or a function's signature. Without annotations, the defaults give the types."""
    parameters = inspect.signature(function).parameters
    hints = get_type_hints(function.__init__ if isinstance(function, type) else function, include_extras=True)  # type: ignore[misc]
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    number = Annotated[int | float, Number]
    by_default: dict[type, Any] = {bool: bool, int: number, float: number}
    checked = {}
    for key, value in values.items():
        if value is None:
            continue
        if key not in named:
            problems.append(UnknownKey(prefix + key, suggestion(key, named)))
            continue
        annotation = hints.get(key) or by_default.get(type(named[key].default), Any)
        if annotation is Any and named[key].default is inspect.Parameter.empty and str(value).isdecimal():
            annotation = int  # a size in quotes
        annotation = Annotated[annotation, Number] if annotation in (int, float) else annotation
        try:
            checked[key] = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(
                value
            )
        except ValidationError as failure:
            problems.append((prefix + key, _reason(failure.errors()[-1])))
    return checked


def look_up(registry: Registry, name: Any, key: str, problems: Problems) -> Any:
    found = registered(registry, str(name))
    if name is None:
        problems.append((key, "is missing"))
    elif found is None:
        problems.append((key, f"nothing is registered as {name}{suggestion(str(name), registered_names(registry))}"))
    return found
