"""What a user may choose about a video's result."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, get_args

from supgan_data.errors import UserError

from .formats import CODECS

Deinterlace = Literal["auto", "always", "never"]

_MAX_SECONDS = 1e9


@dataclass(frozen=True)
class VideoOptions:
    codec: str | None = None
    start: float | None = None
    """In seconds, as a player shows them."""
    length: float | None = None
    deinterlace: Deinterlace = "auto"

    def __post_init__(self) -> None:
        if self.codec is not None and self.codec not in CODECS:
            raise UserError(f"the codec must be one of {', '.join(CODECS)}, not {self.codec}.")
        if self.start is not None and not 0 <= self.start < _MAX_SECONDS:
            raise UserError(f"the start must be 0 or more seconds, not {self.start:g}.")
        if self.length is not None and not 0 < self.length < _MAX_SECONDS:
            raise UserError(f"the length must be more than 0 seconds, not {self.length:g}.")
        if self.deinterlace not in get_args(Deinterlace):
            raise UserError(f"deinterlace must be auto, always or never, not {self.deinterlace}.")

    @property
    def excerpt_mark(self) -> str:
        """Such as ".10s-13s", for the name of an excerpt, so that it never replaces the whole."""
        if not self.start and not self.length:
            return ""
        start = self.start or 0
        return f".{start:.10g}s-" + (f"{start + self.length:.10g}s" if self.length else "end")

    def edges(self, origin: Fraction) -> tuple[Fraction | None, Fraction | None]:
        """The excerpt's start and end on a clock that begins at `origin`."""
        start = origin + _exact(self.start or 0)
        return start if self.start else None, start + _exact(self.length) if self.length else None


def _exact(seconds: float) -> Fraction:
    """0.1 as a tenth, and not as the float next to it, which lies just after a frame at that time."""
    return Fraction(round(seconds * 10**6), 10**6)
