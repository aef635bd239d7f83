"""BasicSR's own models, datasets and networks, under the `basicsr` command."""

import os
import pickle
import re

import lmdb
import pytest
import torch
from PIL import Image
from support.runs import same, write_photos

from supgan import Upscaler
from supgan_data.batching.foreign import ForeignDataset

STOCK = """\
name: stock
model_type: SRModel
scale: 4
num_gpu: 1
datasets:
  train: {name: pairs, type: PairedImageDataset, dataroot_gt: photos, dataroot_lq: lq, io_backend: {type: disk},
          gt_size: 32, use_hflip: true, use_rot: true, batch_size_per_gpu: 1, num_worker_per_gpu: 0}
network_g: {type: MSRResNet, num_feat: 4, num_block: 1}
path: {pretrain_network_g: ~}
train:
  optim_g: {type: Adam, lr: 2e-4}
  scheduler: {type: MultiStepLR, milestones: [100]}
  total_iter: 4
  pixel_opt: {type: L1Loss}
logger: {print_freq: 2, save_checkpoint_freq: !!float 2, use_tb_logger: false}
"""
PAIRED = "type: PairedImageDataset, dataroot_gt: photos, dataroot_lq: lq, io_backend: {type: disk}"
LOADER = "gt_size: 32, use_hflip: true, use_rot: true, batch_size_per_gpu: 2, num_worker_per_gpu: 0"
PSNR = "val={val_freq: 2, metrics: {psnr: {type: calculate_psnr, crop_border: 0}}}"


@pytest.fixture
def stock(run):
    write_photos(run.root / "lq", size=(18, 16))
    (file := run.root / "stock.yml").write_text(STOCK)
    return file


def as_lmdb(folder):
    with lmdb.open(f"{folder}.lmdb") as database, database.begin(write=True) as transaction:
        for path in folder.iterdir():
            transaction.put(path.stem.encode(), path.read_bytes())
    names = "".join(f"{path.name} (1,1,3) 1\n" for path in sorted(folder.iterdir()))
    (folder.with_suffix(".lmdb") / "meta_info.txt").write_text(names)


def test_basicsrs_own_models_train_and_resume(run, stock):
    assert run(file=stock) == 0
    assert run("train:total_iter=6", file=stock, resume=True) == 0
    assert "iter: 4" in run.log and run.state(6, "stock")["optimizers"][0]["state"][0]["step"] == 6


@pytest.mark.parametrize("metric", ["supgan_niqe", "supgan_niqe, better: lower", "calculate_niqe"])
def test_basicsrs_own_models_take_the_lowest_niqe_as_best(run, stock, metric):
    write_photos(run.root / "large", count=1, size=(48, 48))
    overrides = (
        "datasets:val={name: large, type: SingleImageDataset, dataroot_lq: large, io_backend: {type: disk}}",
        f"val={{val_freq: 1, save_img: false, metrics: {{niqe: {{type: {metric}, crop_border: 0}}}}}}",
    )
    assert run(*overrides, file=stock) == 0
    scores, best = zip(*re.findall(r"niqe: ([\d.]+)\s+Best: ([\d.]+)", run.log), strict=True)
    assert len(set(scores)) > 1 and float(best[-1]) == min(map(float, scores))


@pytest.mark.parametrize("model", ["BHFTMModel", "SRModel"])
def test_one_lmdb_serves_training_and_validation(run, stock, model):
    as_lmdb(run.root / "photos")
    as_lmdb(run.root / "lq")
    paired = PAIRED.replace("photos", "photos.lmdb").replace(": lq", ": lq.lmdb").replace("disk", "lmdb")
    sets = f"datasets={{train: {{{paired}, {LOADER}}}, val: {{{paired}}}}}"
    assert run(f"model_type={model}", sets, PSNR, file=stock) == 0 and "psnr" in run.log


