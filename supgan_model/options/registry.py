"""Finding a `type` in BasicSR's registries."""

import re
from typing import Any

from basicsr.utils.registry import Registry

OPTIMISER_REGISTRY = Registry("optimiser")
"""Optimisers beside, or in place of, those of `torch.optim`. BasicSR has no such registry."""
OURS = "supgan"
"""The suffix of what we register under a name that BasicSR has taken, or that a user may want."""


def registered(registry: Registry, name: str) -> Any:
    """A user's class of that name, or else ours, or else BasicSR's, or else spandrel's; None if there is none."""
    known = dict(iter(registry))
    plain = known.get(name)
    if plain is not None and not plain.__module__.startswith("basicsr."):
        return plain
    return known.get(f"{name}_{OURS}") or plain or known.get(f"{name}_basicsr") or known.get(f"{name}_spandrel")


def registered_names(registry: Registry) -> list[str]:
    return sorted({re.sub(f"_(basicsr|spandrel|{OURS})$", "", name) for name, _ in registry})
