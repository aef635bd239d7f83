"""OpenVINO, for long jobs where Winograd's method gains least: transformers, and CPUs with matrix units."""

import copy
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels.swin_blocks import Block, Size, is_swinir
from supgan_model.hardware import computes_in_bfloat16, has_matrix_units
from supgan_model.inference.tracing import weights_held_still
from supgan_model.networks.spandrel_networks import NAMES

from .base import Backend, Work
from .cpu import Winograd
from .openvino_swinir import block_model
from .plain import Plain
from .rewriting import is_known

# Only networks that are known to convert for every size. CRAFT crashes the converter, and RGT's trace fits one size.
_TRANSFORMERS = ("DAT", "DRCT", "HAT", "Swin2SR")
_WITH_MATRIX_UNITS = ("PLKSR", "RCAN", "RealPLKSR", "SPAN")  # without those, a race with `Winograd` is decided by noise
# Converting takes about 1 s and 12 ms for each module, and the gain is about a third.
_DUE_AFTER_SECONDS, _MORE_FOR_EACH_MODULE = 6.0, 0.04
_LINEAR_MULTIPLICATIONS_A_SECOND = 3e10  # of one thread
_LEAST_PSNR_IN_BFLOAT16 = 55.0  # the worst part of a photo can lose 5 dB more than the trial picture
_MOST_WINDOWS = 48  # at a time. Each of SwinIR's blocks keeps its own buffers, of about 0.4 MB a window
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


@cache
def _core() -> Any:
    """One, for good. Each sets a signal stack, and if two are freed in the wrong order any signal ends the process."""
    return import_openvino().Core()


def compile_model(model: Any, **settings: object) -> Any:
    return _core().compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()} | settings)


def _compile(model: Any, number_type: str) -> Any:
    return compile_model(model, INFERENCE_PRECISION_HINT=number_type, ENABLE_CPU_PINNING=False)


def _compiled(net: nn.Module, channels: int, multiple: int, number_type: str) -> Callable[[Tensor], Tensor]:
    """`net` is traced on an input whose sides are multiples of `multiple`."""
    example = torch.zeros(1, channels, *(side + -side % multiple for side in _TRACED_SIZE))
    compiled = _compile(convert(net, example), number_type)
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

    least_psnr = _LEAST_PSNR_IN_BFLOAT16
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
        return may_win and _may_use_bfloat16(work) and _is_long(work)


class _CompiledBlock(Block):
    def __init__(self, requests: Mapping[nn.Module, Any], block: nn.Module, size: Size) -> None:
        super().__init__(block, size)
        self.request, self.count = requests[block], min(self.count, _MOST_WINDOWS)

    def change_in_place(self, stored: Tensor, top: int, bottom: int) -> None:
        """By NumPy, since PyTorch's threads would go on spinning while OpenVINO's work."""
        flat = stored.flatten(0, 1).numpy()
        for part in self.parts(*self.windows(top, bottom, len(stored))):
            places, regions = (indices.numpy().astype("int32") for indices in part)
            flat[places] = self.request.infer([flat.take(places, 0), regions], share_inputs=True, share_outputs=True)[0]


class OpenVINOSwinIR(Winograd):
    """Each of its blocks in OpenVINO, in bfloat16 if that is allowed."""

    race_seconds = 0.5

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        if coarse := _may_use_bfloat16(work):
            self.least_psnr = _LEAST_PSNR_IN_BFLOAT16
        number_type = "bf16" if coarse else "f32"
        blocks = (block for group in self.swinir.net.layers for block in group.residual_group.blocks)
        requests = {block: _compile(block_model(block), number_type).create_infer_request() for block in blocks}
        self.swinir.make_block = partial(_CompiledBlock, requests)

    @classmethod
    def is_due(cls, work: Work, current: Backend) -> bool:
        return is_swinir(work.generator.net) and _is_long(work, for_each_module=0)


def _may_use_bfloat16(work: Work) -> bool:
    return work.precision == "auto" and computes_in_bfloat16(work.device)


def _is_long(work: Work, for_each_module: float = _MORE_FOR_EACH_MODULE) -> bool:
    """A transformer's first tile can take minutes, so its time is foreseen from its linear layers."""
    if work.device.type != "cpu" or work.dtype != torch.float32:
        return False
    modules = list(work.generator.modules())
    linear = sum(module.weight.numel() for module in modules if isinstance(module, nn.Linear))
    foreseen = work.pixels * linear / (_LINEAR_MULTIPLICATIONS_A_SECOND * torch.get_num_threads())
    return max(work.seconds, foreseen) > _DUE_AFTER_SECONDS + for_each_module * len(modules)