def test_dataset_on_an_lmdb_can_go_to_a_spawned_worker_after_use(run, stock):
    from basicsr.data.single_image_dataset import SingleImageDataset

    as_lmdb(run.root / "lq")
    dataset = ForeignDataset(SingleImageDataset({"dataroot_lq": "lq.lmdb", "io_backend": {"type": "lmdb"}}), False)
    first = dataset[0]
    assert same(pickle.loads(pickle.dumps(dataset))[0], first) and first["lq"].shape == (3, 16, 18)


@pytest.mark.parametrize("model", ["BHFTMModel", "SRModel"])
def test_bad_files_are_named_and_passed_over_in_training(run, stock, model):
    os.truncate("photos/dogs.png", 200)
    write_photos(run.root / "lq", count=1, size=(17, 15))
    assert run(f"model_type={model}", "train:total_iter=6", file=stock) == 0
    assert re.search(r"Skipped \S*dogs.png", run.log) and re.search(r"Skipped .*lq/canyon.png", run.log)


def test_bad_validation_picture_is_named(run, stock, capsys):
    os.truncate("photos/dogs.png", 200)
    assert run(f"datasets:val={{{PAIRED}}}", PSNR, file=stock) == 1
    assert "dogs.png" in capsys.readouterr().err and not run.folder("stock").exists()
    assert run(f"datasets:val={{{PAIRED}}}", "train:total_iter=1") == 0
    assert "dogs.png" in run.log and "4 of 5" in run.log


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model_type=BHFTMModel", "datasets:train:mean=[0.5, 0.5, 0.5]"], "mean: would take pictures out of 0 to 1"),
        (["model_type=BHFTMModel", "datasets:train:color=y"], "color: y"),
        (["model_type=BHFTMModel", "datasets:train:type=SingleImageDataset"], "no ground truths"),
        (["model_type=BHFTMModel", "scale=2"], "Scale mismatches"),
        (
            ["model_type=RealESRGANModel", "num_gpu=0"],
            "needs a GPU, and PyTorch can use none here. BHFTMModel does not",
        ),
        (["model_type=SRGANModel"], "it needs the key 'network_d'"),
        (["datasets:train:type=FourPatchDataset", "datasets:train:dataroot_lq=~"], "no inputs. Use BHFTMModel"),
        (["model_type=SwinIRModel", f"datasets:val={{{PAIRED}}}", PSNR], "it needs the key 'window_size'"),
        ([f"datasets:val={{{PAIRED}}}", PSNR.replace("psnr, crop", "niqe, crop")], "psnr: cannot score lq/"),
        ([f"datasets:val={{{PAIRED}}}", PSNR.replace("border: 0", "border: 99")], "not a number"),
        ([f"datasets:val={{{PAIRED}}}", PSNR, "datasets:val:dataroot_lq=photos"], "canyon.png: is not 1/4"),
        (["train:scheduler={type: CosineAnnealingRestartLR, periods: [2]}"], "Add a period"),
        (["datasets:train:type=FourPatchDataset"], "only BHFTMModel"),
        (["name=a/b"], "name: needs a plain folder name"),
        ([f"datasets:val={{{PAIRED}}}", f"datasets:val_2={{name: VAL, {PAIRED}}}", PSNR], "two sets are called VAL"),
        (["network_g:upscale=2"], "SRModel cannot run with these options"),
        (["datasets:train:batch_size_per_gpu=6"], "fewer pictures than one batch"),
        (["train:scheduler:milestones=[200 000]"], "needs a list of numbers"),
        ([f"datasets:val={{{PAIRED}}}", PSNR.replace(", crop_border: 0", "")], "crop_border"),
        (["path:pretrain_network_g=experiments/stock/models/net_g_2.pth"], "no such file"),
    ],
)
def test_what_cannot_run_is_refused_before_a_step(run, stock, capsys, overrides, cause):
    assert run(*overrides, file=stock) == 1 and cause in capsys.readouterr().err


def test_stock_model_tests_no_random_weights(run, stock, capsys):
    assert run(f"datasets={{test: {{{PAIRED}}}}}", PSNR, command="test", file=stock) == 1
    assert "needs trained weights" in capsys.readouterr().err


