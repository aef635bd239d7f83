"""Installs SupGAN into the Python that runs this file, around the faults in BasicSR 1.4.2's packaging.

The arguments go to `pip install` and name SupGAN: by default this folder, or else `--editable ".[dev]"` or a wheel.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# BasicSR's setup.py reads its version from `locals()` after an `exec`, which Python 3.13 ended (PEP 667). pip cannot
# even download it without running that file. It does so in the unpacked source, where this hook runs first.
MEND_SETUP = """
from pathlib import Path

setup = Path("setup.py")
if Path("basicsr").is_dir() and setup.is_file():
    setup.write_bytes(setup.read_bytes().replace(b"locals()['__version__']", b"'1.4.2'"))
"""


def pip(*arguments: str, **environment: str) -> None:
    if status := subprocess.call([sys.executable, "-m", "pip", *arguments], env=os.environ | environment):
        sys.exit(status)


def main() -> None:
    pip("install", "--upgrade", "pip", "setuptools", "wheel")
    # BasicSR's build needs these, and in isolation would download PyTorch a second time.
    pip("install", "cython", "numpy", "torch>=2.11,<2.17", "torchvision")
    with tempfile.TemporaryDirectory() as hooks:
        Path(hooks, "sitecustomize.py").write_text(MEND_SETUP)
        pip("install", "--no-build-isolation", "--no-deps", "basicsr==1.4.2", PYTHONPATH=hooks)
    pip("install", "--no-build-isolation", *(sys.argv[1:] or [str(Path(__file__).resolve().parent)]))
    # BasicSR asks for tb-nightly, which overwrites TensorBoard with a viewer that does not start.
    pip("uninstall", "--yes", "tb-nightly", "tensorboard")
    pip("install", "tensorboard")
    if subprocess.call([sys.executable, "-c", "import cv2"], stderr=subprocess.DEVNULL):  # a server without libGL
        pip("uninstall", "--yes", "opencv-python")
        pip("install", "--force-reinstall", "--no-deps", "opencv-python-headless")


if __name__ == "__main__":
    main()
