"""What a person calls: the `basicsr` and `supgan` commands, and `Upscaler`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .upscale.upscaler import Upscaler

__all__ = ["Upscaler"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not wait for PyTorch.
    if name == "Upscaler":
        from .upscale.upscaler import Upscaler

        return Upscaler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
