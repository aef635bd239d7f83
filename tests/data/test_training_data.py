"""Datasets as people have them."""

import json

import cv2
import numpy as np
import pytest
import torch
from basicsr.data import build_dataloader
from PIL import Image, ImageOps
from support.datasets import NAMES, dataset
from support.runs import SAMPLES, write_photos

from supgan_data.batching.steps import StepBatches
from supgan_data.errors import UserError
from supgan_data.four_patch_dataset import FourPatchDataset
from supgan_data.listing import sources
from supgan_data.listing.sources import list_entries, list_pairs


def test_crop_sizes_follow_from_gt_size():
    assert [dataset(SAMPLES, gt_size=size)[0]["gt"].shape[1] for size in (256, 128)] == [400, 200]


def test_edge_share_is_that_of_the_crop_that_the_loss_sees():
    for index in range(6):
        sample = dataset(SAMPLES, gt_size=64, use_rot=True)[index]
        top, left = (sample["offset"] * 4).tolist()
        crop = sample["gt"][:, top : top + 64, left : left + 64].permute(1, 2, 0).contiguous().numpy()
        assert sample["edge_share"] == pytest.approx(
            (cv2.Canny(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), 100, 200) > 0).mean()
        )


def test_each_pass_has_every_picture_once_with_new_kernels(folder):
    data = dataset(folder)
    passes = [[StepBatches(data, 2, 0, rank, 2)[step] for rank in (0, 1)] for step in (1, 2)]
    for first, second in passes:
        assert sorted(first["gt_path"] + second["gt_path"]) == [str(folder / name) for name in NAMES]
    assert (
        len({kernel.numpy().tobytes() for batches in passes for batch in batches for kernel in batch["kernel1"]}) == 8
    )


def test_kernels_differ_between_epochs_of_basicsrs_own_loader(folder):
    loader = build_dataloader(
        dataset(folder),
        {"phase": "train", "batch_size_per_gpu": 4, "num_worker_per_gpu": 1},
        0,
        sampler=range(4),
        seed=0,
    )
    assert not torch.equal(next(iter(loader))["kernel1"], next(iter(loader))["kernel1"])


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(NAMES),
        "\n".join(NAMES).replace("é", "e\u0301"),
        "\ufeff" + "\r\n\r\n".join(name.replace("/", "\\") + " " for name in NAMES) + "\r\nThumbs.db\r\n",
        "# my list\n" + "".join(f"./{name} (64,64,3) 1\n" for name in NAMES),
        "\r".join(f'"{name}"' for name in NAMES),
    ],
)
def test_lists_as_people_save_them(folder, text):
    (listed := folder.parent / "meta_info.txt").write_bytes(text.encode())
    assert [entry.name for entry in list_entries([str(folder)], str(listed))] == NAMES


def test_list_with_a_missing_name_is_refused(folder):
    (listed := folder.parent / "meta_info.txt").write_text("a b.png\ngone.png\n")
    with pytest.raises(UserError, match=r"line 2: 'gone.png'"):
        list_entries([str(folder)], str(listed))


def test_several_folders_and_an_lmdb_with_any_keys(folder):
    import lmdb

    with lmdb.open(str(folder.parent / "d.lmdb")) as database, database.begin(write=True) as transaction:
        for name in NAMES:
            transaction.put(name.removesuffix(".png").encode(), (folder / name).read_bytes())
    data = FourPatchDataset({"type": "", "dataroot_gt": [str(folder), str(folder.parent / "d.lmdb")], "gt_size": 32})
    assert [data[index]["gt"][:, 0, 0].tolist() for index in range(8)] == [[10 * n, 0, 200] for n in range(4)] * 2
    (listed := folder.parent / "some.txt").write_text("scan.v1.2.png (64,64,3) 1\n")
    assert dataset(folder.parent / "d.lmdb", meta_info=str(listed))[0]["gt"][0, 0, 0] == 20  # opened a second time


