"""`--plugin`, and data workers that are spawned, as on Windows and macOS."""

import os
import sys

import pytest
from support.runs import SPAWNING

from supgan import cli
from supgan_data.batching.steps import StepBatches, stream

NETWORK = """\
from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn

@ARCH_REGISTRY.register()
class {name}(nn.Sequential):
    def __init__(self, scale=4):
        super().__init__(nn.Conv2d(3, 3 * scale**2, 3, padding=1), nn.PixelShuffle(scale))
"""
DATASET = """\
from basicsr.utils.registry import DATASET_REGISTRY
from supgan_data.four_patch_dataset import FourPatchDataset

@DATASET_REGISTRY.register()
class Painted(FourPatchDataset):
    level = 0

    def load(self, *arguments):
        return super().load(*arguments) * 0 + self.level
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_network_from_a_file_or_a_module_trains_and_upscales(run, capsys):
    (run.root / "code").mkdir()
    (run.root / "code/my-file.py").write_text(NETWORK.format(name="FromFile"))
    (run.root / "my_module.py").write_text(NETWORK.format(name="FromModule"))
    assert run("network_g={type: FromFile}") == 1 and "FromFile" in capsys.readouterr().err
    flags = ["--plugin", "code/my-file.py", "--plugin", "my_module"]
    for name in ("FromFile", "FromModule"):
        assert run(f"name={name}", f"network_g={{type: {name}}}", "train:total_iter=1", flags=flags) == 0
    model = str(run.folder("FromFile") / "models/net_g_latest.pth")
    assert cli.main(["upscale", "val/dogs.png", "-o", "large", "--model", model, *flags]) == 0
    assert list((run.root / "large").glob("dogs*.png"))


@pytest.mark.parametrize(
    ("plugin", "text", "cause"),
    [
        ("absent.py", None, "absent.py: no such file"),
        ("absent", None, "No module named 'absent'"),
        ("random.py", "", "another name"),
        ("raises.py", "import os\nos.nothing\n", "raises.py, line 2: AttributeError"),
        ("garbled.py", "def f(:\n", "(garbled.py, line 1)"),
    ],
)
def test_plugin_that_cannot_be_imported_is_named(run, capsys, plugin, text, cause):
    if text is not None:
        (run.root / plugin).write_text(text)
    assert run(flags=["--plugin", plugin]) == 1 and cause in capsys.readouterr().err
    assert cli.main(["faces", "extract", "a", "b", "--plugin", plugin]) == 1 and cause in capsys.readouterr().err


def test_spawned_workers_import_every_plugin(run):
    (run.root / "painted.py").write_text(DATASET)
    (run.root / "setting.py").write_text("import painted\npainted.Painted.level = 77\n")
    overrides = ["datasets:train:type=Painted", "datasets:train:num_worker_per_gpu=1", "train:total_iter=2"]
    process = run.start(*overrides, launcher=SPAWNING, flags=["--plugin", "painted.py", "--plugin", "setting.py"])
    assert run.wait(process) == 0, run.log
    assert run.state(2)["ranks"][0]["pool"]["gt"].unique().tolist() == [77]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_workers_are_the_trainers_own_children_where_a_fork_server_is_the_default(monkeypatch):
    class Parents(list):
        def __getitem__(self, index):
            return os.getppid()

    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none: "forkserver")
    assert [int(batch) for batch in stream(StepBatches(Parents([0]), 1, 0), range(1, 2), 1, False)] == [os.getpid()]
