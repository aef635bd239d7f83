import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.runs import CHECKOUT, OPTIONS, TINY

from supgan_data.errors import UserError
from supgan_model.options.files import read_options
from supgan_model.options.schema import BHFTMOptions
from supgan_model.preflight import check_options
from supgan_model.preflight.reference import reference


def checked(file, *overrides):
    return check_options(read_options(file, overrides), BHFTMOptions, training=True, resuming=False)[0]


def complaint(file, *overrides):
    with pytest.raises(UserError) as raised:
        checked(file, *overrides)
    return str(raised.value)


def test_all_faults_are_reported_together_by_file_and_key(run, capsys):
    (variant := run.root / "mine.yml").write_text(
        "base: tiny.yml\nqueue_size: 1\nscale: 4\nscale: 4\nema_decay: 0.9\n"
        "train: {total_iter: many, ema_decy: 0.9, optim_g: {lr: fast}, gan_otp: ~}\n"
        "network_g: {num_blocks: 2, scale: 2}\ndatasets: {train: {gt_size: 30, dataroot_gt: nowhere}}\n"
        "path: {pretrain_network_d: none.pth}\n"
    )
    assert run("val:metrics:psnr:crop=1", file=variant) == 1
    assert not (run.root / "experiments").exists()
    lines = capsys.readouterr().err.replace(f"{run.root}/", "").splitlines()
    for expected in (
        "mine.yml: scale is set twice, on lines 3 and 4.",
        "mine.yml: unknown key train:ema_decy. Did you mean ema_decay?",
        "mine.yml: unknown key train:gan_otp. Did you mean gan_opt?",
        "mine.yml: unknown key ema_decay. Did you mean train:ema_decay?",
        "mine.yml: train:optim_g:lr: should be a valid number",
        "mine.yml: queue_size: 1 is less than batch_size_per_gpu (2).",
        "mine.yml: unknown key network_g:num_blocks. Did you mean num_block?",
        "mine.yml: network_g:scale: 2 disagrees with scale (4).",
        "mine.yml: datasets:train:gt_size: 30 is not a multiple of scale (4).",
        "mine.yml: datasets:train:dataroot_gt: no such folder: nowhere.",
        "mine.yml: path:pretrain_network_d: no such file: none.pth.",
        "--force_yml: unknown key val:metrics:psnr:crop.",
    ):
        assert any(line.startswith(expected) for line in lines), (expected, lines)


def test_missing_data_and_weights_come_with_a_way_to_get_each(run):
    message = complaint(
        OPTIONS / "train_supgan_x4.yml", "train:perceptual_opt:weights=vgg19.pth", "network_g:num_block=1"
    )
    assert all(hint in message for hint in ("DIV2K", "run pretrain_supgan_x4", "RealESRGAN_x4plus.pth", "vgg19.pth"))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("train_pam_srgan_x4", "Train the run pretrain_pam_srgan_x4 first, or name another checkpoint."),
        ("finetune_supgan_x4", "v0.1.0/RealESRGAN_x4plus.pth."),
        ("ablation/bsrgan_sup", "v1.0/BSRNet.pth."),
    ],
)
def test_each_missing_checkpoint_has_its_own_advice(run, name, advice):
    lines = complaint(OPTIONS / f"{name}.yml", "train:perceptual_opt=~").splitlines()
    assert next(line for line in lines if "pretrain_network_g" in line).endswith(advice)


def test_a_detector_that_cannot_be_downloaded_is_listed_before_the_run_starts(run, monkeypatch, capsys):
    def offline(*arguments):
        raise OSError("offline")

    monkeypatch.setattr("pooch.HTTPDownloader.__call__", offline)
    monkeypatch.setenv("TORCH_HOME", str(run.root))
    assert run(file=OPTIONS / "finetune_face_detector.yml") == 1
    message = capsys.readouterr().err
    assert "path:pretrain_network_g: cannot download" in message and "--detector" not in message


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["scale=8", "network_g={type: RRDBNet, num_in_ch: 3, num_out_ch: 3, num_block: 1}"], "not RGB at scale 8"),
        (["network_g:num_out_ch=1"], "into (1, 32, 32)"),
        (["network_d:num_in_ch=1"], "cannot take an RGB picture"),
        (["datasets:val:type=FourPatchDataset"], "is for training"),
        (["datasets:val={type: ImageFolderDataset, dataroot_lq: val}"], "no set has a dataroot_gt"),
        (["network_g={type: RetinaFaceDetector}"], "returns a tuple"),
        (["mild_prob=0.5", "degradation=bsrgan"], "mild_prob: applies only to"),
        (["path:pretrain_network_g=bundled:weights/supgan_small_x4.safetensors"], "Write network_g: ~"),
        (["datasets:val:dataroot_lq=val"], "the pairs do not fit scale 4"),
        (["train:lpips_opt={weights: none.pth}"], "train:lpips_opt:weights: none.pth: no such file"),
        (["datasets:train:type=PairedImageDataset"], "needs the key 'io_backend'"),
    ],
)
def test_what_would_fail_later_is_refused_at_once(run, overrides, cause, capsys):
    assert run(*overrides) == 1 and cause in capsys.readouterr().err and not run.folder().exists()