def test_stock_run_ends_whole_and_resumes_truthfully(run, stock):
    assert run(f"datasets:val={{{PAIRED}}}", PSNR, "train:total_iter=3", "val:save_img=true", file=stock) == 0
    assert {path.name for path in run.folder("stock").glob("visualization/fig/*")} == {"fig_2.png", "fig_3.png"}
    assert run.state(3, "stock")["iter"] == 3
    (run.folder("stock") / "models/net_g_3.pth").write_bytes(b"PK")
    assert run("train:optim_g:lr=0.5", "train:total_iter=12", file=stock, resume=True) == 0
    assert "net_g_3.pth" in run.log and "from the state: train:optim_g." in run.log and run.state(12, "stock")
    assert "lr: 0.0002" in (run.folder("stock") / "options.yml").read_text()
    assert run("name=branch", "path:resume_state=experiments/stock/training_states/2.state", file=stock) == 0
    assert run.state(4, "branch")["optimizers"][0]["state"][0]["step"] == 4


def test_folders_as_people_have_them(run, stock, capsys):
    as_lmdb(run.root / "photos")
    as_lmdb(run.root / "lq")
    databases = ["datasets:train:dataroot_gt=photos.lmdb/", "datasets:train:dataroot_lq=lq.lmdb/"]
    assert run(*databases, file=stock) == 1 and "Set io_backend:type to lmdb" in capsys.readouterr().err
    assert run(*databases, "datasets:train:io_backend:type=lmdb", file=stock) == 0
    (run.root / "photos/Thumbs.db").touch()
    assert run(file=stock) == 1 and "Thumbs.db" in capsys.readouterr().err


def test_under_our_model_its_datasets_see_what_ours_do(run, stock):
    for name in ("photos", "lq"):
        Image.open(f"{name}/fig.png").save(
            f"{name}/fig.png", transparency=Image.open(f"{name}/fig.png").getpixel((0, 0))
        )
    ours = "datasets:val={type: ImageFolderDataset, dataroot_gt: photos, dataroot_lq: lq}"
    assert run(ours, f"datasets:val_2={{{PAIRED}}}", "train:total_iter=1", "val:val_freq=1") == 0
    first, second = (line["psnr"] for line in run.stats())
    assert first == pytest.approx(second, abs=1e-9) and "Multiple" not in run.log
    assert "5 files of val are also trained on" in run.log


def test_stock_model_reaches_total_iter_on_a_small_set(run, stock):
    assert run("datasets:train:batch_size_per_gpu=3", "train:total_iter=10", file=stock) == 0
    assert run.state(10, "stock")["optimizers"][0]["state"][0]["step"] == 10


def test_stock_model_does_not_take_over_our_run(run, stock, capsys):
    assert run("model_type=BHFTMModel", file=stock) == 0
    options = (run.folder("stock") / "options.yml").read_text()
    assert run("train:total_iter=6", file=stock, resume=True) == 1
    assert "is a state of BHFTMModel" in capsys.readouterr().err
    assert (run.folder("stock") / "options.yml").read_text() == options


