"""Every network that spandrel knows, and starting files as people have them."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import spandrel
import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from PIL import Image
from support.networks import engine_of, random_network, saved
from support.runs import CHECKOUT, same, write_photos

from supgan import Upscaler, UserError
from supgan.cli import main
from supgan_data.folder_dataset import ImageFolderDataset
from supgan_data.pictures.rgb import read_rgb_tensor
from supgan_model.networks.spandrel_networks import NAMES

CLASSES = {name: found for found, name in NAMES.items()}
SWIN = {"img_size": 16, "embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 4, "upscale": 2}
SWIN |= {"upsampler": "pixelshuffle"}
SMALLEST = {
    "ATD": SWIN | {"category_size": 16, "num_tokens": 4},
    "CRAFT": {"embed_dim": 24, "depths": [1], "num_heads": [2], "upscale": 2},
    "Compact": {"num_feat": 4, "num_conv": 1},
    "DAT": {"embed_dim": 32, "depth": [2], "num_heads": [2]},
    "DCTLSA": {"nf": 20, "upscale": 2},
    "DITN": {"dim": 8, "ITL_blocks": 1, "SAL_blocks": 1},
    "DRCT": SWIN | {"gc": 4},
    "DRUNet": {"in_nc": 4, "out_nc": 3, "nc": [4] * 4, "nb": 2},
    "DnCNN": {"nc": 4},
    "ESRGAN": {"num_filters": 8, "num_blocks": 1, "scale": 2},
    "FBCNN": {"nc": [4, 4, 4, 512], "nb": 2},
    "FDAT": {"embed_dim": 16, "num_groups": 1, "depth_per_group": 1, "num_heads": 2, "mid_dim": 8},
    "FFTformer": {"dim": 4, "num_blocks": [1, 1, 1], "num_refinement_blocks": 1},
    "GRL": {"img_size": 16, "embed_dim": 12, "depths": [2], "num_heads_window": [1], "num_heads_stripe": [1]}
    | {"upscale": 2, "upsampler": "pixelshuffle"},
    "HAT": SWIN | {"squeeze_factor": 4},
    "HVICIDNet": {"channels": [8] * 4},
    "IPT": {"patch_size": 12, "n_feats": 4, "num_heads": 2, "num_layers": 1, "scale": [2]},
    "KBNet_l": {"dim": 24, "ffn_expansion_factor": 2, "num_blocks": [1] * 4, "num_refinement_blocks": 1},
    "KBNet_s": {"width": 8, "middle_blk_num": 1, "enc_blk_nums": [1], "dec_blk_nums": [1]},
    "MMRealSR": {"num_in_ch": 3, "num_out_ch": 3, "num_feat": 8, "num_block": 1, "num_grow_ch": 4}
    | {"num_feats": [4] * 4, "num_blocks": [1] * 4},
    "MixDehazeNet": {"embed_dims": [8, 16, 32, 16, 8], "depths": [1] * 5},
    "MoESR": {"dim": 8, "n_blocks": 1, "n_block": 1},
    "MoSR": {"dim": 8, "n_block": 1},
    "NAFNet": {"width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]},
    "OmniSR": {"num_feat": 16},
    "PLKSR": {"dim": 8, "n_blocks": 1},
    "RCAN": {"n_resgroups": 1, "n_resblocks": 1, "n_feats": 16},
    "RGT": {"embed_dim": 32, "depth": [2], "num_heads": [2]},
    "RealPLKSR": {"dim": 16, "n_blocks": 1},
    "RetinexFormer": {"n_feat": 4, "stage": 1},
    "SAFMN": {"dim": 8, "n_blocks": 1},
    "SAFMNBCIE": {"dim": 8, "n_blocks": 1},
    "SCUNet": {"config": [1] * 7},
    "SPAN": {"num_in_ch": 3, "num_out_ch": 3, "feature_channels": 4},
    "SeemoRe": {"num_layers": 1, "embedding_dim": 8, "num_experts": 2},
    "SwiftSRGAN": {"num_channels": 4, "num_blocks": 1},
    "Swin2SR": SWIN,
    "SwinIR": SWIN,
    "Uformer": {"img_size": 128, "embed_dim": 4, "depths": [1] * 9, "num_heads": [1] * 9},
    **{name: {} for name in ("UpCunet2x", "UpCunet2x_fast", "UpCunet3x", "UpCunet4x")},
}
SIDES = {
    "AuraSR": 64,
    "FFTformer": 32,
    "MixDehazeNet": 48,
    "SCUNet": 64,
    "Uformer": 128,
    "UpCunet2x_fast": 40,
    "UpCunet2x": 20,
    "UpCunet3x": 20,
    "UpCunet4x": 20,
}
PLAIN = ("network_g=~", "train:gan_opt=~", "train:optim_g:lr=1e-4", "logger:save_checkpoint_freq=1", "queue_size=0")


def test_the_docs_give_the_reason_for_each_network_that_is_left_out():
    table = (CHECKOUT / "docs/extending.md").read_text(encoding="utf-8").partition("| Not trained |")[2]
    assert set(re.findall(r"`(\w+)`", table.partition("\n\n")[0])) == set(CLASSES) - set(SMALLEST)


@pytest.mark.parametrize("name", SMALLEST)
def test_trains_resumes_upscales_and_loads_in_plain_spandrel(run, name):
    if name == "FBCNN" and not os.environ.get("SUPGAN_TEST_SLOW"):
        pytest.skip("the smallest FBCNN has 30 million weights; set SUPGAN_TEST_SLOW=1")
    torch.manual_seed(0)
    path = saved(CLASSES[name](**SMALLEST[name]), run.root)
    start = spandrel.ModelLoader().load_from_file(path)
    gt_size = SIDES.get(name, 16) * start.scale
    if gt_size > 64:
        write_photos(run.root / "photos", size=(gt_size, gt_size))
    settings = (
        *PLAIN,
        f"path:pretrain_network_g={path}",
        f"scale={start.scale}",
        f"gt_size={gt_size}",
        "datasets:val=~",
    )
    assert run(*settings, "degradation=bicubic", "train:total_iter=1") == 0
    path.unlink()
    assert run(*settings, "degradation=bicubic", "train:total_iter=2", resume=True) == 0 and "not exact" not in run.log
    checkpoint = run.folder() / "models/net_g_latest.pth"
    assert main(["export", str(checkpoint), "-o", "plain.safetensors"]) == 0
    trained = spandrel.ModelLoader().load_from_file("plain.safetensors")
    assert not same(trained.model.state_dict(), start.model.state_dict())
    image = torch.rand(1, trained.input_channels, 21, 18)
    torch.testing.assert_close(Upscaler(checkpoint, device="cpu")(image), trained(image), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "block", ["{type: SPAN, feature_channels: 4}", "{type: RealPLKSR, dim: 16, n_blocks: 1}", "{type: DnCNN, nc: 4}"]
)
def test_validation_scores_what_spandrel_makes_of_the_saved_file(run, block):
    """SPAN re-parameterises itself for evaluation, and DnCNN is a grey network with BatchNorm."""
    scale = 1 if "DnCNN" in block else 4
    assert run(f"network_g={block}", f"scale={scale}", "train:total_iter=4", "val:save_img=true") == 0
    model = spandrel.ModelLoader().load_from_file(run.folder() / "models/net_g_latest.pth")
    lq = ImageFolderDataset({"dataroot_gt": "val", "scale": scale})[0]["lq"]
    expected = model(lq[None])[0] if model.input_channels == 3 else model(lq[:, None])[:, 0]
    shown = read_rgb_tensor(run.folder() / "visualization/val/canyon_4.png")
    assert (shown - 255 * expected).abs().max() < 0.51


def test_spandrels_arguments_are_checked_like_ours(run, capsys):
    assert run("network_g={type: SPAN, feature_chanels: 4, upscale: 2}") == 1
    message = capsys.readouterr().err
    assert "Did you mean feature_channels?" in message and "upscale: 2 disagrees with scale (4)" in message


@pytest.mark.parametrize("scale", [1, 2, 4, 8])
def test_old_layout_esrgans_train_at_every_scale(run, scale):
    path = saved(CLASSES["ESRGAN"](num_filters=8, num_blocks=1, scale=scale), run.root)
    assert run(*PLAIN, f"path:pretrain_network_g={path}", f"scale={scale}", "train:total_iter=1") == 0
    model = spandrel.ModelLoader().load_from_file(run.folder() / "models/net_g_latest.pth")
    start = spandrel.ModelLoader().load_from_file(path)
    torch.testing.assert_close(model.model.state_dict(), start.model.state_dict(), atol=2e-4, rtol=0)


@pytest.mark.parametrize("key", ["net", "params-ema", "generator"])
def test_a_file_that_upscales_also_starts_training(run, key):
    state = RRDBNet(3, 3, scale=2, num_feat=8, num_block=1).state_dict()
    torch.save({key: state}, "start.pth")
    assert run(*PLAIN, "path:pretrain_network_g=start.pth", "scale=2", "train:total_iter=1") == 0
    torch.testing.assert_close(run.network()["params"], state, atol=2e-4, rtol=0, check_stride=False)


def test_a_file_that_does_not_fit_gets_advice_that_keeps_it(run, capsys):
    net = random_network("compact")
    start = f"path:pretrain_network_g={saved(net, run.root)}"
    assert run(start) == 1
    assert "It holds a ×4 RealESRGAN Compact. Write network_g: ~" in capsys.readouterr().err
    assert (
        run(*PLAIN, start, "scale=2") == 1
        and "reuse its trunk at ×2 with path:strict_load_g" in capsys.readouterr().err
    )
    assert run(*PLAIN, start, "scale=2", "path:strict_load_g=false", "train:total_iter=1") == 0
    weights = run.network()["params"]
    assert len(weights["body.8.weight"]) == 12 and (weights["body.2.weight"] - net.body[2].weight).abs().max() < 2e-4


def test_a_mistyped_key_is_refused_with_those_that_the_file_has(run, capsys):
    start = f"path:pretrain_network_g={saved(random_network('compact'), run.root)}"
    assert run(*PLAIN, start, "path:param_key_g=parms") == 1
    assert "has no weights under parms. Its keys are: params." in capsys.readouterr().err


def test_zeroed_bytes_inside_a_checkpoint_are_noticed(tmp_path):
    path = saved(random_network("rrdb"), tmp_path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.raises(UserError, match="is damaged"):
        Upscaler(path)


def test_networks_that_need_the_plain_memory_layout_train(run):
    """BasicSR's VGG-style discriminator flattens its features with `view`."""
    write_photos(run.root / "photos", size=(128, 128))
    assert (
        run("network_d={type: VGGStyleDiscriminator, num_in_ch: 3, num_feat: 2}", "gt_size=128", "train:total_iter=2")
        == 0
    )
    assert run.stats()[0]["l_d_real"] > 0