@pytest.mark.parametrize("loss", ["lpips_opt={", "perceptual_opt={layer_weights: {conv5_3: 1}, vgg_type: vgg16, "])
def test_crops_must_reach_the_deepest_vgg_layer(run, random_vgg, loss):
    loss = f"train:{loss}weights: '{random_vgg}'}}"
    assert "gt_size: 8 is less than the 16" in complaint(run.file, loss, "datasets:train:gt_size=8")
    assert run(loss, "datasets:train:gt_size=16", "train:total_iter=1") == 0


def test_vgg_of_another_depth_is_refused(run, random_vgg):
    loss = f"train:perceptual_opt={{layer_weights: {{conv5_4: 1}}, weights: '{random_vgg}'}}"
    assert "not vgg19 weights" in complaint(run.file, loss)
    assert checked(run.file, loss, "train:perceptual_opt:vgg_type=vgg16").train.perceptual_opt.vgg_type == "vgg16"


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + TINY.replace("\n", "\r\n").encode(),
        TINY.encode("utf-16"),
        TINY.replace("num_in_ch: 3", "num_in_ch: '3'").replace("scale: 4", 'scale: "4"').encode(),
        TINY.replace("1e-3", "!!float 1e-3").replace("total_iter: 8", "total_iter: 008").encode(),
        TINY.replace("dataroot_gt: photos", r"dataroot_gt: [.\photos]").encode(),
    ],
)
def test_files_as_people_save_them(run, saved):
    expected = checked(run.file).model_dump()
    run.file.write_bytes(saved)
    options = checked(run.file).model_dump()
    options["datasets"]["train"]["dataroot_gt"] = [
        root.removeprefix("./") for root in options["datasets"]["train"]["dataroot_gt"]
    ]
    assert options == expected and options["train"]["optim_g"]["lr"] == 0.001


def test_gt_size_is_one_value_in_either_place(run):
    assert checked(run.file, "gt_size=48").datasets["train"]["gt_size"] == 48
    run.file.write_text(TINY + "gt_size: 48\n")
    assert "gt_size (48) and datasets:train:gt_size (32) disagree" in complaint(run.file)


def test_nothing_executes(run):
    command = "!!python/object/apply:os.mkdir [made]"
    assert "plain YAML" in complaint(run.file, f"name={command}")
    assert "milestones" in complaint(run.file, "train:scheduler:milestones=[__import__('os').mkdir('made')]")
    assert "unknown key" in complaint(run.file, 'x"];__import__("os").mkdir("made");opt["x=1')
    run.file.write_text(f"{TINY}extra: {command}\n")
    assert "plain YAML" in complaint(run.file) and not (run.root / "made").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * 2**20 + "\nname: x", "larger than 1 MB"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("base: tiny.yml", "its own base"),
        ("base: gone.yml", "the base of"),
        ("name: x\n\tscale: 4", "line 2"),
        ("", "no `key: value` lines"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_files_are_refused(run, text, cause):
    run.file.write_text(text)
    assert cause in complaint(run.file)


def test_override_changes_only_the_alias_that_it_names(run):
    run.file.write_text(TINY.replace("optim_g: {lr: 1e-3}", "optim_g: &adam {lr: 1e-3}\n  optim_d: *adam"))
    train = checked(run.file, "train:optim_g:lr=5e-5").train
    assert (train.optim_g.lr, train.optim_d.lr) == (5e-5, 1e-3)


def keys(values, prefix=""):
    return [
        found
        for key, value in values.items()
        for found in (prefix + key, *(keys(value, f"{prefix}{key}:") if isinstance(value, dict) else ()))
    ]


def test_any_wrong_value_gives_a_message_and_no_traceback(run):
    values = ["~", "true", "-1", "0", "1.5", "text", "[]", "[1, x]", "{}", "{a: 1}", "''", "[[2]]", "{type: [1]}"]

    @settings(max_examples=150)
    @given(st.sampled_from(keys(yaml.safe_load(TINY))), st.sampled_from(values))
    def check(key, value):
        try:
            assert checked(run.file, f"{key}={value}").train.total_iter > 0
        except UserError as error:
            assert str(error).startswith(("--force_yml: ", f"{run.file}: "))

    check()


def test_option_reference_is_current():
    """To write it again: python -m supgan_model.preflight.reference > docs/options.md"""
    assert (CHECKOUT / "docs" / "options.md").read_text(encoding="utf-8") == reference()
