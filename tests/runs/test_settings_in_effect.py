"""A run does what its options say, and says what they do not do."""

import errno
import multiprocessing
import runpy
import shutil
import sys

import pytest
import torch
import yaml
from support.runs import TINY, write_photos

from supgan import cli
from supgan.basicsr_cli import main
from supgan_data.errors import UserError
from supgan_model.options.files import read_options

ONE_STEP = "train:total_iter=1"


def variant(run, text):
    (file := run.root / "mine.yml").write_text(f"base: tiny.yml\n{text}\n")
    return read_options(file)


def recorded(run):
    return yaml.safe_load((run.folder() / "options.yml").read_text())


def test_only_a_tilde_turns_a_block_off(run):
    run.file.write_text(TINY + "path: {pretrain_network_g: start.pth}\n")
    options = variant(run, "path:\n  # strict_load_g: false\ntrain:\n  gan_opt:\n  bhftm_opt: ~\nnetwork_d: null")
    assert options.values["path"] == {"pretrain_network_g": "start.pth"} and not options.problems
    assert options.values["train"]["gan_opt"] == {"relativistic": True}
    assert options.values["train"]["bhftm_opt"] is None and options.values["network_d"] is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("manual_seed:  # 4", "manual_seed: has no value. Write ~ to unset it, or remove the line to keep 3."),
        ("train:\n  grid_opt:\n    # loss_weight: 2", "train:grid_opt: is empty"),
        ("train: {scheduler: {milestones: [200,000]}}", "is 200,000 one number or two?"),
        ("train: {scheduler: {milestones: [12,500, 25,500]}}", "is 12,500 one number or two?"),
        ("train: {scheduler: {milestones: [200.000]}}", "write 200.000 without its point"),
        ("train: {total_iter: 400.000}", "write 400.000 without its point"),
        ("train:\n  optim_g: {lr:1e-5}", "line 3: lr:1e-5 has no value"),
        ("train: {optim_g: {lr: 2,5e-4}}", "5e-4 has no value"),
        ("train: {pixel_opt: {loss_weight=5 , type: L1Loss}}", "loss_weight=5 has no value"),
        ("val: {metrics: {psnr: , ssim}}", "ssim has no value"),
    ],
)
def test_ambiguous_values_are_refused(run, text, cause):
    (problem,) = variant(run, text).problems
    assert cause in problem


def test_tight_lists_that_are_not_ambiguous_are_read(run):
    options = variant(run, "canny_thresholds: [100,200]\ntrain: {scheduler: {milestones: [50000,100000, 200, 300]}}")
    assert not options.problems and options.values["train"]["scheduler"]["milestones"] == [50000, 100000, 200, 300]


@pytest.mark.parametrize("name", ["1.10", "1e3", "1_000", "no", "007", "+5"])
def test_names_and_paths_stay_as_typed(run, name):
    values = variant(run, f"name: {name}\ndatasets: {{train: {{dataroot_gt: [{name}]}}}}").values
    assert values["name"] == name and values["datasets"]["train"]["dataroot_gt"] == [name]
    assert read_options(run.file, [f"name={name}"]).values["name"] == name


