"""Which test sets of different runs are the same set, and which of their pictures the same picture."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence

from supgan_data.listing.pairing import pair_names
from supgan_model.scoring.records import ImageScores, SetScores


def align_sets(runs: Sequence[dict[str, SetScores]]) -> None:
    """Key each run's sets so that equal keys mean equal pictures.

    Sets and pictures are named as in the first run that has them: another tool's may be in `urban100`, and end in
    `_out`. Sets of one name that hold different pictures are numbered, as in `Set (2)`.
    """
    namesakes = defaultdict(list)
    for sets in runs:
        spellings = [name.casefold() for name in sets]
        for name, scores in sets.items():
            key = name.casefold() if spellings.count(name.casefold()) == 1 else name
            namesakes[key].append((sets, scores))
        sets.clear()
    for members in namesakes.values():
        versions: list[list[SetScores]] = []
        places = [_join(scores, versions) for _, scores in members]
        name = members[0][1].name
        for (sets, scores), place in zip(members, places, strict=True):
            scores.name = name
            sets[name if len(versions) == 1 else f"{name} ({place + 1})"] = scores


def _join(scores: SetScores, versions: list[list[SetScores]]) -> int:
    """Add `scores` to the first version that it agrees with, or as a new one, and say which."""
    for place, version in enumerate(versions):
        pairs = pair_names((one.name for one in scores.images), (one.name for one in version[0].images))
        ours = {pairs.get(one.name, one.name): one for one in scores.images}
        theirs = (one for other in version if other.scale == scores.scale for one in other.images)
        if not any(one.name in ours and _differ(ours[one.name], one) for one in theirs):
            for name, image in ours.items():
                image.name = name
            version.append(scores)
            return place
    versions.append([scores])
    return len(versions) - 1


def _differ(one: ImageScores, other: ImageScores) -> bool:
    """Scores of format 1 have no digests, so the files that they name are compared, where those still exist."""
    if one.identity and other.identity:
        return any(other.identity.get(key, value) != value for key, value in one.identity.items())
    pairs = [[image.files.get(role, "") for image in (one, other)] for role in ("input", "reference")]
    return any(a != b and os.path.isfile(a) and os.path.isfile(b) and not filecmp.cmp(a, b, False) for a, b in pairs)