def test_pairs_stay_aligned_through_crops_and_flips(tmp_path):
    for path in write_photos(tmp_path / "lq", size=(20, 17)).iterdir():
        (tmp_path / "gt").mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / "gt" / path.name), cv2.imread(str(path)).repeat(4, 0).repeat(4, 1))
        path.rename(path.with_stem(f"{path.stem}x4"))
    data = dataset(tmp_path / "gt", dataroot_lq=str(tmp_path / "lq"), filename_tmpl="{}x4", use_rot=True)
    for index in range(20):
        sample = data[index % 5]
        assert torch.equal(sample["gt"][:, ::4, ::4], sample["lq"]) and torch.equal(
            sample["gt"][:, 3::4, 3::4], sample["lq"]
        )
    (listed := tmp_path / "pairs.txt").write_text("gt/fig.png, lq/figx4.png\n")
    assert [entry.name for entry in list_pairs([str(tmp_path)], [str(tmp_path)], str(listed))[0]] == [
        "gt/fig.png",
        "lq/figx4.png",
    ]
    (tmp_path / "lq/canyonx4.png").unlink()
    with pytest.raises(UserError, match=r"canyon.png: has no single input"):
        dataset(tmp_path / "gt", dataroot_lq=str(tmp_path / "lq"))


def test_hidden_pixels_are_never_learned(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 4), np.uint8)
    pixels[..., 3] = 0
    Image.fromarray(pixels).save(tmp_path / "hidden.png")
    assert (dataset(tmp_path)[0]["gt"] == 255).all()


def test_image_cases_give_what_a_viewer_shows(assets):
    cases = json.loads((assets / "image_cases.json").read_text())
    data = dataset(assets / "image_cases", gt_size=36, crop_size=48, use_hflip=False)
    names = [entry.name for (entry,) in data.entries]
    assert sorted(names) == sorted(name for name, case in cases.items() if case != "ignore")
    for index, name in enumerate(names):
        sample = data[index]
        assert (name in sample["skipped"]) or not (cases[name] == "refuse" or cases[name]["height"] < 36)
        if not sample["skipped"] and cases[name]["bit_depth"] == 8 and not cases[name].get("icc"):
            shown = ImageOps.exif_transpose(Image.open(assets / "image_cases" / name)).convert("RGBA")
            shown = np.asarray(Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown))[..., :3]
            assert (
                np.abs(sample["gt"].permute(1, 2, 0)[: len(shown), : shown.shape[1]].numpy() - shown.astype(int)).mean()
                < 1
            ), name


def test_unusable_files_are_named_once_and_skipped(run):
    (run.root / "photos/empty.png").touch()
    (run.root / "photos/cut.jpg").write_bytes((SAMPLES / "fig.jpg").read_bytes()[:9000])
    Image.new("RGB", (90, 20)).save(run.root / "photos/narrow.png")
    assert run("datasets:train:num_worker_per_gpu=2", "train:total_iter=12") == 0
    assert [run.log.count(name) for name in ("empty.png", "cut.jpg", "narrow.png")] == [1, 1, 1]
    assert run("train:total_iter=20", resume=True) == 0 and "Skipped" not in run.log


def test_disk_that_goes_away_is_waited_for(folder, monkeypatch):
    data, away = dataset(folder), folder.with_name("away")
    folder.rename(away)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(UserError, match="Once its disk is back"):
        data[1]
    monkeypatch.setattr("time.sleep", lambda seconds: away.rename(folder))
    assert data[1]["gt_path"].endswith(NAMES[1])
    (folder / NAMES[1]).rename(away)
    assert NAMES[1] in data[1]["skipped"]
    away.rename(folder / NAMES[1])
    assert data[1]["gt_path"].endswith(NAMES[1])


def test_nothing_usable_is_an_error(run, capsys):
    assert run("gt_size=128") == 1
    assert "no usable picture among 5" in capsys.readouterr().err


def test_start_reads_one_picture_however_many_there_are(folder, monkeypatch):
    reads = []
    monkeypatch.setattr(sources.Entry, "read", lambda entry, _: reads.append(entry) or np.zeros((64, 64, 3), np.uint8))
    assert len(dataset(folder)) == 4 and len(reads) == 1
