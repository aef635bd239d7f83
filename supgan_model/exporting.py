"""Writing a generator as ONNX or safetensors."""

import io
import json
import os
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from supgan_data.errors import UserError
from supgan_data.files import atomic_path

from .generators import Generator, load_generator
from .weights import FORMAT_VERSION, read_file

OPSET = 17  # chaiNNer's onnxruntime 1.17 reads up to 20
_TOLERANCE = 0.5 / 255
# (width, height). The second is traced; the others are odd, wider, taller, and larger than any attention window.
_CHECK_SIZES = ((33, 21), (64, 48), (18, 71), (131, 19))


def export_safetensors(checkpoint: Path, target: Path, half: bool = False) -> None:
    """Write the weights that upscaling uses (the EMA ones, if any) under their own names, and nothing else."""
    from spandrel import canonicalize_state_dict

    arch = load_generator(checkpoint).arch
    state = {}
    for name, value in canonicalize_state_dict(read_file(checkpoint)).items():
        if isinstance(value, Tensor):
            dtype = torch.float16 if half and value.is_floating_point() else value.dtype
            state[name] = value.to(dtype, memory_format=torch.contiguous_format, copy=True)
            if half and not state[name].isfinite().all():
                raise UserError(f"{checkpoint}: {name} does not fit in float16. Export it without --half.")
    metadata = {"arch": json.dumps(arch), "format_version": json.dumps(FORMAT_VERSION)} if arch else None
    with atomic_path(target) as partial:
        partial.write_bytes(save(state, metadata))


class _Traceable(nn.Module):
    """The generator with its padding as arithmetic on sizes, which a trace keeps, and its output clamped."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, image: Tensor) -> Tensor:
        generator, (height, width) = self.generator, image.shape[-2:]
        multiple = generator.size_multiple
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
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    generator = load_generator(checkpoint)
    random = torch.Generator().manual_seed(0)
    sizes = [size] if size else _CHECK_SIZES
    images = [torch.rand(1, generator.channels, height, width, generator=random) for width, height in sizes]
    axes = {"input": {2: "height", 3: "width"}, "output": {2: "output_height", 3: "output_width"}}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    way_out = "Export it as safetensors." if size else "Give --size to export it for one input size."
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # the tracer warns of what the check below tests
            torch.onnx.export(
                _Traceable(generator).eval(),
                (images[0 if size else 1],),
                file,  # type: ignore[arg-type]
                input_names=["input"],
                output_names=["output"],
                dynamic_axes=None if size else axes,
                opset_version=OPSET,
                dynamo=False,  # the newer exporter starts at opset 18, and writes a file version that 1.17 refuses
            )
            session = onnxruntime.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
            difference = 0.0
            for image in images:
                result = torch.from_numpy(session.run(None, {"input": image.numpy()})[0])
                expected = generator(image).clamp(0, 1)
                if result.shape != expected.shape or not (result - expected).abs().max() <= _TOLERANCE:
                    raise ValueError(f"its result for {image.shape[3]}×{image.shape[2]} differs from PyTorch's")
                difference = max(difference, float((result - expected).abs().max()))
    except Exception as error:  # the exporter and ONNX Runtime raise classes of their own
        cause = " ".join(str(error).split())[:160]
        raise UserError(f"{checkpoint}: {generator.name} does not convert to ONNX ({cause}). {way_out}") from error
    with atomic_path(target) as partial:
        partial.write_bytes(file.getbuffer())
    return difference
