"""Writing a generator as ONNX, if ONNX Runtime then gets its results."""

import copy
import io
import logging
import os
import warnings
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.layers.pyramid_attention import PyramidAttention
from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path
from supgan_model.networks.generator import LoadedGenerator

from .backends.trial import trial_picture
from .export import Source, as_half
from .tracing import weights_held_still

# chaiNNer's onnxruntime 1.17 reads opsets up to 20, and file versions up to 9.
OPSET = 18
_IR_VERSION = 9
_TOLERANCES = {torch.float32: 0.05 / 255, torch.float16: 4 / 255}
# (width, height). The first is traced; the others are even, wider, taller, and larger than any attention window.
_CHECK_SIZES = ((37, 27), (64, 48), (18, 71), (131, 19))


class _Traceable(nn.Module):
    """The generator with its padding as arithmetic on sizes, which a trace keeps, and its output clamped."""

    def __init__(self, generator: LoadedGenerator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, image: Tensor) -> Tensor:
        generator, (height, width) = self.generator, image.shape[-2:]
        multiple = generator.traits.size_multiple
        if multiple > 1:
            right, bottom = ((multiple - side % multiple) % multiple for side in (width, height))
            image = F.pad(image, (0, right, 0, bottom), "reflect")
        descriptor = generator.descriptor
        result = generator.net(image) if descriptor is None else descriptor._call_fn(generator.net, image)
        if multiple > 1:
            result = result[..., : height * generator.scale, : width * generator.scale]
        return result.clamp(0, 1)


def export_onnx(source: Source, target: Path, size: tuple[int, int] | None = None, half: bool = False) -> float:
    """Write a model for any height and width, or for one (width, height).

    Returns the largest difference from PyTorch in float32 that the check found, for pixels in [0, 1].
    """
    generator, dtype = source.generator, torch.float16 if half else torch.float32
    images = [trial_picture(generator.channels, height, width) for width, height in ([size] if size else _CHECK_SIZES)]
    if half:
        _check_half(source, images[0])
    try:
        model = _to_onnx(generator, images[0].to(dtype), any_size=size is None)
        difference = _largest_difference(model, generator, images, dtype)
    except Exception as error:  # the exporter and ONNX Runtime raise classes of their own
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:160]
        way_out = "Export it as safetensors." if size else "Give --size to export it for one input size."
        if half:
            way_out += " Or try without --half."
        raise UserError(f"{source.name}: {generator.name} does not convert to ONNX ({cause}). {way_out}") from error
    with atomic_path(target) as partial:
        partial.write_bytes(model)
    return difference


def _check_half(source: Source, image: Tensor) -> None:
    """On a CPU, ONNX Runtime computes float16 models in float32, and so would show no overflow."""
    as_half(source)
    generator = copy.deepcopy(source.generator)
    peaks: list[float] = []
    for module in generator.modules():
        module.register_forward_hook(
            lambda module, inputs, output: peaks.append(float(output.abs().max())) if torch.is_tensor(output) else None
        )
    generator(image)
    known_to_fail = generator.descriptor is not None and not generator.traits.supports_half
    if known_to_fail or max(peaks) > torch.finfo(torch.float16).max:
        raise UserError(f"{source.name}: this {generator.name} is not safe in float16. Export it without --half.")


def _to_onnx(generator: LoadedGenerator, image: Tensor, any_size: bool) -> bytes:
    """In the type of `image`."""
    if any_size and any(isinstance(module, PyramidAttention) for module in generator.modules()):
        raise ValueError("the number of its attention windows depends on the picture's size")
    traceable = _Traceable(copy.deepcopy(generator)).eval()
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)  # the exporter's notes are about its own workings; the check decides
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            traceable(image.float())
            traceable.to(image.dtype)
            with weights_held_still():
                program = torch.onnx.export(
                    traceable,
                    (image,),
                    input_names=["input"],
                    output_names=["output"],
                    dynamic_shapes=({2: "height", 3: "width"},) if any_size else None,
                    opset_version=OPSET,
                    dynamo=True,
                    verbose=False,
                )
    finally:
        logging.disable(disabled)
    assert program is not None
    model = program.model_proto
    model.ir_version = _IR_VERSION
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths in them
    return model.SerializeToString()


def runtime_session(model: bytes) -> Any:
    """ONNX Runtime on the CPU, with as many threads as PyTorch, silent, and without its telemetry."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _largest_difference(model: bytes, generator: LoadedGenerator, images: list[Tensor], dtype: torch.dtype) -> float:
    session, differences = runtime_session(model), []
    for image in images:
        result = torch.from_numpy(session.run(None, {"input": image.to(dtype).numpy()})[0])
        expected = generator(image.clone()).clamp(0, 1)
        differences.append(float((result - expected).abs().max()) if result.shape == expected.shape else 1.0)
        if not differences[-1] <= _TOLERANCES[dtype]:
            raise ValueError(f"its result for {image.shape[3]}×{image.shape[2]} differs from PyTorch's")
    return max(differences)
