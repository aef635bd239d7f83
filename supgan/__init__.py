"""What a person calls: the `basicsr` and `supgan` commands, and `Upscaler`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supgan_data.errors import UserError

    from .upscale.upscaler import Upscaler

__all__ = ["Upscaler", "UserError"]
_HOMES = {"Upscaler": "supgan.upscale.upscaler", "UserError": "supgan_data.errors"}
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not wait for PyTorch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