def test_overrides_as_a_shell_delivers_them(run, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert read_options(run.file, ["network_d=/home/me"]).values["network_d"] is None
    with pytest.raises(UserError, match="pretrain_network_g has no value"):
        read_options(run.file, ["path:pretrain_network_g="])


def test_ready_made_pairs_name_what_does_nothing_and_record_what_ran(run):
    write_photos(run.root / "lq", size=(18, 16))
    assert run("datasets:train:dataroot_lq=lq", "jpeg_range=[50, 60]", "datasets:train:sinc_prob=0", ONE_STEP) == 0
    assert "Not used, since the inputs are ready-made: queue_size, jpeg_range, datasets:train:sinc_prob." in run.log
    assert "are sharpened" in run.log and "false: l1_gt_usm." in run.log
    assert not {"jpeg_range", "four_patch", "queue_size"} & recorded(run).keys()
    assert run("train:total_iter=2", file=run.folder() / "options.yml", resume=True) == 0
    assert "Not used" not in run.log and "not exact" not in run.log


def test_other_settings_without_effect_are_named(run):
    idle = ["degradation=bicubic", "noise_range=[1, 2]", "train:gan_opt=~", "train:scheduler:eta_min=1e-7", "val=~"]
    assert run(*idle, "path:param_key_g=params", ONE_STEP) == 0
    for key in ("noise_range", "network_d", "train:scheduler:eta_min", "datasets:val", "path:param_key_g"):
        assert f": {key}." in run.log
    assert "network_d" not in recorded(run) and list(recorded(run)["datasets"]) == ["train"]


def test_generator_that_never_steps_and_a_test_of_a_state_are_named(run):
    assert run("train:net_d_init_iters=500", ONE_STEP) == 0 and "The generator will not change" in run.log
    paths = "path={pretrain_network_g: experiments/tiny/models/net_g_1.pth, resume_state: 1.state}"
    assert run(paths, command="test", resume=True) == 0 and "afresh: --auto_resume" in run.log
    assert "since this is a test: train, datasets:train, network_d, path:resume_state," in run.log


def test_block_of_another_type_keeps_only_the_keys_that_it_takes(run, capsys):
    run.file.write_text(TINY.replace("{lr: 1e-3}", "{lr: 1e-3, betas: [0.5, 0.6]}"))
    assert run("train:optim_g:type=AdamW", ONE_STEP) == 0 and recorded(run)["train"]["optim_g"]["betas"] == [0.5, 0.6]
    variant(run, "train: {optim_g: {type: SGD}}")
    for overrides, file in ((["train:optim_g:type=SGD"], run.file), ([], "mine.yml")):
        assert run(*overrides, ONE_STEP, file=file) == 0 and "lacks them: train:optim_g:betas." in run.log
        assert recorded(run)["train"]["optim_g"] == {"type": "SGD", "lr": 0.001, "weight_decay": 0}
    assert run("train:optim_g:betas=[0.1, 0.2]", file="mine.yml") == 1 and "unknown key" in capsys.readouterr().err


def test_optimiser_of_another_kind_starts_afresh_on_a_resume(run):
    assert run(ONE_STEP, "val=~") == 0
    kinds = [("{type: AdamW, lr: 2e-3}", 2), ("{amsgrad: true}", 1), ("{type: Muon}", 1)]
    for step, (block, count) in enumerate(kinds, 2):
        assert run(f"train:optim_g={block}", f"train:total_iter={step}", "val=~", resume=True) == 0
        generator, discriminator = (
            max(one["step"] for one in state.values()) for state in run.state(step)["optimizers"]
        )
        assert (generator, discriminator) == (count, step) and ("optim_g starts afresh" in run.log) == (count == 1)
    assert run("train:total_iter=4", "val=~", resume=True) == 0 and "already ended" in run.log


def test_runs_that_would_learn_nothing_say_so(run, capsys):
    idle = ["train:gan_opt=~", "train:pixel_opt:loss_weight=0", "train:optim_g:lr=0", "train:warmup_iter=9"]
    assert run(*idle, "val:metrics=~", ONE_STEP) == 0
    assert all(word in run.log for word in ("weight of 0", "lr is 0", "warmup_iter (9)", "milestones [6]", "no metric"))
    assert run("train:scheduler={type: CosineAnnealingRestartLR, periods: [4]}") == 1
    assert "periods: end at step 4" in capsys.readouterr().err
    assert run("network_g={type: Bicubic}") == 1 and "no weights to train" in capsys.readouterr().err


def test_test_without_any_result_fails_and_names_the_degradation_that_it_lacks(run, capsys):
    overrides = ["network_g={type: Bicubic}", "val:metrics:psnr:crop_border=100", "degradation=everyday"]
    assert run(*overrides, command="test") == 1 and "no score and no picture" in capsys.readouterr().err
    assert "does): degradation." in run.log


def test_new_start_on_a_resume_is_named_and_not_recorded(run):
    assert run(ONE_STEP) == 0
    assert run("path:pretrain_network_g=other.pth", "train:total_iter=2", resume=True) == 0
    assert "goes on from its checkpoint: path:pretrain_network_g (other.pth)" in run.log
    assert recorded(run)["path"]["pretrain_network_g"] is None
    assert run("train:optim_g:lr=0.5", "train:total_iter=2", resume=True) == 0  # no step is left
    assert recorded(run)["train"]["optim_g"]["lr"] == 0.001


def test_unfinished_run_is_not_started_over_by_mistake(run, capsys):
    assert run(ONE_STEP) == 0
    latest = run.folder() / "models/net_g_latest.pth"
    ended_before = latest.read_bytes()
    assert run("train:total_iter=2", resume=True) == 0
    for leave_unfinished in (lambda: latest.write_bytes(ended_before), latest.unlink):
        leave_unfinished()
        assert run() == 1 and not list(run.folder().parent.glob("tiny_archived_*"))
        message = capsys.readouterr().err
        assert "step 2" in message and "--auto_resume" in message and "--restart" in message
    assert run(ONE_STEP, flags=["--restart"]) == 0 and list(run.folder().parent.glob("tiny_archived_*/*/2.state"))


def test_not_exact_notices_added_keys_and_other_pictures_but_not_a_move(run):
    assert run(ONE_STEP) == 0
    shutil.move("photos", "moved")
    same = ["datasets:train:dataroot_gt=moved", "network_g:num_in_ch=3"]
    assert run(*same, "train:total_iter=2", resume=True) == 0 and "not exact" not in run.log
    shutil.copy("moved/fig.png", "moved/dogs.png")
    changes = ["network_d:skip_connection=false", "train:colour_opt={type: MSELoss}"]
    assert run(*same, *changes, "train:total_iter=3", resume=True) == 0
    assert "network_d:skip_connection was True and is False" in run.log and "not the same files" in run.log
    assert "train:colour_opt was not set and is set" in run.log
    assert run(*same, "train:total_iter=4", resume=True) == 0 and "train:colour_opt was set and is not set" in run.log


def test_each_call_of_main_has_its_own_log_in_utf8(run, monkeypatch):
    monkeypatch.setattr("io.text_encoding", lambda encoding, stacklevel=2: encoding or "ascii")
    for name in ("first", "second", "second", "second"):
        assert main(run.arguments([f"name={name}", ONE_STEP, "datasets:val=~", "logger:use_tb_logger=true"])) == 0
    logs = [path.read_text("utf-8") for path in run.root.glob("experiments/*/train_*.log")]
    assert len(logs) == 4 and all(log.count("2 × 1 a step") == 1 for log in logs)


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_file_system_without_locks_blocks_no_resume(run, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, "no locks here")

    monkeypatch.setattr("fcntl.flock", flock)
    (run.root / "experiments").mkdir()
    (run.root / "experiments/.tiny.lock").write_text("4711\na-dead-node\n")
    assert run(ONE_STEP, resume=True) == 0 and "cannot be locked" in run.log


def test_spawned_worker_that_imports_a_script_without_a_main_guard_starts_no_run(run, monkeypatch):
    (run.root / "script.py").write_text("from supgan.basicsr_cli import main\nmain(['train', '-opt', 'tiny.yml'])\n")
    monkeypatch.setattr(multiprocessing.current_process(), "_inheriting", True, raising=False)  # as `spawn` sets it
    with pytest.raises(SystemExit, match="__main__"):
        runpy.run_path("script.py")
    assert not run.folder().exists()


def test_a_mistyped_block_that_is_turned_off_is_named(run):
    variant(run, "train: {gam_opt: ~, grid_opt: ~, bhftm_opt: ~}\nval:\n  metrics:\n    ssim:")
    assert run(ONE_STEP, "train:percep_opt=~", "val:metrics:psnr=~", file="mine.yml") == 0
    assert "to keep or turn off: train:gam_opt, train:percep_opt, val:metrics:ssim." in run.log
    assert run("train:total_iter=2", file=run.folder() / "options.yml", resume=True) == 0
    assert "turn off" not in run.log


def test_a_preview_names_the_degradation_settings_that_it_does_not_show(run, capsys):
    words = "preview -opt tiny.yml --crops 1 --samples 1 --force_yml degradation=bicubic jpeg_range=[50,60]"
    assert cli.main(words.split()) == 0
    assert "Not used, since the degradation is bicubic: jpeg_range." in capsys.readouterr().err


def test_the_log_counts_what_a_set_passes_over(run):
    write_photos(run.root / "lq", size=(18, 16))
    (run.root / "photos/fig.png").rename(run.root / "photos/fig.CR2")
    write_photos(run.root / "val_lq", 1, (10, 8))
    assert cli.main(["upscale", "val", "-o", "val/large"]) == 0
    assert cli.main(["upscale", "photos", "-o", "photos", "--format", "jpg", "--scale", "1"]) == 0
    assert run(ONE_STEP, "datasets:train:dataroot_lq=lq", "datasets:val:dataroot_lq=val_lq") == 0
    log = next(run.folder().glob("*.log")).read_text(encoding="utf-8")
    assert "photos: passed over 4 made by an earlier run, 1 .cr2." in log and "4 training pictures" in log
    assert "lq: passed over 1 with no ground truth, such as fig.png." in log
    assert "val: passed over 2 made by an earlier run." in log
    assert "The reference dogs.png has no result." in log and "1 of 2 pictures" in log


def test_a_run_does_not_move_its_own_pictures_aside(run, capsys):
    write_photos(run.folder() / "held_out", 2, (40, 32))
    assert run("datasets:val:dataroot_gt=experiments/tiny/held_out") == 1
    assert "dataroot_gt: is inside" in capsys.readouterr().err and (run.folder() / "held_out").is_dir()


def test_a_start_that_is_not_finite_is_blamed_and_not_the_learning_rate(run, capsys):
    assert run(ONE_STEP) == 0
    content = run.network()
    content["params_ema"]["stem.bias"][0] = float("nan")
    torch.save(content, "nan.pth")
    assert run("name=next", "path:pretrain_network_g=nan.pth") == 1
    assert "nan.pth: stem.bias holds NaN" in capsys.readouterr().err
