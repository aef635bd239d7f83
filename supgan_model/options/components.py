"""Blocks that name a class by `type`, and whose other keys are checked against that class's arguments."""

import inspect
import math
from typing import Any, ClassVar

import torch
from basicsr.utils.registry import LOSS_REGISTRY
from pydantic import ConfigDict, model_validator

from supgan_data.options import Block, Weight

from .problems import Problems, check_arguments, fail_validation, look_up, suggestion
from .registry import OPTIMISER_REGISTRY


class Component(Block):
    model_config = ConfigDict(extra="allow")
    type: str

    supplied: ClassVar[tuple[str, ...]] = ()
    """Arguments that the trainer fills in."""

    def find(self, problems: Problems) -> Any:
        """The class, or None and a problem."""
        raise NotImplementedError

    def records(self, name: str) -> bool:
        """Whether an argument's default is written out with a run's options."""
        return True

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if value is not None}

    @model_validator(mode="after")
    def _check_arguments(self) -> "Component":
        problems: Problems = []
        if (found := self.find(problems)) is None:
            fail_validation(problems)
        given, arguments = self.arguments, {}
        for name, parameter in inspect.signature(found).parameters.items():
            if name in self.supplied or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            if parameter.default is parameter.empty and name not in given:
                problems.append((name, "is missing"))
            elif self.records(name) and isinstance(parameter.default, int | float | str | tuple | None):
                arguments[name] = parameter.default
        arguments |= check_arguments(found, given, "", problems)
        if isinstance(weight := arguments.get("loss_weight"), int | float) and not 0 <= weight < math.inf:
            problems.append(("loss_weight", f"should be greater than or equal to 0, not {weight}"))
        if problems:
            fail_validation(problems)
        self.__pydantic_extra__ = arguments
        return self


class Loss(Component):
    supplied = ("scale",)

    def find(self, problems: Problems) -> Any:
        if self.arguments.get("reduction", "mean") != "mean":
            problems.append(("reduction", "should be 'mean', since batches are split among parts and processes"))
        return look_up(LOSS_REGISTRY, self.type, "type", problems)

    @property
    def perceptual(self) -> bool:
        """Whether it compares a network's features, as its class says with `perceptual = True`."""
        return bool(getattr(self.find([]), "perceptual", False))

    @property
    def weight(self) -> float:
        return float(self.arguments.get("loss_weight", 1))


class Optimiser(Component):
    type: str = "Adam"
    """`Muon`, or any of `torch.optim`. The block's other keys are its arguments, such as `betas`."""
    lr: Weight = 1e-4
    """The learning rate before the schedule."""
    weight_decay: Weight = 0
    """As in PyTorch's optimiser of that `type`."""

    supplied = ("params", "lr", "weight_decay")

    def records(self, name: str) -> bool:
        return name == "betas"  # the others come and go with PyTorch's versions

    def find(self, problems: Problems) -> Any:
        known = {name: value for name, value in vars(torch.optim).items() if inspect.isclass(value)}
        known |= dict(iter(OPTIMISER_REGISTRY))
        del known["Optimizer"]
        if self.type in ("LBFGS", "SparseAdam"):
            problems.append(("type", f"{self.type} does not work from one dense gradient for each batch"))
        elif self.type not in known:
            problems.append(("type", f"torch.optim has no {self.type}{suggestion(self.type, known)}"))
        elif self.weight_decay and "weight_decay" not in inspect.signature(known[self.type]).parameters:
            problems.append(("weight_decay", f"{self.type} has none"))
        return known.get(self.type)
