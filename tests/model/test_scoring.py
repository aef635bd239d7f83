"""ImageFolderDataset and score_dataset."""

import csv
import json
import math
import shutil

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import pytest
import torch
from basicsr.data import build_dataset
from basicsr.metrics import calculate_niqe, calculate_psnr
from basicsr.utils.registry import METRIC_REGISTRY
from skimage import data
from support.networks import engine_of
from torch import nn

from supgan_data.errors import UserError
from supgan_data.folder_dataset import ImageFolderDataset
from supgan_data.listing.pairing import pair_files, unique_names
from supgan_model.scoring.from_network import SetScores, score_dataset

BLOCKS = {"niqe": {"type": "calculate_niqe", "crop_border": 0}, "psnr": {"type": "calculate_psnr", "crop_border": 4}}
NET = nn.Upsample(scale_factor=4, mode="bicubic")


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), picture)


@pytest.fixture
def truths(tmp_path):
    for index, name in enumerate(["a.png", "a.bmp", "deep/a.png"]):
        save(tmp_path / "gt" / name, data.astronaut()[index * 90 :][:202, :203, ::-1])
    return tmp_path / "gt"


def folder_set(**roots):
    return ImageFolderDataset(
        {"name": "Set/1", "scale": 4} | {f"dataroot_{key}": str(one) for key, one in roots.items()}
    )


def score(dataset, blocks=BLOCKS, net=NET, out=None):
    image_path = out and (lambda name: out / f"{name}.png")
    return score_dataset(engine_of(net), dataset, metrics=blocks, image_path=image_path)


def test_scores_are_basicsrs_on_the_saved_pictures(truths, tmp_path):
    scores = score(folder_set(gt=truths), out=tmp_path / "out")
    assert [image.name for image in scores.images] == ["a.bmp", "a.png", "deep/a"]
    for image in scores.images:
        output, truth = cv2.imread(image.files["output"]), cv2.imread(image.files["reference"])[:200, :200]
        assert image.scores["psnr"] == pytest.approx(calculate_psnr(output, truth, 4))
        assert image.scores["niqe"] == pytest.approx(calculate_niqe(output, 0), abs=0.02)
    assert scores.means["psnr"] == pytest.approx(np.mean([image.scores["psnr"] for image in scores.images]))


def test_what_cannot_be_scored_is_named_and_left_out(truths, caplog):
    clean = score(folder_set(gt=truths)).means
    (truths / "cut.png").write_bytes((truths / "a.png").read_bytes()[:999])
    (truths / "._a.png").write_bytes(b"clutter")
    (truths / "notes.txt").write_text("clutter")
    save(truths / "flat.png", np.full((200, 200, 3), 90, np.uint8))
    save(truths / "speck.png", np.zeros((3, 3, 3), np.uint8))
    scores = score(folder_set(gt=truths))
    assert scores.means == clean
    omissions = "\n".join(scores.omissions())
    assert len(scores.omissions()) == 4
    assert all(word in omissions for word in ("cut.png", "flat is flat", "flat equals its reference", "too small"))


def test_a_set_without_truths_has_only_niqe(truths):
    scores = score(folder_set(lq=truths / "deep"))
    assert list(scores.means) == ["niqe"]
    assert scores.omissions() == []
    assert "needs references" in scores.summary()


def test_a_diverged_network_gets_no_score(truths):
    broken = nn.Sequential(NET, nn.Threshold(0.5, math.nan))
    scores = score(folder_set(gt=truths), net=broken)
    assert scores.means == {}
    assert all("not finite" in image.error for image in scores.images)


@pytest.fixture
def pairs(tmp_path):
    for index, name in enumerate(["0801.png", "0802.png", "0803.png"]):
        truth = data.astronaut()[index * 90 :][:64, :64]
        save(tmp_path / "hr" / name, truth)
        save(tmp_path / "lr" / name, cv2.resize(truth, (16, 16), interpolation=cv2.INTER_AREA))
    return {"lq": tmp_path / "lr", "gt": tmp_path / "hr"}


def test_basicsrs_paired_dataset_scores_the_same(pairs):
    options = {f"dataroot_{key}": str(root) for key, root in pairs.items()}
    options |= {"type": "PairedImageDataset", "name": "x", "phase": "val", "scale": 4, "io_backend": {"type": "disk"}}
    assert score(build_dataset(options)).values("psnr") == score(folder_set(**pairs)).values("psnr")


def test_missing_and_misshapen_truths_never_shift_the_pairs(pairs):
    clean = score(folder_set(**pairs)).values("psnr")
    (pairs["gt"] / "0801.png").unlink()
    save(pairs["gt"] / "0802.png", data.astronaut()[:32, :32])
    scores = score(folder_set(**pairs), {"psnr": BLOCKS["psnr"]})
    assert scores.values("psnr") == {"0803": clean["0803"]}
    assert "has no ground truth" in scores.omissions()[0]
    assert "is 64×64, but its reference is 32×32" in scores.omissions()[1]


def test_set5_reduced_here_is_the_published_set(assets):
    ours, published = folder_set(gt=assets / "set5/gt"), folder_set(lq=assets / "set5/lq")
    for index in range(5):
        assert (ours[index]["lq"] - published[index]["lq"]).abs().mean() * 255 < 0.2  # MATLAB rounds between its passes


