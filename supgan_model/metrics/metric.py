"""What is known about a metric, and one use of it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

Options = Mapping[str, object]


@dataclass(frozen=True)
class Metric:
    function: Callable[..., float]
    """Its keyword-only parameters are the metric's options."""
    lower_is_better: bool
    needs_reference: bool
    load: Callable[[Options], object] | None = None
    """Fetches and checks its weights, or raises `UserError`."""
    network: Literal["VGG16", "Inception"] | None = None
    """What its option `weights` holds."""
    takes: Literal["picture", "set", "generator"] = "picture"
    measures: Literal["fidelity", "perception", "smoothness"] = "perception"

    def __call__(self, *data: object, **options: object) -> float:
        return self.function(*data, **options)


@dataclass(frozen=True)
class MetricBlock:
    """One entry of `val:metrics`."""

    kind: str
    """The metric's name, the same however its `type` was spelled."""
    metric: Metric
    options: Options
    lower_is_better: bool

    @property
    def weights(self) -> str | None:
        return weights_of(self.options)

    @property
    def settings(self) -> dict[str, object]:
        """What decides the value, with the defaults filled in."""
        parameters = inspect.signature(self.metric.function).parameters.values()
        defaults = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
        settings = {"type": self.kind, **defaults, **self.options}
        return {key: value for key, value in settings.items() if key != "input_order" and value is not None}

    def load(self) -> None:
        if self.metric.load:
            self.metric.load(self.options)


def weights_of(options: Options) -> str | None:
    return str(options["weights"]) if options.get("weights") else None
