"""`supgan export`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .pth or safetensors file, or a name that `supgan models` lists")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="ending in .onnx, .safetensors or .pth")
    add("--half", action="store_true", help="float16, at half the size; an ONNX model then takes and gives float16")
    add("--blend", nargs=2, metavar=("OTHER", "SHARE"), help="mix in a model of the same architecture; SHARE is 0 to 1")
    add("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="make an ONNX model for this one input size")
    add("--overwrite", action="store_true", help="replace the output file if it exists")


def run(args: argparse.Namespace) -> None:
    from supgan_data.errors import UserError
    from supgan_model.inference.export import blend, export_weights, fault_in_plain_spandrel, read_source
    from supgan_model.inference.export_onnx import export_onnx
    from supgan_model.networks.download import find_weights

    target = args.output
    kind = target.suffix.lower()
    if kind not in (".onnx", ".safetensors", ".pth"):
        raise UserError(f"{target}: the name must end in .onnx, .safetensors or .pth.")
    if args.size and kind != ".onnx":
        raise UserError("--size is for ONNX.")
    if args.size and not all(0 < side <= 4096 for side in args.size):
        raise UserError("--size takes a width and a height from 1 to 4096.")
    models, share = [args.model], 0.0
    if args.blend:
        models.append(args.blend[0])
        try:
            share = float(args.blend[1])
        except ValueError:
            raise UserError(f"--blend takes a model, then a share such as 0.3, not {args.blend[1]}.") from None
    if target.exists() and any(target.samefile(find_weights(model)) for model in models):
        raise UserError(f"{target}: is the checkpoint itself. Choose another name.")
    if target.exists() and not args.overwrite:
        raise UserError(f"{target}: exists. Give --overwrite to replace it.")

    source = read_source(args.model)
    if args.blend:
        source = blend(source, read_source(models[1]), share)
    if kind == ".onnx":
        difference = export_onnx(source, target, args.size and tuple(args.size), args.half)
        print(f"Wrote {target}. ONNX Runtime agrees with PyTorch to {255 * difference:.4f} levels of 255.")
        return
    export_weights(source, target, args.half)
    print(f"Wrote {target}.")
    if fault := fault_in_plain_spandrel(source):
        print(
            f"This {source.generator.name} {fault} in plain spandrel, which chaiNNer and ComfyUI use. "
            f"For other programs, export ONNX: -o {target.with_suffix('.onnx')}"
        )