@pytest.mark.parametrize(
    ("files", "references", "expected"),
    [
        (["a.png", "b.png"], ["A.JPG", "c.jpg"], ["A.JPG", None]),
        (["0801x4.png", "0814x4.png"], ["0801.png", "0814.png"], ["0801.png", "0814.png"]),
        (["i_1_LR.png", "i_2_LR.png"], ["i_1_HR.png", "i_2_HR.png"], ["i_1_HR.png", "i_2_HR.png"]),
        (["my_cat_out.png"], ["my.png", "my_cat.png"], ["my_cat.png"]),
        (["a.bmp.png", "a.png.png"], ["a.bmp", "a.png"], ["a.bmp", "a.png"]),
        (["a.bmp", "a.png"], ["a.png"], [None, "a.png"]),
        (["a.webp"], ["a.bmp", "a.png"], [None]),
        (["img_1.png"], ["img_2.png"], [None]),
        (["my_cat.png"], ["my_dog.png"], [None]),
        (["x/a.png"], ["y/a.png"], [None]),
        (["cafe\u0301.png"], ["caf\u00e9.png"], ["caf\u00e9.png"]),
    ],
)
def test_pairing(files, references, expected):
    assert [pair_files(files, references).get(file) for file in files] == expected


def test_names_differ_even_where_case_does_not_count():
    assert unique_names(["A.png", "a.jpg", "a.jpg.png", "b.v2.png"]) == ["A.png", "a.jpg", "a.jpg.png", "b.v2"]


def test_problems_name_the_key_and_the_cause(truths, pairs, tmp_path):
    def problems(**roots):
        keys = {f"dataroot_{key}": str(root) for key, root in roots.items()}
        return str(ImageFolderDataset.Options(type="ImageFolderDataset", phase="val", **keys).problems())

    assert problems(**pairs) == "[]"
    assert "needs dataroot_lq, dataroot_gt or both" in problems()
    assert "no such folder" in problems(gt=tmp_path / "absent")
    assert "no name agrees" in problems(lq=pairs["lq"], gt=truths)
    (tmp_path / "empty").mkdir()
    assert "holds no pictures" in problems(lq=tmp_path / "empty")
    (tmp_path / "empty/a.png").touch()
    assert "no picture can be read" in problems(lq=tmp_path / "empty")


def test_a_users_metric_gets_bgr_arrays_and_may_fail(pairs, monkeypatch):
    def blue(img, img2, limit, **kwargs):
        if img2[0, 0, 0] == limit:
            raise ZeroDivisionError
        return img2[0, 0, 0]

    monkeypatch.setitem(METRIC_REGISTRY._obj_map, "blue", blue)
    first, *rest = (cv2.imread(str(path))[0, 0, 0] for path in sorted(pairs["gt"].iterdir()))
    scores = score(folder_set(**pairs), {"b": {"type": "blue", "limit": first, "better": "lower"}})
    assert list(scores.values("b").values()) == rest
    assert "ZeroDivisionError" in scores.omissions()[0]


def test_written_scores_can_be_moved_and_names_stay_text(truths, tmp_path):
    (truths / "a.bmp").rename(truths / "=1+1.bmp")
    scores = score(folder_set(gt=truths), out=tmp_path / "run/pictures")
    scores.images[1].scores["psnr"] = math.inf
    scores.write(tmp_path / "run")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    path = tmp_path / "moved/scores/Set%2F1.json"
    json.loads(path.read_text(), parse_constant=pytest.fail)
    again = SetScores.read(path)
    assert (again.name, again.means, again.images[1].scores["psnr"]) == ("Set/1", scores.means, math.inf)
    assert again.images[0].files["output"] == str(tmp_path / "moved/pictures/=1+1.png")
    row = next(csv.DictReader(path.with_suffix(".csv").read_text().splitlines()))
    assert (row["image"], float(row["seconds"])) == ("'=1+1", scores.images[0].seconds)


def test_a_pictures_identity_follows_its_input_and_its_reference(pairs):
    before = [image.identity for image in score(folder_set(**pairs)).images]
    for root, name in zip(pairs.values(), ("0802.png", "0803.png"), strict=True):
        save(root / name, cv2.imread(str(root / name)) // 2)
    after = [image.identity for image in score(folder_set(**pairs)).images]
    changed = [[key for key in old if old[key] != new[key]] for old, new in zip(before, after, strict=True)]
    assert changed == [[], ["input"], ["reference"]]


def test_a_failed_save_is_an_error(pairs, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write"):
        score(folder_set(**pairs), out=tmp_path / "file")


def _score_as_rank(rank, folder, pairs):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    score(folder_set(**pairs), out=folder / f"pictures{rank}").write(folder / f"rank{rank}")
    torch.distributed.destroy_process_group()


def test_processes_share_the_pictures_and_all_get_the_result(pairs, tmp_path):
    torch.multiprocessing.spawn(_score_as_rank, (tmp_path, pairs), nprocs=2)
    alone = score(folder_set(**pairs)).values("psnr")
    for rank, share in enumerate([["0801", "0803"], ["0802"]]):
        assert sorted(path.stem for path in (tmp_path / f"pictures{rank}").iterdir()) == share
        assert SetScores.read(tmp_path / f"rank{rank}/scores/Set%2F1.json").values("psnr") == pytest.approx(alone)
