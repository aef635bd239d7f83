"""The `init`, `prepare` and `preview` commands."""

import cv2
import numpy as np
import pytest
from basicsr.data.realesrgan_dataset import RealESRGANDataset
from PIL import Image
from support.datasets import dataset
from support.runs import OPTIONS, write_photos

from supgan.cli import main
from supgan_data.storage.files import check_replaceable


@pytest.mark.parametrize("name", ["crops", "crops.lmdb"])
def test_prepared_sub_images_train_and_basicsr_reads_them(run, folder, name, capsys):
    (folder / "empty.jpg").touch()
    assert main(["prepare", str(folder), name, "--size", "32", "--scales", "1", "1/2", "1/4", "--keep-all"]) == 0
    output = capsys.readouterr()
    assert "40 sub-images" in output.out and "empty.jpg" in output.err  # of each photo, 3 × 3 and then 1
    options = dataset(name).options.model_dump() if name == "crops" else dataset(folder).options.model_dump()
    options |= {
        "dataroot_gt": name,
        "meta_info": f"{name}/meta_info.txt",
        "io_backend": {"type": "lmdb" if "." in name else "disk"},
    }
    stock = RealESRGANDataset(options)
    assert [round(float(stock[index]["gt"][0].mean()) * 255) for index in range(0, 40, 10)] == [0, 10, 20, 30]
    del stock
    assert run(f"datasets:train:dataroot_gt={name}", "datasets:train:num_worker_per_gpu=2") == 0
    assert "40 training pictures" in run.log and "Skipped" not in run.log
    assert main(["prepare", str(folder), name]) == 1 and "already exists" in capsys.readouterr().err


def test_prepared_pairs_depend_only_on_seed_and_name(run):
    write_photos(run.root / "fewer", 2)
    (run.root / "fewer/canyon.png").unlink()
    for source, target, seed in (("photos", "a", "0"), ("fewer", "b", "0"), ("fewer", "c", "1")):
        assert main(["prepare", source, target, "--pairs", "--seed", seed]) == 0
    a, b, c = (cv2.imread(f"{target}/lq/dogs.png") for target in "abc")
    assert a.shape == (16, 18, 3) and np.array_equal(a, b) and not np.array_equal(a, c)
    assert np.array_equal(cv2.imread("a/gt/dogs.png"), cv2.imread("photos/dogs.png"))


def test_failed_prepare_leaves_nothing(run):
    before = set(run.root.iterdir())
    assert main(["prepare", "photos", "out"]) == 1 and set(run.root.iterdir()) == before


def test_preview_needs_no_weights(run):
    overrides = ["datasets:train:dataroot_gt=photos", "gt_size=32"]
    assert (
        main(["preview", "-opt", str(OPTIONS / "train_supgan_x4.yml"), "--crops", "9", "--force_yml", *overrides]) == 0
    )
    picture = np.asarray(Image.open("results/train_supgan_x4_preview.png").convert("RGB"))
    assert (picture == (255, 215, 0)).all(-1).sum() > 500  # the marks of crops and patches


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.svg", "a.pdf"])
def test_preview_replaces_only_its_own_file(run, name, capsys):
    command = ["preview", "-opt", str(OPTIONS / "train_supgan_x4.yml"), "--crops", "1", "--samples", "1", "-o", name]
    command += ["--force_yml", "datasets:train:dataroot_gt=photos", "gt_size=32"]
    assert main(command) == 0
    check_replaceable(run.root / name, "preview")
    photo = (run.root / "photos/dogs.png").read_bytes()
    (run.root / name).write_bytes(photo)
    assert main(command) == 1 and "did not write it" in capsys.readouterr().err
    assert (run.root / name).read_bytes() == photo


def test_init_writes_options_and_photos_and_replaces_nothing(tmp_path, capsys):
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "options/ablation/bsrgan_sup.yml").exists() and (tmp_path / "samples/photos/fig.jpg").exists()
    (mine := tmp_path / "options/quickstart.yml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 0
    assert mine.read_text() == "mine" and "Kept your" in capsys.readouterr().out