def test_the_docs_own_loss_and_network_train_test_upscale_and_export(run):
    page = (CHECKOUT / "docs/extending.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (run.root / name).write_text(code)
    assert main(["init", "."]) == 0
    model = "experiments/mine/models/net_g_latest.pth"
    train, *others = map(
        shlex.split, page.rpartition("```sh\n")[2].partition("```")[0].replace("\\\n", "").splitlines()
    )
    test = ["basicsr", "test", "-opt", "options/test_pairs_x4.yml", "--plugin", "tiny.py", "--force_yml"]
    test += [f"path:pretrain_network_g={model}", "datasets={test: {type: ImageFolderDataset, dataroot_gt: val}}"]
    test += ["val={metrics: {psnr: {type: calculate_psnr}}}"]
    script = (
        "from supgan import basicsr_cli, cli\n"
        f"for name, *words in {[[*train, 'train:total_iter=10'], test, *others]}:\n"
        "    assert (cli if name == 'supgan' else basicsr_cli).main(words) == 0, words"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert run.stats("mine")[0]["l_g_edge"] > 0 and (run.root / "mine.onnx").exists()
    assert Image.open("large/dogs.png").width == 4 * Image.open("photos/dogs.png").width
    with pytest.raises(UserError, match=r"needs the class TinyNet.*--plugin"):
        Upscaler(model)


def test_an_argument_that_changes_no_shape_cannot_be_forgotten(run, capsys):
    block, start = "network_g={type: SPAN, feature_channels: 4%s}", "experiments/first/models/net_g_latest.pth"
    assert run("name=first", block % ", img_range: 1.0", "train:total_iter=1") == 0
    assert run(block % "", f"path:pretrain_network_g={start}") == 1
    assert "was trained with img_range: 1.0" in capsys.readouterr().err


def test_the_sizes_that_a_network_needs_are_found_out():
    net = torch.nn.Sequential(torch.nn.PixelUnshuffle(4), torch.nn.Conv2d(48, 192, 1), torch.nn.PixelShuffle(8))
    engine = engine_of(net)
    assert engine.generator.traits.size_multiple == 4 and engine.enlarge(torch.rand(1, 3, 25, 7)).shape == (
        1,
        3,
        50,
        14,
    )
