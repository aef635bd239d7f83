"""The `supgan` command."""

import argparse
import gc
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from . import __version__

COMMANDS = {
    "init": "write the option files and sample photos into a folder",
    "prepare": "cut photos into training sub-images, or make degraded validation pairs",
    "preview": "draw the training pairs that an option file makes",
    "upscale": "enlarge pictures",
    "export": "convert a checkpoint to ONNX or safetensors",
    "score": "score a folder of results",
    "report": "make tables, curves and a comparison page from runs",
    "faces": "detect, align and crop faces",
}


def _import_libraries() -> None:
    """Their 400,000 objects live until the end. Searching them for garbage, then and at exit, takes a second."""
    if "supgan_model" in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        import_module("supgan_model")
    finally:
        gc.freeze()
        gc.enable()


def exit_status(job: Callable[[], int | None], needs_torch: bool = True) -> int:
    """Run `job`. A fault that the user can mend is printed without a traceback."""
    try:
        if needs_torch:
            _import_libraries()
        return job() or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        from supgan_data.errors import UserError

        if not isinstance(error, UserError | OSError):
            raise
        print(error, file=sys.stderr)
        return 1


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="supgan", description="Tools around SupGAN. To train, run `basicsr train`.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv and argv[0] == name:
            module = import_module(f"supgan.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    return exit_status(lambda: args.run(args), needs_torch=argv[0] != "init")
