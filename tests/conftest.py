import os
from pathlib import Path

import supgan_compat  # noqa: F401

import pytest
import torch
from hypothesis import settings
from PIL import Image
from support.datasets import NAMES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def assets():
    folder = os.environ.get("SUPGAN_TEST_ASSETS")
    if not folder:
        pytest.skip("SUPGAN_TEST_ASSETS does not name the folder of real photos and weights")
    return Path(folder).resolve()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A tiny training run in an empty working directory."""
    from support.runs import Run

    monkeypatch.chdir(tmp_path)
    return Run(tmp_path)


@pytest.fixture(scope="session")
def random_vgg(tmp_path_factory):
    """A file with untrained VGG16 weights, which do as well as trained ones for checking arithmetic."""
    from torchvision.models import vgg

    torch.manual_seed(0)
    features = vgg.make_layers(vgg.cfgs["D"])
    for layer in features:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    path = tmp_path_factory.mktemp("vgg") / "vgg16.pth"
    torch.save({f"features.{key}": value for key, value in features.state_dict().items()}, path)
    return path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine/sub").mkdir(parents=True)
    for index, name in enumerate(NAMES):
        Image.new("RGB", (64, 64), (10 * index, 0, 200)).save(tmp_path / "mine" / name)
    for clutter in ("Thumbs.db", "._a b.png", "notes.txt"):
        (tmp_path / "mine" / clutter).write_text("clutter")
    return tmp_path / "mine"
