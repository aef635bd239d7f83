"""Writing a generator as ONNX or safetensors."""

import io
import json
import logging
import os
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_arch.layers.pyramid_attention import PyramidAttention
from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path
from supgan_model.networks.generator import LoadedGenerator, load_generator
from supgan_model.networks.weight_files import FORMAT_VERSION, read_weights

# chaiNNer's onnxruntime 1.17 reads opsets up to 20, and file versions up to 9.
OPSET = 18
_IR_VERSION = 9
_TOLERANCE = 0.05 / 255
# (width, height). The first is traced; the others are even, wider, taller, and larger than any attention window.
_CHECK_SIZES = ((37, 27), (64, 48), (18, 71), (131, 19))


def export_safetensors(checkpoint: Path, target: Path, half: bool = False) -> None:
    """Write the weights that upscaling uses (the EMA ones, if any) under their own names, and nothing else."""
    arch = load_generator(checkpoint).arch
    state = {}
    for name, value in read_weights(checkpoint).items():
        dtype = torch.float16 if half and value.is_floating_point() else value.dtype
        state[name] = value.to(dtype, memory_format=torch.contiguous_format, copy=True)
        if half and not state[name].isfinite().all():
            raise UserError(f"{checkpoint}: {name} does not fit in float16. Export it without --half.")
    metadata = {"arch": json.dumps(arch), "format_version": json.dumps(FORMAT_VERSION)} if arch else None
    with atomic_path(target) as partial:
        partial.write_bytes(save(state, metadata))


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


def export_onnx(checkpoint: Path, target: Path, size: tuple[int, int] | None = None) -> float:
    """Write a model for any height and width, or for one (width, height), only if ONNX Runtime gets its results.

    Returns the largest difference from PyTorch that the check found, for pixels in [0, 1].
    """
    generator = load_generator(checkpoint)
    random = torch.Generator().manual_seed(0)
    sizes = [size] if size else _CHECK_SIZES
    images = [torch.rand(1, generator.channels, height, width, generator=random) for width, height in sizes]
    try:
        model = _to_onnx(generator, images[0], any_size=size is None)
        difference = _largest_difference(model, generator, images)
    except Exception as error:  # the exporter and ONNX Runtime raise classes of their own
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:160]
        way_out = "Export it as safetensors." if size else "Give --size to export it for one input size."
        raise UserError(f"{checkpoint}: {generator.name} does not convert to ONNX ({cause}). {way_out}") from error
    with atomic_path(target) as partial:
        partial.write_bytes(model)
    return difference


def _to_onnx(generator: LoadedGenerator, image: Tensor, any_size: bool) -> bytes:
    if any_size and any(isinstance(module, PyramidAttention) for module in generator.modules()):
        raise ValueError("the number of its attention windows depends on the picture's size")
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)  # the exporter's notes are about its own workings; the check decides
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                _Traceable(generator).eval(),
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


def _largest_difference(model: bytes, generator: LoadedGenerator, images: list[Tensor]) -> float:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    differences = []
    for image in images:
        result = torch.from_numpy(session.run(None, {"input": image.numpy()})[0])
        expected = generator(image).clamp(0, 1)
        differences.append(float((result - expected).abs().max()) if result.shape == expected.shape else 1.0)
        if not differences[-1] <= _TOLERANCE:
            raise ValueError(f"its result for {image.shape[3]}×{image.shape[2]} differs from PyTorch's")
    return max(differences)
