"""`basicsr train` and `basicsr test`, from the outside."""

import subprocess
import sys

import cv2
import pytest
import torch
import yaml
from basicsr.archs import build_network
from basicsr.models.base_model import BaseModel
from support.networks import SWINIR
from support.runs import OPTIONS, SAMPLES, TINY, same, write_photos
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from supgan import Upscaler
from supgan_data.pictures.rgb import read_rgb
from supgan_model.options.files import read_options

TEST = """\
name: scores
model_type: BHFTMModel
num_gpu: 0
datasets:
  test_1: {name: here, type: ImageFolderDataset, dataroot_lq: photos}
  test_2: {name: absent, type: ImageFolderDataset, dataroot_lq: nowhere}
path: {pretrain_network_g: experiments/tiny/models/net_g_latest.pth}
val: {save_img: true, metrics: {niqe: {type: calculate_niqe}}}
"""


def test_gan_phase_trains_logs_validates_and_saves(run):
    assert run("logger:use_tb_logger=true", "val:save_img=true") == 0
    training = [line for line in run.stats() if "dataset" not in line]
    assert [line["iter"] for line in training] == [2, 4, 6, 8]
    assert [line["lr"] for line in training] == pytest.approx([1e-3, 1e-3, 1e-3, 5e-4])
    assert "alpha" in run.log and "edge_rich" in run.log and all(1 <= line["alpha"] <= 10 for line in training)
    scores = {line["iter"]: line["psnr"] for line in run.stats() if "dataset" in line}
    assert list(scores) == [4, 8] and run.network(tag="best")["iter"] == max(scores, key=scores.get)
    assert (run.folder() / "visualization/val/canyon_8.png").exists()
    events = EventAccumulator(str(run.root / "tb_logger/tiny")).Reload()
    assert [event.step for event in events.Scalars("metrics/val/psnr")] == [4, 8] and events.Scalars("losses/l_d_real")


def test_checkpoint_describes_itself_and_loads_in_stock_basicsr(run):
    assert run("train:total_iter=2") == 0
    content = run.network()
    assert content["format_version"] == 1 and not same(content["params"], content["params_ema"])
    network = build_network(content["arch"])
    stock = BaseModel({"num_gpu": 0, "is_train": False})
    stock.load_network(network, run.folder() / "models/net_g_latest.pth", param_key="params_ema")
    assert same(dict(network.state_dict()), content["params_ema"])


def test_ema_starts_from_the_loaded_generator_and_warms_up(run):
    assert run("name=first", "train:total_iter=1") == 0
    assert run("path:pretrain_network_g=experiments/first/models/net_g_1.pth", "train:total_iter=1") == 0
    start, after = run.network("first")["params_ema"]["stem.weight"], run.network()
    expected = start * 2 / 11 + after["params"]["stem.weight"] * 9 / 11
    torch.testing.assert_close(after["params_ema"]["stem.weight"], expected)


@pytest.mark.parametrize(
    "generator",
    [
        "{type: RRDBNet, num_in_ch: 3, num_out_ch: 3, num_feat: 8, num_block: 1}",
        "{type: SRVGGNetCompact, num_feat: 8, num_conv: 2}",
        SWINIR,
    ],
)
def test_any_registered_generator_learns(run, generator):
    assert run(f"network_g={generator}", "train:gan_opt=~", "train:bhftm_opt=~", "train:total_iter=12") == 0
    psnr = [line["psnr"] for line in run.stats() if "psnr" in line]
    assert psnr[-1] > psnr[0] and not (run.folder() / "models/net_d_latest.pth").exists()


@pytest.mark.parametrize("scale", [1, 2])
def test_other_scales(run, scale):
    assert run(f"scale={scale}", "train:total_iter=2") == 0
    assert run.network()["arch"]["scale"] == scale


@pytest.mark.parametrize("dataset", ["FourPatchDataset", "PairedImageDataset"])
def test_ready_made_pairs(run, dataset):
    write_photos(run.root / "lq", size=(18, 16))
    keys = [f"type={dataset}", "dataroot_lq=lq", "io_backend={type: disk}", "use_hflip=true", "use_rot=true"]
    assert run(*(f"datasets:train:{key}" for key in keys), "high_order_degradation=false") == 0
    assert run.state(8)["ranks"] == [{"pool": {}}] and 1 <= run.stats()[0]["alpha"] <= 10


