"""Writes docs/options.md from the schema: python -m supgan_model.preflight.reference > docs/options.md"""

import inspect
import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from supgan_data.face_box_dataset import FaceBoxOptions
from supgan_data.face_dataset import FaceOptions
from supgan_data.folder_dataset import ImageFolderOptions
from supgan_data.four_patch_dataset import FourPatchOptions
from supgan_data.options import Block
from supgan_model.options.detector import DetectorOptions
from supgan_model.options.problems import nested_block
from supgan_model.options.schema import BHFTMOptions

_INTRODUCTION = """\
# Option reference

This page is generated from the schema that checks every option file before the first step.

- `base: other.yml`, relative to the file, starts from that file's options. Blocks merge key by key, except that a
  network of another `type` replaces the old one.
- `~` turns a block off, and gives any other key its default.
- `--force_yml train:optim_g:lr=5e-5 name=trial` overrides keys, and `network_g='{type: Bicubic}'` a whole block.
- `gt_size` may stand at the top level too, as in Real-ESRGAN's files. Setting it in one place sets both.
- Paths are relative to the working directory. `bundled:` begins a path inside the installed package.
- A file is plain YAML of at most 1 MB, with its aliases written out. Nothing in it is executed.
- The keys of `network_g`, `network_d`, each loss, each optimiser and each metric are checked against that class's or
  function's arguments. Any `train:<name>_opt` with a `type` is a loss.
  A generator's `scale` or `upscale` is filled in from the top-level `scale`.
- Each run saves its options, with every default filled in, as `experiments/<name>/options.yml`.

[extending.md](extending.md) has the options of losses and optimisers, and [scoring.md](scoring.md) the metrics'.
"""


def _meaning(name: str, field: FieldInfo, schema: type[Block]) -> str:
    text = " ".join((field.description or "").split())
    if not text and name.endswith("2") and name[:-1] in schema.model_fields:
        return f"As `{name[:-1]}`, for the second order."
    if get_origin(field.annotation) is Literal and len(choices := get_args(field.annotation)) > 1:
        return f"{text} One of {', '.join(f'`{choice}`' for choice in choices)}.".strip()
    return text


def _rows(schema: type[Block], prefix: str = "") -> Iterator[str]:
    # Inherited keys first, and blocks last.
    order = [name for owner in schema.__mro__[::-1] for name in inspect.get_annotations(owner)]
    fields = sorted(
        schema.model_fields.items(), key=lambda item: (bool(nested_block(item[1].annotation)), order.index(item[0]))
    )
    for name, field in fields:
        inner = nested_block(field.annotation)
        if inner is None or field.default is None:
            default = (
                json.dumps(field.default).replace('"', "").replace("null", "~") if not field.is_required() else None
            )
            shown = f"`{default}`" if default else "required"
            yield f"| `{prefix}{name}` | {shown} | {_meaning(name, field, schema)} |"
        if inner:
            yield from _rows(inner, f"{prefix}{name}:")


def _section(title: str, schema: type[Block], like: tuple[str, type[Block]] | None = None) -> str:
    """With `like`, only the rows that differ from that section's."""
    shared = set(_rows(like[1])) if like else set()
    note = [f"The keys that it shares with `{like[0]}` are listed there.\n"] if like else []
    rows = [row for row in _rows(schema) if row not in shared]
    return "\n".join([f"## `{title}`\n", *note, "| Key | Default | Meaning |", "|---|---|---|", *rows, ""])


def reference() -> str:
    model, dataset = ("BHFTMModel", BHFTMOptions), ("FourPatchDataset", FourPatchOptions)
    sections = [
        _section(*model),
        _section(*dataset),
        _section("ImageFolderDataset", ImageFolderOptions, dataset),
        _section("FaceDataset", FaceOptions, dataset),
        _section("FaceBoxDataset", FaceBoxOptions, ("FaceDataset", FaceOptions)),
        _section("FaceDetectorModel", DetectorOptions, model),
    ]
    return "\n".join([_INTRODUCTION, *sections])


if __name__ == "__main__":
    print(reference(), end="")
