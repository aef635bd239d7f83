"""`--plugin`: a user's file or module, imported so that it can register its classes."""

import argparse
import os
import sys
import traceback
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path


def add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE_OR_MODULE",
        help="import this first, for networks, losses, metrics or datasets of your own; repeatable",
    )


def load_plugins(plugins: Iterable[str]) -> list[str]:
    """Import each, and return the modules' names. Spawned workers inherit `sys.path`, and so can import them too."""
    return [_load(plugin) for plugin in plugins]


def _load(plugin: str) -> str:
    from supgan_data.errors import UserError  # its package also makes BasicSR importable

    path = Path(plugin).expanduser()
    is_path = path.suffix == ".py" or path.name != plugin
    if is_path and not path.exists():
        raise UserError(f"--plugin {plugin}: no such file.")
    path = path.resolve()
    folder, name = (str(path.parent), path.name.removesuffix(".py")) if is_path else (os.getcwd(), plugin)
    if folder not in sys.path:
        sys.path.append(folder)  # at the end, where its other files hide no library
    invalidate_caches()
    if is_path and not _imports_from(name, path):
        raise UserError(f"--plugin {plugin}: Python cannot import it as {name}. Give it another name that ends in .py.")
    try:
        import_module(name)
    except Exception as error:  # a plugin can raise anything
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_in(name, frame.filename)]
        line = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}: " if frames else ""
        raise UserError(f"--plugin {plugin}: {line}{type(error).__name__}: {error}") from error
    return name


def _imports_from(name: str, path: Path) -> bool:
    """False if the name has a dot in it, or belongs to another module."""
    spec = None if "." in name else find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve() in (path, path / "__init__.py"))


def _is_in(module: str, filename: str) -> bool:
    return module.partition(".")[0] in Path(filename).with_suffix("").parts[-module.count(".") - 2 :]
