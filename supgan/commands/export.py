"""`supgan export`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="CHECKPOINT", help="a .pth or safetensors file")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="a name that ends in .onnx or .safetensors")
    add("--half", action="store_true", help="store safetensors in float16, at half the size")
    add("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="make an ONNX model for this one input size")
    add("--overwrite", action="store_true", help="replace the output file if it exists")


def run(args: argparse.Namespace) -> None:
    from supgan_data.errors import UserError
    from supgan_model.inference.export import export_onnx, export_safetensors

    kind = args.output.suffix.lower()
    if kind not in (".onnx", ".safetensors"):
        raise UserError(f"{args.output}: the name must end in .onnx or .safetensors.")
    if args.output.exists() and args.model.exists() and args.output.samefile(args.model):
        raise UserError(f"{args.output}: is the checkpoint itself. Choose another name.")
    if args.output.exists() and not args.overwrite:
        raise UserError(f"{args.output}: exists. Give --overwrite to replace it.")
    if kind == ".onnx":
        if args.half:
            raise UserError("--half is for safetensors. ONNX models are written in float32.")
        if args.size and not all(0 < side <= 4096 for side in args.size):
            raise UserError("--size takes a width and a height from 1 to 4096.")
        difference = export_onnx(args.model, args.output, args.size and tuple(args.size))
        print(f"Wrote {args.output}. ONNX Runtime agrees with PyTorch to {255 * difference:.4f} levels of 255.")
    else:
        if args.size:
            raise UserError("--size is for ONNX.")
        export_safetensors(args.model, args.output, args.half)
        print(f"Wrote {args.output}.")
