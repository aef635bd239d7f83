"""Times in a video: exact, as text, and as stretches."""

from dataclasses import dataclass, field
from fractions import Fraction

import av


def exact(ratio: av.AVRational | Fraction) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator or 1)


def clock(seconds: Fraction) -> str:
    """Such as 1:02:03.25, or 2:03.25 in the first hour."""
    minutes, hundredths = divmod(max(0, round(seconds * 100)), 6000)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes}"
    return f"{hours}:{hundredths / 100:05.2f}"


@dataclass(frozen=True)
class Span:
    """From `start` up to, but without, `end`, on the file's own clock. None leaves that side open."""

    start: Fraction | None = None
    end: Fraction | None = None

    def starts_after(self, time: Fraction) -> bool:
        return self.start is not None and time < self.start

    def ends_by(self, time: Fraction) -> bool:
        return self.end is not None and time >= self.end

    def __contains__(self, time: Fraction) -> bool:
        return not self.starts_after(time) and not self.ends_by(time)


@dataclass
class Damage:
    """Stretches of time, in order, in which a file is damaged."""

    stretches: list[tuple[Fraction, Fraction]] = field(default_factory=list)

    def add(self, start: Fraction, end: Fraction | None = None) -> None:
        """Faults within a second of each other are one stretch."""
        end, apart = start if end is None else end, []
        for other_start, other_end in self.stretches:
            if other_start - 1 <= end and start <= other_end + 1:
                start, end = min(start, other_start), max(end, other_end)
            else:
                apart.append((other_start, other_end))
        self.stretches = sorted([*apart, (start, end)])

    def within(self, span: Span) -> "Damage":
        return Damage(
            [(start, end) for start, end in self.stretches if not span.starts_after(end) and not span.ends_by(start)]
        )

    def describe(self, origin: Fraction) -> str:
        places = [" to ".join(dict.fromkeys(clock(time - origin) for time in stretch)) for stretch in self.stretches]
        return ", ".join(places[:5]) + (f" and {len(places) - 5} more places" if len(places) > 5 else "")
