"""Validation during training: the best checkpoint, step 0, and TensorBoard."""

import json
import os

import cv2
import pytest
import torch
from support.runs import same, write_photos
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from supgan_model.bhftm_model import BHFTMModel

EVERY_STEP = ["val:val_freq=1", "logger:save_checkpoint_freq=1", "train:ema_decay=0", "train:gan_opt=~"]
BOARD = "logger:use_tb_logger=true"


@pytest.fixture
def decline(monkeypatch):
    """Makes the generator a nearest-neighbour upscaler that is 5 levels further off with each step."""

    def score_set(model, dataset, save_img):
        bias = next(model.net_g.parameters()).flatten()[0].item()
        engine = torch.nn.Upsample(scale_factor=4)
        with monkeypatch.context() as patch:
            patch.setattr("supgan_model.inference.engine.Engine.enlarge", lambda _, lq: engine(lq) + bias)
            return real(model, dataset, save_img)

    def step(model, current_iter):
        optimise(model, current_iter)
        next(model.net_g.parameters()).data.fill_(0.02 * offsets.get(current_iter, current_iter))
        actions.get(current_iter, lambda: None)()

    real, optimise, actions, offsets = BHFTMModel.score_set, BHFTMModel.optimize_parameters, {}, {}
    monkeypatch.setattr(BHFTMModel, "score_set", score_set)
    monkeypatch.setattr(BHFTMModel, "optimize_parameters", step)
    return actions, offsets


def psnr(run):
    return [line["psnr"] for line in run.stats() if "psnr" in line]


def flatten(path):
    cv2.imwrite(path, cv2.imread(path) * 0 + 100)


def test_missing_picture_does_not_let_a_worse_model_win(run, decline):
    flatten("val/dogs.png")
    decline[0].update({2: lambda: os.rename("val/canyon.png", "away"), 4: lambda: os.rename("away", "val/canyon.png")})
    assert run(*EVERY_STEP, "train:total_iter=4") == 0
    assert min(psnr(run)[1:2]) > psnr(run)[0] and run.network(tag="best")["iter"] == 1
    assert "cannot replace net_g_best.pth" in run.log


@pytest.mark.parametrize("change", ["pictures", "settings"])
def test_best_is_scored_again_when_the_measure_changes(run, decline, change):
    assert run(*EVERY_STEP, "train:total_iter=1") == 0
    changed = ["val:metrics:psnr:test_y_channel=true"] if change == "settings" else []
    if change == "pictures":
        flatten("val/dogs.png")
    assert run(*EVERY_STEP, *changed, "train:total_iter=1", resume=True) == 0
    decline[1][2], decline[1][3] = 1.2, 0.2
    assert run(*EVERY_STEP, *changed, "train:total_iter=2", resume=True) == 0
    first = next(iter(run.network(tag="best")["best"].values()))
    assert psnr(run)[-1] > first and run.network(tag="best")["iter"] == 1
    assert run(*EVERY_STEP, *changed, "train:total_iter=3", resume=True) == 0 and run.network(tag="best")["iter"] == 3


@pytest.mark.parametrize("change", ["datasets:val:dataroot_gt=easy", "val:metrics:psnr:test_y_channel=true"])
def test_an_easier_measure_does_not_let_a_worse_model_win(run, decline, change):
    write_photos(run.root / "easy", 2, (40, 32))
    flatten("easy/dogs.png")
    decline[1][2], decline[1][3] = 1.1, 1.2
    assert run(*EVERY_STEP, "train:total_iter=2") == 0
    assert run(*EVERY_STEP, change, "train:total_iter=3", resume=True) == 0
    assert psnr(run)[-1] > psnr(run)[0]
    assert run.network(tag="best")["iter"] == 1


def test_scoring_the_old_best_leaves_training_alone(run):
    write_photos(run.root / "other", 3, (40, 32))
    assert run("name=whole") == 0 and run("train:total_iter=5") == 0
    assert run("datasets:val:dataroot_gt=other", resume=True) == 0 and "of step 5, now scores" in run.log
    assert same(run.network(), run.network("whole"))


def test_damaged_best_does_not_stop_a_resume(run):
    assert run("train:total_iter=2") == 0
    (run.folder() / "models/net_g_best.pth").write_bytes(b"PK")
    assert run("train:total_iter=3", resume=True) == 0 and run.network(tag="best")["iter"] == 3
    assert "net_g_best-damaged.pth" in run.log


def test_fine_tune_is_validated_at_step_0_and_shown_in_tensorboard(run):
    assert run("name=first", "train:total_iter=1") == 0 and run.stats("first")[0]["iter"] == 1
    start = "path:pretrain_network_g=experiments/first/models/net_g_1.pth"
    assert run(start, BOARD, "train:total_iter=2", "val:save_img=true") == 0
    assert run.stats()[0] == run.stats("first")[0] | {"iter": 0}
    events = EventAccumulator("tb_logger/tiny").Reload()
    assert [event.value for event in events.Scalars("lr")] == [pytest.approx(1e-3)]
    assert events.Tags()["images"] == ["val/1 canyon", "val/2 dogs"]
    assert [event.step for event in events.Images("val/2 dogs")] == [0, 2]
    data = torch.frombuffer(bytearray(events.Images("val/2 dogs")[1].encoded_image_string), dtype=torch.uint8)
    _, output, truth = torch.from_numpy(cv2.imdecode(data.numpy(), 1)).chunk(3, 1)
    assert (truth.numpy() == cv2.imread("val/dogs.png")).all()
    assert (output.numpy() == cv2.imread(str(run.folder() / "visualization/val/dogs_2.png"))).all()


def test_going_back_keeps_the_later_statistics_and_shows_one_history(run):
    assert run(BOARD) == 0
    before = run.stats()
    assert run(BOARD, "path:resume_state=experiments/tiny/training_states/4.state", "train:total_iter=6") == 0
    (kept,) = run.folder().glob("superseded_*/stats.jsonl")
    assert [json.loads(line) for line in kept.read_text().splitlines()] == before
    events = EventAccumulator("tb_logger/tiny").Reload()
    assert [event.step for event in events.Scalars("losses/l_g_total")] == [2, 4, 6]
    assert [event.step for event in events.Scalars("metrics/val/psnr")] == [4, 6]


def test_damaged_state_leaves_a_sound_best_in_place(run, decline):
    decline[1][2] = 0
    assert run(*EVERY_STEP, "train:total_iter=2") == 0
    best = run.network(tag="best")
    (run.folder() / "training_states/2.state").write_bytes(b"PK")
    decline[1][2] = 5
    assert run(*EVERY_STEP, "train:total_iter=2", resume=True) == 0 and "superseded_" in run.log
    assert best["iter"] == 2 and same(run.network(tag="best"), best)


def test_first_metric_that_scores_nothing_and_slips_in_resuming_are_named(run, capsys):
    assert run("val:metrics:psnr:crop_border=99", "train:total_iter=1") == 0 and "picks no best" in run.log
    assert run("path:resume_state=experiments/tiny/models/net_g_1.pth") == 1
    assert "training_states/<step>.state" in capsys.readouterr().err
    (run.folder() / "training_states/1.state").unlink()
    assert run(resume=True) == 1 and "no training_states to resume" in capsys.readouterr().err and run.network()