def test_generator_waits_for_the_discriminator(run):
    assert run("train:net_d_init_iters=4") == 0
    assert run.state(4)["optimizers"][0] == {} and run.state(8)["optimizers"][0][0]["step"] == 4


def test_total_iter_is_reached_with_fewer_pictures_than_a_batch(run):
    write_photos(run.root / "two", 2)
    assert run("datasets:train:dataroot_gt=two", "datasets:train:batch_size_per_gpu=3", "train:total_iter=11") == 0
    assert run.state(11)["optimizers"][0][0]["step"] == 11 and run.stats()[-1]["iter"] == 11


def test_picture_that_niqe_cannot_score_does_not_end_training(run):
    assert run("val:metrics:niqe={type: calculate_niqe}", "train:total_iter=2") == 0
    assert "canyon" in run.log and "niqe" not in run.stats()[-1] and "psnr" in run.stats()[-1]


def test_test_scores_the_ema_weights_and_names_missing_sets(run, capsys):
    (file := run.root / "test.yml").write_text(TEST)
    assert run("path:pretrain_network_g=~", command="test", file=file) == 1
    assert "needs trained weights" in capsys.readouterr().err
    assert run("train:total_iter=2") == 0
    assert run(command="test", file=file) == 0
    assert "nowhere" in run.log and "niqe" in run.log.lower()
    network = build_network(run.network()["arch"])
    network.load_state_dict(run.network()["params_ema"])
    lq, result = (
        cv2.imread(f"{folder}/dogs.png")[..., ::-1].copy() for folder in ("photos", "results/scores/visualization/here")
    )
    expected = network(torch.from_numpy(lq).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0).clamp(0, 1) * 255
    assert (expected - torch.from_numpy(result)).abs().max() < 0.51