@pytest.mark.parametrize(
    "network",
    [
        "{type: MSRResNet, num_feat: 4, num_block: 1}",
        "{type: EDSR, num_in_ch: 3, num_out_ch: 3, num_feat: 4, num_block: 1}",
        "{type: RCAN, num_in_ch: 3, num_out_ch: 3, num_feat: 16, num_group: 1, num_block: 1}",
        "{type: ECBSR, num_in_ch: 3, num_out_ch: 3, num_block: 1, num_channel: 4, with_idt: true, act_type: prelu, "
        "scale: 4}",
    ],
    ids=lambda text: text[7:11],
)
def test_what_a_stock_model_saves_upscales(run, stock, network):
    from basicsr.archs import build_network

    assert run(f"network_g={network}", "train:total_iter=1", file=stock) == 0
    content = run.network("stock")
    (net := build_network(content["arch"]).eval()).load_state_dict(content["params"])
    picture = torch.randint(256, (12, 10, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    expected = net(picture.permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0).clamp(0, 1) * 255
    result = Upscaler(run.folder("stock") / "models/net_g_latest.pth", precision="float32")(picture.numpy())
    assert (torch.from_numpy(result) - expected).abs().max() < 0.51


@pytest.mark.parametrize("model", ["EDVRModel", "VideoBaseModel", "VideoRecurrentModel", "VideoGANModel"])
def test_video_models_refuse_single_pictures(run, stock, capsys, model):
    assert run(f"model_type={model}", f"datasets:val={{{PAIRED}}}", PSNR, file=stock) == 1
    assert f"{model} is for videos" in capsys.readouterr().err and not run.folder("stock").exists()


def test_a_dataset_whose_files_are_all_missing_is_refused_without_waiting(run, stock, capsys, monkeypatch):
    monkeypatch.setattr("time.sleep", pytest.fail)
    block = ["datasets:train:type=FFHQDataset", "datasets:train:mean=[0, 0, 0]", "datasets:train:std=[1, 1, 1]"]
    assert run(*block, file=stock) == 1 and "photos/00000000.png: cannot read" in capsys.readouterr().err


def test_stock_model_keeps_namesakes_and_sets_apart(run, stock):
    write_photos(run.root / "lq/sub", 1, (8, 8))
    Image.open("lq/fig.png").save("lq/fig.jpg")
    single = "{type: ImageFolderDataset, dataroot_lq: lq}"
    sets = [f"datasets:val={single}", f"datasets:val_2={single}", "val={val_freq: 9, save_img: true}"]
    write_photos(run.root / "small", size=(18, 16))
    sets.append("datasets:train:dataroot_lq=small")
    assert run(*sets, file=stock) == 0 and len(list(run.folder("stock").glob("visualization/**/*_4.png"))) == 14
    assert run(*sets, "path:pretrain_network_g=experiments/stock/models/net_g_4.pth", command="test", file=stock) == 0
    saved = run.root / "results/stock/visualization"
    assert sorted(os.listdir(saved)) == ["val", "val_2"] and "this is a test: datasets:train." in run.log
    sizes = {name: Image.open(saved / f"val/{name}_stock.png").size for name in ("canyon", "sub/canyon", "fig.jpg")}
    assert sizes == {"canyon": (72, 64), "sub/canyon": (32, 32), "fig.jpg": (72, 64)}


def test_stock_model_checks_its_start_and_names_what_it_does_not_use(run, stock, capsys):
    assert run(PSNR, file=stock) == 0 and "there is no validation set: val." in run.log
    data = (run.folder("stock") / "models/net_g_4.pth").read_bytes()
    (run.root / "start.pth").write_bytes(data)
    (run.root / "hole.pth").write_bytes(data[:6000] + bytes(500) + data[6500:])
    start = "path:pretrain_network_g=start.pth"
    assert run(start, "train:total_iter=5", file=stock, resume=True) == 0
    assert "checkpoint: path:pretrain_network_g (start.pth)" in run.log
    assert "pretrain_network_g: null" in (run.folder("stock") / "options.yml").read_text()
    assert run("name=a", start, "path:param_key_g=parms", file=stock) == 1
    assert run("name=b", "path:pretrain_network_g=hole.pth", file=stock) == 1
    assert re.search("no weights under parms.*hole.pth: is damaged", capsys.readouterr().err, re.DOTALL)


def test_stock_model_saves_no_weights_that_are_not_finite(run, stock, capsys):
    assert run("train:optim_g:lr=1e20", file=stock) == 1 and "is not finite" in capsys.readouterr().err
    assert not list(run.folder("stock").glob("models/*"))


def test_stock_model_names_normalised_pictures_and_subfolders_that_are_left_out(run, stock):
    assert run(file=stock) == 0 and "colours" not in run.log and "subfolders" not in run.log
    write_photos(run.root / "lq/sub", 2, (8, 8))
    assert run("name=b", "datasets:train:mean=[0.5, 0.5, 0.5]", "datasets:train:std=[1, 1, 1]", file=stock) == 0
    assert "With mean, the weights will not" in run.log and "pictures in subfolders: 2." in run.log
