"""The `basicsr` command, which BasicSR itself does not install."""

import argparse
import multiprocessing
from collections.abc import Sequence
from importlib import import_module

# At the top, since data workers that are spawned import this module and nothing else of ours.
import supgan_compat  # noqa: F401

from .plugins import add_plugin_argument
from .process import exit_status


def main(argv: Sequence[str] | None = None) -> int:
    if getattr(multiprocessing.current_process(), "_inheriting", False):  # a spawned worker is importing the script
        raise SystemExit(
            'A data worker has run your script again. Put its call of main() under `if __name__ == "__main__":`.'
        )
    parser = argparse.ArgumentParser(prog="basicsr", description="Run BasicSR's pipelines, with SupGAN registered.")
    parser.add_argument("command", choices=("train", "test"))
    parser.add_argument("-opt", "--opt", required=True, metavar="FILE", help="the option file")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--auto_resume", action="store_true", help="go on from the newest checkpoint, if there is one")
    start.add_argument(
        "--restart", action="store_true", help="move an unfinished run of this name aside and start again"
    )
    parser.add_argument(
        "--force_yml", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="such as train:total_iter=1000"
    )
    parser.add_argument(
        "--launcher", choices=("none", "pytorch", "slurm"), default="none", help="torchrun is recognised without this"
    )
    parser.add_argument("--debug", action="store_true", help="log every step, and save and validate every 8")
    add_plugin_argument(parser)
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)

    return exit_status(lambda: import_module("supgan.launcher").launch(args))


if __name__ == "__main__":
    raise SystemExit(main())
