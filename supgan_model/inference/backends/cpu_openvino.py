"""OpenVINO, for long jobs where Winograd's method gains least: transformers, and CPUs with matrix units."""

import copy
import io
import sys
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from supgan_model.hardware import has_matrix_units
from supgan_model.inference.tracing import weights_held_still
from supgan_model.networks.spandrel_networks import NAMES

from .base import LEAST_PSNR_IN_BFLOAT16, Backend, Work
from .cpu import Winograd
from .plain import Plain
from .rewriting import is_known

# Only networks that are known to convert for every size. CRAFT crashes the converter, and RGT's trace fits one size.
_TRANSFORMERS = ("DAT", "DRCT", "HAT", "Swin2SR")
_WITH_MATRIX_UNITS = ("PLKSR", "RCAN", "RealPLKSR", "SPAN", "SwinIR")  # without those, `Winograd` is as fast
# Converting takes about 1 s and 12 ms for each module, and the gain is about a third.
_DUE_AFTER_SECONDS, _MORE_FOR_EACH_MODULE = 6.0, 0.04
_LINEAR_MULTIPLICATIONS_A_SECOND = 3e10  # of one thread
_TRACED_SIZE = (37, 61)  # odd, so that a network which pads only when it has to is seen padding


def import_openvino() -> ModuleType:
    """Importing it reports to Intel, unless its telemetry package cannot be found. Then it takes a stub, for good."""
    installed = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules["openvino_telemetry"]
        if installed is not None:
            sys.modules["openvino_telemetry"] = installed
    return openvino


def traced(net: nn.Module, example: Tensor, any_size: bool) -> bytes:
    """`net` in ONNX, by PyTorch's older exporter, since the newer takes minutes over a transformer."""
    file: Any = io.BytesIO()
    axes = {"input": {2: "height", 3: "width"}} if any_size else None
    with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
        warnings.simplefilter("ignore")  # of sizes that a trace may take for constants: the engine tries other sizes
        example = example.clone()
        net(example)
        with weights_held_still():
            torch.onnx.export(net, (example,), file, input_names=["input"], dynamic_axes=axes, dynamo=False)
    return file.getvalue()


@cache
def _core() -> Any:
    """One, for good. Each sets a signal stack, and if two are freed in the wrong order any signal ends the process."""
    return import_openvino().Core()


def compile_model(onnx: bytes, **settings: object) -> Any:
    model = _core().read_model(onnx)
    return _core().compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()} | settings)


def _compiled(net: nn.Module, channels: int, multiple: int, number_type: str) -> Callable[[Tensor], Tensor]:
    """`net` is traced on an input whose sides are multiples of `multiple`."""
    example = torch.zeros(1, channels, *(side + -side % multiple for side in _TRACED_SIZE))
    onnx = traced(net, example, any_size=True)
    compiled = compile_model(onnx, INFERENCE_PRECISION_HINT=number_type, ENABLE_CPU_PINNING=False)
    return lambda image: torch.from_numpy(compiled(image.contiguous().numpy())[0])


class OpenVINO(Winograd):
    """A transformer's attention blocks in OpenVINO. The convolutions around them stay Winograd's."""

    race_seconds = 0.5

    @torch.inference_mode(False)
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        generator: Any = self.model
        blocks: Any = copy.deepcopy(work.generator.net)
        blocks.forward = blocks.forward_features
        features, window = blocks.conv_first.out_channels, generator.traits.tile_multiple
        generator.net.forward_features = _compiled(blocks, features, window, "f32")

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        is_transformer = NAMES.get(type(work.generator.net)) in _TRANSFORMERS
        return is_transformer and not isinstance(current, OpenVINOBfloat16) and _is_long(work)


class OpenVINOBfloat16(Plain):
    """The whole network. The padding around it, which depends on the size, stays in Python."""

    least_psnr = LEAST_PSNR_IN_BFLOAT16
    race_seconds = 0.5

    @torch.inference_mode(False)
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        generator: Any = self.model
        generator.net.forward = _compiled(generator.net, generator.channels, generator.traits.size_multiple, "bf16")

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        net, name = work.generator.net, NAMES.get(type(work.generator.net))
        may_win = name in _TRANSFORMERS or ((is_known(net) or name in _WITH_MATRIX_UNITS) and has_matrix_units())
        return may_win and work.may_use_bfloat16 and _is_long(work)


def _is_long(work: Work) -> bool:
    """A transformer's first tile can take minutes, so its time is foreseen from its linear layers."""
    if work.device.type != "cpu" or work.dtype != torch.float32:
        return False
    modules = list(work.generator.modules())
    linear = sum(module.weight.numel() for module in modules if isinstance(module, nn.Linear))
    foreseen = work.pixels * linear / (_LINEAR_MULTIPLICATIONS_A_SECOND * torch.get_num_threads())
    return max(work.seconds, foreseen) > _DUE_AFTER_SECONDS + _MORE_FOR_EACH_MODULE * len(modules)
