"""OpenVINO, for long jobs where Winograd's method gains least: transformers, and CPUs with matrix units."""

import copy
import sys
import warnings
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from supgan_model.hardware import computes_in_bfloat16
from supgan_model.inference.tracing import weights_held_still
from supgan_model.networks.generator import LoadedGenerator

from .base import Backend, Work
from .rewriting import is_known

# Converting takes about 1 s and 12 ms for each module, and the gain is about a third.
_DUE_AFTER_SECONDS, _MORE_FOR_EACH_MODULE = 6.0, 0.04
_LINEAR_MULTIPLICATIONS_A_SECOND = 3e10  # of one thread
_TRACED_SIZE = (37, 45)  # odd, so that a network which pads only when it has to is seen padding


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


def convert(net: nn.Module, example: Tensor) -> Any:
    """OpenVINO's model of `net`, for any height and width. Its own converter would report each use."""
    import_openvino()
    from openvino import PartialShape, Type
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
        warnings.simplefilter("ignore")  # of sizes that a trace may take for constants: the engine tries other sizes
        example = example.clone()
        net(example)
        with weights_held_still():
            traced = torch.jit.trace(net, example, check_trace=False)
        frontend = FrontEndManager().load_by_framework("pytorch")
        decoder = TorchScriptPythonDecoder(traced, example_input=example, shared_memory=False)
        model = frontend.convert(frontend.load(decoder))
    model.get_parameters()[0].set_partial_shape(PartialShape([*example.shape[:2], -1, -1]))
    model.get_parameters()[0].set_element_type(Type.f32)
    model.validate_nodes_and_infer_types()
    return model


class _Compiled(nn.Module):
    def __init__(self, net: nn.Module, example: Tensor, number_type: str) -> None:
        super().__init__()
        settings = {"INFERENCE_PRECISION_HINT": number_type, "INFERENCE_NUM_THREADS": torch.get_num_threads(),
                    "ENABLE_CPU_PINNING": False}  # fmt: skip
        self.compiled = import_openvino().Core().compile_model(convert(net, example), "CPU", settings)

    def forward(self, image: Tensor) -> Tensor:
        return torch.from_numpy(self.compiled(image.contiguous().numpy())[0])


class OpenVINO:
    least_psnr = 80.0
    race_seconds = 0.5
    warm_ups = 0
    bytes_per_pixel: float | None = None
    number_type = "f32"

    def __init__(self, work: Work) -> None:
        with torch.inference_mode(False):
            self.generator: LoadedGenerator = copy.deepcopy(work.generator)
        multiple = self.generator.traits.size_multiple
        example = torch.zeros(1, self.generator.channels, *(side + -side % multiple for side in _TRACED_SIZE))
        # Only the network's own pass is replaced. The padding around it, which depends on the size, stays Python.
        self.generator.net.forward = _Compiled(self.generator.net, example, self.number_type).forward  # type: ignore[method-assign]

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return not is_known(work.generator.net) and not isinstance(current, OpenVINO) and _is_long(work)

    def __call__(self, tile: Tensor) -> Tensor:
        result = self.generator(tile.to("cpu", torch.float32))
        if result.shape[2:] != tuple(side * self.generator.scale for side in tile.shape[2:]):
            raise ValueError(f"the trace does not hold for {tuple(tile.shape)}")
        return result


class OpenVINOBfloat16(OpenVINO):
    least_psnr = 50.0
    number_type = "bf16"

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return work.precision == "auto" and computes_in_bfloat16(work.device) and _is_long(work)


def _is_long(work: Work) -> bool:
    """A transformer's first tile can take minutes, so its time is foreseen from its linear layers."""
    if work.device.type != "cpu" or work.dtype != torch.float32:
        return False
    modules = list(work.generator.modules())
    linear = sum(module.weight.numel() for module in modules if isinstance(module, nn.Linear))
    foreseen = work.pixels * linear / (_LINEAR_MULTIPLICATIONS_A_SECOND * torch.get_num_threads())
    return max(work.seconds, foreseen) > _DUE_AFTER_SECONDS + _MORE_FOR_EACH_MODULE * len(modules)
