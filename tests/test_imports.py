"""Importing the packages changes nothing in the process but BasicSR's registries and the shim."""

import json
import subprocess
import sys

# The libraries change settings as they load, which is not our doing. So the packages are imported twice, and the
# second time, with only our own modules forgotten, is the one that is watched.
SCRIPT = """
import importlib, json, logging, os, pkgutil, sys, warnings
from PIL import Image

PACKAGES = ("supgan", "supgan_arch", "supgan_data", "supgan_model")
environment, pixel_limit = dict(os.environ), Image.MAX_IMAGE_PIXELS

def import_all():
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith(("__main__", "_triton")):
                importlib.import_module(module.name)

def settings():
    return [Image.MAX_IMAGE_PIXELS, repr(warnings.filters), logging.root.manager.disable, dict(os.environ)]

import_all()
from basicsr.utils.registry import Registry

Registry._do_register = lambda *arguments, **options: None  # it refuses a name the second time
for name in [name for name in sys.modules if name.split(".")[0] in PACKAGES]:
    del sys.modules[name]
Image.MAX_IMAGE_PIXELS = pixel_limit
warnings.resetwarnings()
logging.disable(logging.NOTSET)
os.environ.clear()
os.environ.update(environment)
before = settings()
import_all()
print(json.dumps([before, settings()]))
"""


def test_no_module_changes_pillows_limit_warnings_logging_or_the_environment():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    before, after = json.loads(result.stdout.splitlines()[-1])
    assert after == before


def test_a_command_that_succeeds_leaves_nothing_on_the_error_stream():
    done = subprocess.run([sys.executable, "-m", "supgan", "models"], capture_output=True, text=True, check=True)
    assert "realesrgan" in done.stdout and done.stderr == ""