def test_bicubic_baseline_is_opencvs(run):
    assert (
        run(
            "datasets={test: {name: s, type: ImageFolderDataset, dataroot_lq: photos}}",
            command="test",
            file=OPTIONS / "test_bicubic_x4.yml",
        )
        == 0
    )
    expected = cv2.resize(cv2.imread("photos/fig.png"), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert cv2.absdiff(cv2.imread("results/test_bicubic_x4/visualization/s/fig.png"), expected).max() <= 1


def test_a_users_script_can_call_basicsrs_pipeline(run):
    script = "import supgan_arch, supgan_data, supgan_model, basicsr; basicsr.train_pipeline('.')"
    overrides = ["train:total_iter=3", "logger:print_freq=1"]
    process = run.start(
        *overrides,
        launcher=[sys.executable, "-c", f"import sys; del sys.argv[1]; {script}"],
        file=OPTIONS / "quickstart.yml",
    )
    assert run.wait(process) == 0, run.log
    assert run.network("quickstart")["iter"] == 3


def test_quick_start_fine_tunes_the_bundled_model_which_beats_bicubic(run):
    assert run("train:total_iter=2", file=OPTIONS / "quickstart.yml") == 0
    truth = read_rgb(SAMPLES / "fig.jpg")[160:352, 240:432]
    small = cv2.resize(truth, (48, 48), interpolation=cv2.INTER_AREA)
    small = cv2.imdecode(cv2.imencode(".jpg", cv2.GaussianBlur(small, (0, 0), 1), [cv2.IMWRITE_JPEG_QUALITY, 40])[1], 1)
    bundled, tuned = Upscaler()(small), Upscaler("experiments/quickstart/models/net_g_latest.pth")(small)
    assert cv2.PSNR(bundled, truth) > cv2.PSNR(cv2.resize(small, (192, 192), interpolation=cv2.INTER_CUBIC), truth)
    assert 40 < cv2.PSNR(bundled, tuned) < 100


def test_tensorboard_starts():
    result = subprocess.run([sys.executable, "-m", "tensorboard.main", "--version"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def flat(values, prefix=""):
    pairs = [flat(v, f"{prefix}{k}:") if isinstance(v, dict) else {prefix + k: v} for k, v in values.items()]
    return {key: value for pair in pairs for key, value in pair.items() if value is not None}


@pytest.mark.parametrize("base", ["realesrgan", "bsrgan", "supgan"])
def test_ablation_arms_differ_in_exactly_their_switches(base):
    bhftm, four_patch = {"train:bhftm_opt:threshold": 0.2, "train:bhftm_opt:gain": 10}, {"four_patch": True}
    arms = {"bhftm": bhftm, "four_patch": four_patch, "sup": bhftm | four_patch}
    arms |= {"mean_weight": {"train:pixel_opt:loss_weight": 8.5}} if base == "realesrgan" else {}
    origin = flat(read_options(OPTIONS / f"ablation/{base}_origin.yml").values)
    assert origin["four_patch"] is False and not bhftm.keys() & origin.keys()
    for arm, switches in arms.items():
        assert flat(read_options(OPTIONS / f"ablation/{base}_{arm}.yml").values) == origin | switches | {
            "name": f"{base}_{arm}"
        }


@pytest.mark.parametrize(
    "file",
    sorted(path for path in OPTIONS.rglob("*gan_*.yml") if "pam" not in path.name and "test" not in path.name),
    ids=lambda path: path.stem,
)
def test_shipped_option_files_train(run, file, random_vgg):
    values = read_options(file).values
    small = [
        "network_g:num_block=1",
        "network_g:num_feat=8",
        "network_d=~" if "pretrain" in file.stem else "network_d:num_feat=4",
    ]
    small += [
        "datasets:train:dataroot_gt=photos",
        "datasets:train:batch_size_per_gpu=2",
        "datasets:train:num_worker_per_gpu=0",
    ]
    small += [
        "gt_size=32",
        "num_gpu=0",
        "path:pretrain_network_g=~",
        "train:total_iter=2",
        "logger:print_freq=2",
        "datasets:val=~",
    ]
    if values["train"].get("perceptual_opt"):
        small += ["train:perceptual_opt:vgg_type=vgg16", f"train:perceptual_opt:weights={random_vgg}"]
    assert run(*small, file=file) == 0
    line = run.stats(values["name"])[0]
    assert ("l_g_gan" in line) == ("pretrain" not in file.stem)
    assert (line["alpha"] != values["train"]["pixel_opt"]["loss_weight"]) == bool(values["train"]["bhftm_opt"])


def test_arms_of_one_base_share_crops_and_starting_weights(run):
    shared = ["train:optim_g:lr=0", "train:total_iter=3"]
    assert run("name=origin", "four_patch=false", "train:bhftm_opt=~", *shared) == 0
    assert run("name=sup", *shared) == 0
    origin, sup = (run.state(3, name)["ranks"][0]["pool"] for name in ("origin", "sup"))
    assert torch.equal(origin["gt"], sup["gt"]) and not torch.equal(origin["lq"], sup["lq"])
    assert same(run.network("origin")["params"], run.network("sup")["params"])


def test_real_esrgans_keys_are_all_accepted(run):
    values = yaml.safe_load(TINY) | {
        "gt_size": 32,
        "gt_usm": True,
        "percep_gt_usm": True,
        "dist_params": {"backend": "nccl", "port": 29500},
    }
    values["datasets"]["train"] |= {
        "io_backend": {"type": "disk"},
        "use_shuffle": True,
        "dataset_enlarge_ratio": 1,
        "prefetch_mode": None,
    }
    values["path"] = {
        "pretrain_network_g": None,
        "param_key_g": "params_ema",
        "strict_load_g": True,
        "resume_state": None,
    }
    values["train"] |= {"warmup_iter": -1, "net_d_iters": 1, "net_d_init_iters": 0, "total_iter": 2}
    values["train"]["pixel_opt"] |= {"loss_weight": 1.0, "reduction": "mean"}
    values["train"]["gan_opt"] = {
        "type": "GANLoss",
        "gan_type": "vanilla",
        "real_label_val": 1.0,
        "fake_label_val": 0.0,
    }
    values["logger"] |= {"save_checkpoint_freq": 5e3, "wandb": {"project": None, "resume_id": None}}
    run.file.write_text(yaml.safe_dump(values))
    assert run() == 0 and run.network()["iter"] == 2
