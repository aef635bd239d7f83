"""`supgan init DIR`"""

import argparse
import shutil
from importlib.resources import files
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="gets options/ and samples/; no file is replaced")


def option_folder() -> Path:
    """A wheel carries the option files as a package; a checkout has them beside this one."""
    checkout = _PACKAGE.with_name("options")
    return (
        checkout if _PACKAGE.with_name("setup.py").exists() else Path(str(files("supgan_options") / "ablation")).parent
    )


def run(args: argparse.Namespace) -> None:
    written = 0
    for name, source in (("options", option_folder()), ("samples", _PACKAGE / "samples")):
        for path in sorted(path for path in source.rglob("*") if path.is_file()):
            target = args.folder / name / path.relative_to(source)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
                written += 1
            elif target.read_bytes() != path.read_bytes():
                print(f"Kept your {target}, which differs from ours.")
    print(f"Wrote {written} files. In {args.folder}, try: basicsr train -opt options/quickstart.yml")
