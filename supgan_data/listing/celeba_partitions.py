"""Which pictures belong to a set of faces: CelebA's folders, and its split into training, validation and test."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from supgan_data.errors import UserError
from supgan_data.options import LoaderOptions, Size, UserPath

from .celeba_lists import read_partition
from .sources import Entry

ALIGNED, UNALIGNED = "img_align_celeba", "img_celeba"


def bare_name(name: str) -> str:
    """A picture's name in CelebA's lists, whatever folder and format it is now in."""
    return os.path.splitext(os.path.basename(name))[0]


def find_partition_file(root: str) -> str | None:
    """CelebA's list_eval_partition, where its authors, Kaggle or torchvision put it."""
    folder = Path(os.path.abspath(root))
    folders = [folder]
    while folder.name.lower().startswith((ALIGNED, UNALIGNED)) or folder.name.lower() == "img":
        folder = folder.parent
        folders.append(folder)
    files = (
        f / sub / f"list_eval_partition.{kind}" for f in folders for sub in ("", "Eval") for kind in ("txt", "csv")
    )
    return next((str(file) for file in files if file.is_file()), None)


def match_entries(entries: Sequence[Entry], names: Iterable[str], source: str) -> dict[str, Entry]:
    """The picture for each of the names that the file `source` lists: at any depth, and in any format."""
    by_path = {entry.name: entry for entry in entries}
    by_key = defaultdict(list)
    for entry in entries:
        by_key[os.path.basename(entry.stem)].append(entry)
    found, missing = {}, 0
    for name in names:
        ending = f"/{os.path.splitext(name)[0].removeprefix('./')}"
        namesakes = [entry for entry in by_key[bare_name(name)] if f"/{entry.root}/{entry.stem}".endswith(ending)]
        matches = [by_path[name]] if name in by_path else namesakes
        if len(matches) > 1:
            raise UserError(f"{source}: {name} could be {matches[0]} or {matches[1]}. Name the folder of one.")
        if matches:
            found[name] = matches[0]
        missing += not matches
    if not found:
        raise UserError(f"{source}: none of the {missing} pictures that it lists for this set is in dataroot_gt.")
    if missing:
        logging.getLogger("basicsr").warning("%s: %d pictures of this set are not in dataroot_gt.", source, missing)
    return found


class PartitionOptions(LoaderOptions):
    partition_file: UserPath | None = None
    """CelebA's `list_eval_partition`, as text or CSV. By default it is looked for where CelebA has it."""
    partition: Literal["train", "val", "test", "all"] | None = None
    """Which pictures of that file to use; by default those of the block's own phase."""
    limit: Size | None = None
    """Use only the first so many pictures."""

    def partition_names(self, roots: Sequence[str], entries: Sequence[Entry]) -> tuple[str, list[str]] | None:
        """The partition file and this set's names in it, or None if every picture belongs to the set."""
        if self.partition == "all":
            return None
        if file := self.partition_file or next(filter(None, map(find_partition_file, roots)), None):
            return file, read_partition(file, self.partition or self.phase)
        if self.partition or any(ALIGNED in str(entry) or UNALIGNED in str(entry) for entry in entries):
            raise UserError(
                f"{roots[0]}: found no list_eval_partition to keep training and test pictures apart. "
                "Name it as partition_file, or set partition: all."
            )
        return None
