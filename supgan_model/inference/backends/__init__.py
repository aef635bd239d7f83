"""The ways to run one tile. A new one is a file here, and a row in `BACKENDS`."""

from .base import Backend, Work
from .cpu import SwinIRBfloat16, Winograd
from .cpu_openvino import OpenVINO, OpenVINOBfloat16
from .cuda import Compiled, FusedKernels, Graphs
from .plain import Plain

BACKENDS: tuple[type[Backend], ...] = (
    SwinIRBfloat16,
    Winograd,
    OpenVINOBfloat16,
    OpenVINO,
    Graphs,
    FusedKernels,
    Compiled,
)
"""An engine starts with `Plain`. It tries each of these once, when it is due, against the one that it is using."""

__all__ = ["BACKENDS", "Backend", "Plain", "Work"]
