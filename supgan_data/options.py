"""The parts of the option schema that every dataset shares. A dataset class names its own as `Options`."""

import os
from importlib.resources import files
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("needs a number")
    return value


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("needs [lowest, highest]")
    return pair


def _user_path(path: str) -> str:
    if path.startswith("bundled:"):  # the photos and weights that are installed with the package
        return str(files("supgan") / path.removeprefix("bundled:"))
    return os.path.expanduser(path if os.path.exists(path) else path.replace("\\", "/"))


Number = BeforeValidator(_not_a_switch)
Ordered = AfterValidator(_ordered)
Count = Annotated[int, Field(ge=0), Number]
Size = Annotated[int, Field(gt=0), Number]
Weight = Annotated[float, Field(ge=0), Number]
Positive = Annotated[float, Field(gt=0), Number]
Probability = Annotated[float, Field(ge=0, le=1), Number]
Range = Annotated[tuple[Weight, Weight], Ordered]
UserPath = Annotated[str, Field(min_length=1), AfterValidator(_user_path)]


class Block(BaseModel):
    """A block of an option file. A field's docstring is its entry in the option reference."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _tilde_means_unset(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        return {key: value for key, value in block.items() if value is not None or key not in cls.model_fields}


class Backend(Block):
    type: Literal["disk", "lmdb"] = "disk"
    """Has no effect: a folder that holds `data.mdb` is read as an LMDB."""


class DatasetOptions(Block):
    type: str
    """The dataset's class."""
    name: str = "data"
    """Its name in logs and results."""
    io_backend: Backend | None = None
    """Accepted from BasicSR's files."""
    scale: Size = 4
    """Filled in from the top-level `scale`."""
    phase: Literal["train", "val", "test"] = "train"
    """Filled in from the block's key."""

    def problems(self) -> list[tuple[str, str]]:
        """(key, message) for what types cannot show: missing files, and values that disagree."""
        return []


class LoaderOptions(DatasetOptions):
    """What a training set needs to be batched."""

    batch_size_per_gpu: Size = 12
    """Samples for each process and step."""
    num_worker_per_gpu: Count = 4
    """Processes that read pictures, for each training process. Never more than the cores."""
    use_shuffle: bool = True
    """Has no effect: every pass over the data has a new order."""
    dataset_enlarge_ratio: Size = 1
    """Has no effect under `basicsr train`, where workers never restart."""
    prefetch_mode: Literal["cpu", "cuda"] | None = None
    """Has no effect under `basicsr train`, where batches are always prefetched."""
    num_prefetch_queue: Size = 1
    """As `prefetch_mode`."""
    pin_memory: bool = False
    """Has no effect under `basicsr train`, where batches for a GPU are always pinned."""
    persistent_workers: bool = False
    """As `dataset_enlarge_ratio`."""
