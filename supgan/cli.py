"""The `supgan` command."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from . import __version__
from .plugins import add_plugin_argument, load_plugins
from .process import exit_status

COMMANDS = {
    "init": "write the option files and sample photos into a folder",
    "prepare": "cut photos into training sub-images, or make degraded validation pairs",
    "preview": "draw the training pairs that an option file makes",
    "upscale": "enlarge pictures and videos",
    "models": "list the published models that can be used by name",
    "export": "convert a checkpoint to ONNX or safetensors",
    "score": "score a folder of results",
    "report": "make tables, curves and a comparison page from runs",
    "sweep": "train and test several option files with several seeds, and report",
    "faces": "detect, align and crop faces",
}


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
            for leaf in _leaves(command):
                add_plugin_argument(leaf)
    args = parser.parse_args([_with_home(word) for word in argv])

    def job() -> int | None:
        load_plugins(args.plugin)
        return args.run(args)

    return exit_status(job, needs_torch=argv[0] != "init")


def _with_home(word: str) -> str:
    """A shell leaves the ~ of `--output=~/large` as it is, and on Windows every one."""
    return re.sub(r"^(--[\w-]+=|)(~[/\\].*)", lambda found: found[1] + os.path.expanduser(found[2]), word)


def _leaves(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    """The parser, or those of its actions, such as `faces extract`."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return [leaf for group in groups for leaf in group.choices.values()] or [parser]
