"""Naming the pictures of a folder, and finding each one's counterpart in another."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

_TAG_START = re.compile(r"(?=[-_. ][^/]*[^\W\d_][^/]*$|x\d[^/]*$)", re.IGNORECASE)


def unique_names(files: Sequence[str]) -> list[str]:
    """Each relative path without its suffix, or with it where two would otherwise be equal on some file system."""
    names = [os.path.splitext(file)[0] for file in files]
    while True:
        counts = Counter(map(_fold, names))
        longer = [file if counts[_fold(name)] > 1 else name for file, name in zip(files, names, strict=True)]
        if longer == names:
            return names
        names = longer


def pair_files(files: Sequence[str], references: Sequence[str]) -> dict[str, str]:
    """Map each of `files` that has one to its reference: the same path, whatever the suffix.

    Where no name agrees, a tag that ends every name of a folder is ignored, such as `x4`, `_out` or `_HR`.
    """
    exact = set(references)
    same = {file: file for file in files if file in exact}
    names, reference_names = ([_fold(name) for name in unique_names(side)] for side in (files, references))
    counts = Counter(reference_names)
    for tag, reference_tag in product(_tags(names), _tags(reference_names)):
        if tag and reference_tag and len(references) == 1:
            continue  # all of a lone name is shared, so my_cat would pair with my_dog
        known = {
            name.removesuffix(reference_tag): reference
            for name, reference in zip(reference_names, references, strict=True)
            if counts[name] == 1
        }
        pairs = {file: known.get(name.removesuffix(tag), "") for file, name in zip(files, names, strict=True)}
        if found := {file: reference for file, reference in pairs.items() if reference} | same:
            return found
    return {}


def pair_names(names: Iterable[str], references: Iterable[str]) -> dict[str, str]:
    """`pair_files` for names that have no suffix."""
    pairs = pair_files([f"{name}.png" for name in names], [f"{name}.png" for name in references])
    return {file.removesuffix(".png"): reference.removesuffix(".png") for file, reference in pairs.items()}


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _tags(names: Sequence[str]) -> list[str]:
    """The endings that all `names` share and that could be a tag, shortest first. A bare number is no tag."""
    shared = os.path.commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
    return ["", *reversed([shared[start.start() :] for start in _TAG_START.finditer(shared)])]
