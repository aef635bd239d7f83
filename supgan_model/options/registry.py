"""Finding a `type` in BasicSR's registries."""

from typing import Any

from basicsr.utils.registry import Registry


def registered(registry: Registry, name: str) -> Any:
    """What `registry.get` finds, without its printing; None if nothing."""
    known = dict(iter(registry))
    return known.get(name) or known.get(f"{name}_basicsr")
