"""The face recipes, through the `basicsr` command."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from basicsr.losses import build_loss
from scipy.special import pseudo_huber
from support.runs import OPTIONS
from torchvision.ops import sigmoid_focal_loss

from supgan.basicsr_cli import main
from supgan_arch.layers.vgg import VGGFeatures
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
from supgan_arch.retinaface_arch import RetinaFaceDetector
from supgan_data.errors import UserError
from supgan_data.face_box_dataset import FaceBoxDataset
from supgan_data.face_dataset import FaceDataset
from supgan_data.pictures.rgb import write_rgb
from supgan_model.detector_model import count_matches
from supgan_model.faces.detector import FaceDetector, load_detector

COMMON = ["num_gpu=0", "train:precision=fp32", "logger:use_tb_logger=false", "logger:print_freq=1"]
COMMON += ["datasets:train:batch_size_per_gpu=2", "datasets:train:num_worker_per_gpu=0", "train:total_iter=2"]
FACES = [*COMMON, "datasets:train:gt_size=32", "datasets:val:gt_size=32", "val:metrics:lpips=~"]
FACES += ["network_g:num_feat=4", "network_g:num_block=2"]
GAN = ["network_d:num_feat=2", "network_d:input_size=32", "train:perceptual_opt:weights=vgg.pth"]
GAN += ["train:perceptual_opt:layer_weights={relu1_1: 1}"]
DETECTOR = [*COMMON, "datasets:train:image_size=64", "path:pretrain_network_g=start.pth", "train:warmup_iter=-1"]


@pytest.fixture(autouse=True)
def celeba(tmp_path, monkeypatch):
    """Six pictures where the option files look for CelebA. Each unaligned one has a white box for a face."""
    monkeypatch.chdir(tmp_path)
    root, random = Path("datasets/celeba"), np.random.default_rng(0)
    for index in range(6):
        write_rgb(root / f"Img/img_align_celeba/{index}.png", random.integers(0, 256, (44, 36, 3), np.uint8))
        photo = np.zeros((60, 90, 3), np.uint8)
        photo[10:50, 5 + index : 35 + index] = 255
        write_rgb(root / f"Img/img_celeba/{index}.png", photo)
    (root / "list_eval_partition.txt").write_text("".join(f"{i}.jpg {part}\n" for i, part in enumerate("000112")))
    (root / "Anno").mkdir()
    (root / "Anno/list_bbox_celeba.txt").write_text("".join(f"{i}.jpg {5 + i} 10 30 40\n" for i in range(6)))


def arguments(file, *overrides, command="train", flags=()):
    return [command, "-opt", str(OPTIONS / f"{file}.yml"), *flags, "--force_yml", *overrides]


def stats(name):
    return [json.loads(line) for line in Path("experiments", name, "stats.jsonl").read_text().splitlines()]


def saved(name, step="latest"):
    return torch.load(f"experiments/{name}/models/net_g_{step}.pth", weights_only=True)


def psnr_of(state):
    net = PAMSRGANGenerator(num_feat=4, num_block=2).eval()
    net.load_state_dict(state)
    faces = FaceDataset({"type": "FaceDataset", "dataroot_gt": "datasets/celeba", "phase": "val", "gt_size": 32})
    lq, gt = (torch.stack([faces[index][key] for index in range(len(faces))]) for key in ("lq", "gt"))
    error = (net(lq).detach().clamp(0, 1) * 255).round() / 255 - gt
    return float(-10 * error[..., 4:-4, 4:-4].square().mean((1, 2, 3)).log10().mean())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("pretrain_pam_srgan_x4", "train_pam_srgan_x4"),
        ("pretrain_pam_srgan_x4", "ablation/pam_srgan_sup"),
        ("ablation/pam_srgan_no_attention_pretrain", "ablation/pam_srgan_no_attention"),
    ],
)
def test_both_stages_and_the_test_follow_each_other(first, second):
    torch.save(VGGFeatures("vgg19", ["relu1_1"]).state_dict(), "vgg.pth")
    assert main(arguments(first, *FACES)) == 0
    assert main(arguments(second, *FACES, *GAN)) == 0
    name = Path(second).name
    losses = stats(name)[1]  # after the validation of the start
    assert all(losses[key] > 0 for key in ("l_g_percep", "l_g_gan", "l_g_fm", "l_d_real", "l_d_fake"))
    assert (losses["l_g_pix"] == 0) == name.endswith("sup")  # to BHFTM, these pictures of noise are all edges
    assert any(key.startswith("attention") for key in saved(name)["params"]) == ("no_attention" not in name)
    overrides = [f"val:metrics:{metric}=~" for metric in ("lpips", "fid", "ppl")] + ["datasets:test:gt_size=32"]
    overrides += [f"path:pretrain_network_g=experiments/{name}/models/net_g_latest.pth", "num_gpu=0"]
    assert main(arguments("test_pam_srgan_x4", *overrides, command="test")) == 0
    assert [path.name for path in Path("results").rglob("*.png")] == ["5.png"]


def test_batchnorm_is_averaged_by_the_ema_and_untouched_by_validation():
    run = [*FACES, "logger:save_checkpoint_freq=1", "train:optim_g:lr=0.03"]
    assert main(arguments("pretrain_pam_srgan_x4", *run, "name=often", "val:val_freq=1")) == 0
    assert main(arguments("pretrain_pam_srgan_x4", *run, "name=never", "datasets:val=~")) == 0
    before, after = saved("often", 1), saved("often", 2)
    for key in ("params", "params_ema"):
        torch.testing.assert_close(after[key], saved("never")[key], rtol=0, atol=0)
    for key in (key for key in after["params"] if "running" in key):
        torch.testing.assert_close(
            after["params_ema"][key], 0.25 * before["params_ema"][key] + 0.75 * after["params"][key]
        )
    assert stats("often")[-1]["psnr"] == pytest.approx(psnr_of(after["params_ema"]), abs=1e-3)


def test_batchnorm_under_torchrun_has_seen_both_ranks():
    """With frozen weights, the running means of two batches of 2 are those of one batch of 4 in the first layer."""
    run = [*FACES, "train:optim_g:lr=0", "datasets:train:use_hflip=false", "val:val_freq=1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc_per_node=2", "--no-python", str(Path(sys.executable).with_name("basicsr"))]
    command += arguments("pretrain_pam_srgan_x4", *run, "name=two")
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert result.returncode == 0, result.stderr
    assert main(arguments("pretrain_pam_srgan_x4", *run, "name=one", "datasets:train:batch_size_per_gpu=4")) == 0
    key = "early.0.first.1.running_mean"
    torch.testing.assert_close(saved("two")["params"][key], saved("one")["params"][key], rtol=1e-4, atol=1e-7)
    assert stats("two")[-1]["psnr"] == pytest.approx(psnr_of(saved("two")["params_ema"]), abs=1e-3)


def test_the_detection_loss_is_equations_1_to_4():
    torch.manual_seed(0)
    anchors = torch.tensor([[10.0, 10, 20, 20], [50, 50, 20, 20], [90, 90, 20, 20]])
    # The second face is too small for any anchor, and still gets its best one. The third row is padding.
    boxes = torch.tensor([[[12.0, 10, 20, 20], [90, 90, 5, 5], [0, 0, 0, 0]]])
    targets = torch.tensor([[1.0, 0, 0, 0], [0, 0, 5 * np.log(0.25), 5 * np.log(0.25)]])
    offsets, logits = torch.randn(1, 3, 4), torch.randn(1, 3, 2)
    terms = build_loss({"type": "FaceDetectionLoss", "delta": 0.5, "alpha": 0.3})(offsets, logits, boxes, anchors)
    margin = logits[0, :, 1] - logits[0, :, 0]
    assert {name: 2 * float(term) for name, term in terms.items()} == pytest.approx(
        {
            "l_loc": pseudo_huber(0.5, (offsets[0, ::2] - targets).numpy()).sum(),
            "l_cls": float(-margin[::2].sigmoid().log().sum()),
            "l_box": float(sigmoid_focal_loss(margin, torch.tensor([1.0, 0, 1]), alpha=0.3, reduction="sum")),
        },
        rel=1e-5,
    )


def box_dataset(folder):
    files = {"dataroot_gt": f"datasets/celeba/{folder}", "box_file": "datasets/celeba/Anno/list_bbox_celeba.txt"}
    return FaceBoxDataset({"type": "FaceBoxDataset", "image_size": 128} | files)


def test_boxes_follow_their_faces_through_the_augmentation():
    torch.manual_seed(0)
    dataset = box_dataset("")
    assert len(dataset) == 3
    for index in range(12):
        sample = dataset[index % 3]
        rows, columns = np.nonzero(sample["image"].numpy().min(2) > 127)
        face = [columns.mean() + 0.5, rows.mean() + 0.5, np.ptp(columns) + 1, np.ptp(rows) + 1]
        assert sample["boxes"][0].tolist() == pytest.approx(face, abs=1.1)


def test_celebas_boxes_are_not_laid_on_its_aligned_crops():
    with pytest.raises(UserError, match="describe its unaligned photos"):
        box_dataset("Img/img_align_celeba")


def test_no_box_matches_twice():
    found = torch.tensor([[0.0, 0, 10, 8], [0, 0, 10, 9], [50, 50, 60, 60]])
    truth = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30]])
    assert count_matches(found, truth).tolist() == pytest.approx([1, 0.9, 3, 2])


def test_the_detector_learns_resumes_exactly_and_loads():
    torch.manual_seed(0)
    start = RetinaFaceDetector().state_dict()
    torch.save(start, "start.pth")
    run = [*DETECTOR, "train:optim_g:lr=1e-3"]
    assert main(arguments("finetune_face_detector", *run, "name=whole", "train:total_iter=4")) == 0
    assert main(arguments("finetune_face_detector", *run, "name=cut")) == 0
    assert (
        main(arguments("finetune_face_detector", *run, "name=cut", "train:total_iter=4", flags=["--auto_resume"])) == 0
    )
    torch.testing.assert_close(saved("cut")["params_ema"], saved("whole")["params_ema"], rtol=0, atol=0)
    at_start, *steps, scores = stats("whole")
    assert steps[-1]["l_box"] < steps[0]["l_box"]
    assert steps[0]["l_landmarks"] == 0 < steps[-1]["l_landmarks"]
    assert {"iou", "precision", "recall"} <= scores.keys() == at_start.keys() and at_start["iter"] == 0
    tuned = load_detector("experiments/whole/models/net_g_latest.pth").state_dict()
    assert torch.equal(tuned["body.stage1.0.1.running_mean"], start["body.stage1.0.1.running_mean"])
    assert not torch.equal(tuned["BboxHead.0.conv1x1.weight"], start["BboxHead.0.conv1x1.weight"])


def test_signal_does_not_wait_for_the_detectors_validation(monkeypatch):
    torch.save(RetinaFaceDetector().state_dict(), "start.pth")
    calls = []
    monkeypatch.setattr(FaceDetector, "detect", lambda *_: calls.append(os.kill(os.getpid(), signal.SIGTERM)) or [[]])
    assert main(arguments("finetune_face_detector", *DETECTOR)) == 143 and len(calls) == 1
