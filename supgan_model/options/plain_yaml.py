"""YAML that executes nothing, and reads numbers and names as people type them."""

import re
from itertools import pairwise
from typing import Any, ClassVar

import yaml

from supgan_data.errors import UserError

SIZE_LIMIT = 2**20
BLANK = object()
"""The value of a key with nothing after it, which YAML itself does not tell from `~`."""

_TAG = "tag:yaml.org,2002:"
_NUMBERS = (
    ("int", r"[-+]?(0|[1-9]\d{0,99}|[1-9]\d{0,2}(_\d{3})+)$"),
    ("float", r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)$"),
)
_KEYS_OF_TEXT = re.compile(
    r"name|base|suffix|project|resume_\w+|(dataroot|meta_info|pretrain_network|param_key)\w*|(box|partition)_file"
)
_KEYS_OF_STEPS = re.compile(r"milestones|periods|restarts|\w+_(iters?|freq)")


class _Loader(yaml.SafeLoader):
    """Reads `1e-4` as a number, and leaves as text what YAML 1.1 takes for octal, base 60 or a date."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


for _kind, _pattern in _NUMBERS:
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(_pattern, re.ASCII), list("-+.0123456789"))
_Loader.add_constructor("blank", lambda loader, node: BLANK)


def parse(text: str | bytes, where: str, problems: list[str], key: str = "") -> Any:
    """A whole file, or the value of `key`. What is ambiguous in it is added to `problems`."""
    try:
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            return None
        if _Reading(where, problems).visit(node, key) > SIZE_LIMIT:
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


class _Reading:
    """One pass over a document's nodes, while their spelling is still known."""

    def __init__(self, where: str, problems: list[str]) -> None:
        self.where, self.problems = where, problems
        self.sizes: dict[int, int] = {}

    def visit(self, node: yaml.Node, key: str) -> int:
        """Returns the characters that the node takes once its aliases are written out."""
        if id(node) not in self.sizes:
            self.sizes[id(node)] = SIZE_LIMIT + 1  # what a node that holds itself is found to have
            if isinstance(node, yaml.ScalarNode):
                size = self._scalar(node, key)
            elif isinstance(node, yaml.SequenceNode):
                size = self._list(node, key)
            else:
                size = self._block(node, key)
            self.sizes[id(node)] = 1 + size
        return self.sizes[id(node)]

    def _scalar(self, node: yaml.ScalarNode, key: str) -> int:
        if _holds(_KEYS_OF_TEXT, key):
            _keep_as_typed(node)
        elif _holds(_KEYS_OF_STEPS, key) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", node.value):
            self.problems.append(f"{self.where}: {key}: write {node.value} without its point.")
        return len(node.value)

    def _list(self, node: yaml.SequenceNode, key: str) -> int:
        """`[200,000]` is two numbers to YAML. `[100,200]` can well be meant so, unless they count steps."""
        scalars = [child for child in node.value if isinstance(child, yaml.ScalarNode)]
        for left, right in pairwise(scalars):
            typed = f"{left.value},{right.value}"
            grouped = right.start_mark.index == left.end_mark.index + 1 and re.fullmatch(r"[1-9]\d{0,2},\d{3}", typed)
            if grouped and (right.value.startswith("0") or _holds(_KEYS_OF_STEPS, key)):
                self.problems.append(
                    f"{self.where}: {key}: is {typed} one number or two? Leave out the comma, or put a space after it."
                )
                break
        return sum(self.visit(child, key) for child in node.value)

    def _block(self, node: Any, key: str) -> int:
        size = 0
        lines: dict[str, int] = {}
        for name, child in node.value:
            _keep_as_typed(name)
            text, line = name.value if isinstance(name, yaml.ScalarNode) else "?", name.start_mark.line + 1
            inner = f"{key}:{text}" if key else text
            if text in lines:
                self.problems.append(f"{self.where}: {inner} is set twice, on lines {lines[text]} and {line}.")
            lines[text] = line
            if child.tag == _TAG + "null" and not child.value:
                child.tag = "blank"
                if node.flow_style and (child.start_mark.buffer or "")[child.start_mark.pointer - 1] != ":":
                    self.problems.append(
                        f"{self.where}: line {line}: {text} has no value. Within {{}}, a colon needs a space after it, "
                        "and a comma ends a value."
                    )
            size += self.visit(name, "") + self.visit(child, inner)
        return size


def _holds(keys: re.Pattern[str], key: str) -> bool:
    return bool(keys.fullmatch(key.rpartition(":")[2]))


def _keep_as_typed(node: yaml.Node) -> None:
    """So that `1.10` does not become `1.1`, nor `no` become `False`."""
    if node.tag.removeprefix(_TAG) in ("int", "float", "bool"):
        node.tag = _TAG + "str"


def _unshared(value: Any, blank: object = BLANK) -> Any:
    """A copy in which aliases are separate blocks, so that an override changes only the one that it names.

    Lists are never merged with a base, so a blank inside one is simply `None`.
    """
    if isinstance(value, dict):
        return {str(key): _unshared(item, blank) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_unshared(item, None) for item in value]
    return blank if value is BLANK else value
