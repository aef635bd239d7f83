"""`supgan score`."""

import json
import math
import shutil

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import pytest
import torch
from basicsr.metrics import calculate_niqe, calculate_psnr, calculate_ssim
from safetensors.torch import save_file
from skimage import data
from support.networks import engine_of, random_network, saved
from torchvision.models import Inception3

from supgan.cli import main
from supgan_arch.layers.vgg import VGGFeatures
from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_data.errors import UserError
from supgan_data.folder_dataset import ImageFolderDataset
from supgan_model.metrics.dists import supgan_dists
from supgan_model.metrics.lpips import perceptual_distance
from supgan_model.networks.download import find_hub_weights
from supgan_model.scoring.from_network import SetScores, score_dataset


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def local_only(source):
        if source.startswith("timm/"):
            raise UserError(f"cannot download {source}.")
        return find_hub_weights(source)

    for module in ("networks.classifiers", "metrics.fid"):
        monkeypatch.setattr(f"supgan_model.{module}.find_hub_weights", local_only)
    perceptual_distance.cache_clear()
    monkeypatch.chdir(tmp_path)


def make_folders(root, height, width):
    """Another tool's results, with its own tag and suffix, and references that are a pixel larger."""
    pairs = []
    for folder in ("out", "gt"):
        (root / folder).mkdir()
    for index in range(2):
        truth = data.astronaut()[index * 150 :, 100:, ::-1][: height + 1, : width + 1]
        pairs.append((cv2.GaussianBlur(truth, (5, 5), 1)[:height, :width], truth[:height, :width]))
        cv2.imwrite(str(root / f"out/{index}_out.png"), pairs[-1][0])
        cv2.imwrite(str(root / f"gt/{index}.bmp"), truth)
    return pairs


def score(capsys, *arguments, status=0):
    assert main(["score", "--device", "cpu", *arguments]) == status
    return capsys.readouterr()


def test_json_is_one_object_of_basicsrs_means(tmp_path, capsys):
    pairs = make_folders(tmp_path, 200, 200)
    (tmp_path / "out/broken_out.png").write_text("not a picture")
    printed = score(capsys, "out", "--reference", "gt", "--json", "--y-channel", "--crop-border", "4")
    assert json.loads(printed.out) == {
        "niqe": pytest.approx(np.mean([calculate_niqe(x, 4) for x, _ in pairs]), abs=0.02),
        "psnr": pytest.approx(np.mean([calculate_psnr(*pair, 4, test_y_channel=True) for pair in pairs])),
        "ssim": pytest.approx(np.mean([calculate_ssim(*pair, 4, test_y_channel=True) for pair in pairs])),
    }
    assert "broken_out.png" in printed.err
    assert "No LPIPS: cannot download" in printed.err
    assert list(json.loads(score(capsys, "out", "--json").out)) == ["niqe"]


def test_a_folder_against_itself_is_strict_json(tmp_path, capsys):
    make_folders(tmp_path, 32, 32)
    means = json.loads(score(capsys, "gt", "--reference", "gt", "--json").out, parse_constant=pytest.fail)
    assert means == {"psnr": math.inf, "ssim": pytest.approx(1)}


def test_a_missing_reference_is_named_and_counted(tmp_path, capsys):
    make_folders(tmp_path, 32, 32)
    (tmp_path / "gt/1.bmp").unlink()
    printed = score(capsys, "out", "--reference", "gt", "--metrics", "PSNR", "--save", "run", "--set", "Two")
    assert "1_out has no reference of that name: left out of psnr" in printed.err
    assert "1 of 2 pictures" in printed.out
    assert len(SetScores.read(tmp_path / "run/scores/Two.json").values("psnr")) == 1


def test_references_without_a_result_are_named_and_counted(tmp_path, capsys):
    make_folders(tmp_path, 32, 32)
    for index in range(2, 12):
        shutil.copy("gt/0.bmp", f"gt/{index}.bmp")
    printed = score(capsys, "out", "--reference", "gt", "--metrics", "psnr", "--save", "run")
    assert "2 of 12 pictures" in printed.out
    assert "The reference 11.bmp has no result." in printed.err
    assert len(SetScores.read(tmp_path / "run/scores/out.json").missing) == 10


def test_only_results_count_as_results(tmp_path, capsys):
    make_folders(tmp_path, 32, 32)
    flags = ["--metrics", "psnr"]
    clean = score(capsys, "out", "--reference", "gt", *flags)
    assert "2 of 2 pictures" in clean.out
    shutil.copy("out/0_out.png", "out/0_out.png.compare.png")
    assert score(capsys, "out", "--reference", "gt", *flags) == (clean.out, "out: passed over 1 .compare.png.\n")
    shutil.copytree("gt", "out/truth")
    assert score(capsys, "out", "--reference", "out/truth", *flags).out == clean.out
    shutil.copytree("out", "gt/made", ignore=shutil.ignore_patterns("truth"))
    assert score(capsys, "gt/made", "--reference", "gt", *flags).out == clean.out


def test_saving_replaces_only_the_same_folders_scores(tmp_path, capsys):
    make_folders(tmp_path, 32, 32)
    flags = ["--reference", "gt", "--metrics", "psnr", "--save", "run", "--set", "Two"]
    score(capsys, "out", *flags)
    score(capsys, "out", *flags)
    assert "scores of another folder" in score(capsys, "gt", *flags, status=1).err
    dataset = ImageFolderDataset({"name": "Two", "dataroot_gt": "gt"})
    score_dataset(engine_of(random_network("compact")), dataset, metrics={}).write("run")
    before = (tmp_path / "run/scores/Two.json").read_bytes()
    assert "scores of `basicsr test`" in score(capsys, "out", *flags, status=1).err
    assert (tmp_path / "run/scores/Two.json").read_bytes() == before


def test_flags_that_do_nothing_are_named(tmp_path, capsys):
    make_folders(tmp_path, 200, 200)
    printed = score(capsys, "out", "--y-channel", "--crop-border", "2", "--inputs", "gt", "--set", "Two")
    assert [line.split()[0] for line in printed.err.splitlines()] == ["--y-channel", "--inputs", "--set"]


def test_dists_takes_the_vgg_and_the_border(tmp_path, capsys, random_vgg):
    pairs = make_folders(tmp_path, 24, 24)
    flags = ["--metrics", "dists", "--vgg-weights", str(random_vgg), "--crop-border", "2", "--json"]
    expected = np.mean([supgan_dists(x[2:-2, 2:-2], y[2:-2, 2:-2], weights=str(random_vgg)) for x, y in pairs])
    assert json.loads(score(capsys, "out", "--reference", "gt", *flags).out) == {"dists": pytest.approx(expected)}


def test_inputs_are_where_the_paths_run(tmp_path, capsys, random_vgg):
    make_folders(tmp_path, 8, 8)
    model = saved(random_network("compact"), tmp_path)
    flags = ["--metrics", "ppl", "--model", str(model), "--inputs", "gt", "--vgg-weights", str(random_vgg), "--json"]
    block = {"type": "calculate_ppl", "weights": str(random_vgg)}
    dataset = ImageFolderDataset({"dataroot_lq": "gt"})
    tested = score_dataset(engine_of(random_network("compact")), dataset, metrics={"ppl": block})
    assert json.loads(score(capsys, "out", *flags).out) == pytest.approx(tested.means, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out/0_out.png", "is a file"),
        ("out --metrics nqie", "unknown metric nqie"),
        ("out --device cuda:99", "no such device"),
        ("absent", "absent: no such folder"),
        ("out --metrics ssim", "--reference DIR"),
        ("out --metrics ppl", "--model FILE"),
        ("out --crop-border -1", "0 or more"),
        ("out --reference gt --metrics lpips", "cannot download"),
        ("out --reference gt --scale 1", "is 32×32, but its reference is 33×33"),
        ("out --json", "smaller than two blocks"),
    ],
)
def test_refusals_name_the_cause(tmp_path, capsys, arguments, message):
    make_folders(tmp_path, 32, 32)
    assert message in score(capsys, *arguments.split(), status=1).err


def test_learned_metrics_are_those_of_a_test_run(tmp_path, capsys):
    make_folders(tmp_path, 32, 32)
    torch.manual_seed(0)
    vgg, inception = VGGFeatures("vgg16", ["relu5_3"]), Inception3(aux_logits=False, init_weights=False)
    for module in (*vgg.modules(), *inception.modules()):
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    files = {name: str(tmp_path / f"{name}.safetensors") for name in ("vgg", "inception")}
    save_file(vgg.state_dict(), files["vgg"])
    save_file(inception.state_dict(), files["inception"])
    arch = {"num_block": 1, "num_feat": 16, "num_grow_ch": 8}
    net = MFEBGenerator(**arch)
    torch.save({"params": net.state_dict(), "arch": {"type": "MFEBGenerator", **arch}, "format_version": 1}, "net.pth")
    for path in (tmp_path / "gt").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path))[:32, :32])
    blocks = {name: {"type": f"calculate_{name}", "weights": files["vgg"]} for name in ("lpips", "ppl")}
    blocks["fid"] = {"type": "calculate_fid", "weights": files["inception"]}
    dataset = ImageFolderDataset({"dataroot_gt": "gt"})
    tested = score_dataset(
        engine_of(net), dataset, metrics=blocks, image_path=lambda name: tmp_path / f"made/{name}_x4.png"
    )
    printed = score(
        capsys,
        *["made", "--reference", "gt", "--metrics", "lpips,fid,ppl", "--model", "net.pth", "--json"],
        *["--vgg-weights", files["vgg"], "--inception-weights", files["inception"]],
    )
    assert json.loads(printed.out) == pytest.approx(tested.means, rel=0.01)
    assert min(tested.means.values()) > 0
    assert f"2 pictures against 2; Inception weights {files['inception']} (not comparable" in printed.err
    assert printed.err.count("2 of 2 pictures") == 2


def test_other_files_are_counted_and_a_users_table_is_kept(tmp_path, capsys):
    make_folders(tmp_path, 16, 16)
    (tmp_path / "out/2_out.exr").touch()
    flags = ["out", "--reference", "gt", "--metrics", "psnr"]
    assert "out: passed over 1 .exr." in score(capsys, *flags).err
    (tmp_path / "scores").mkdir()
    (tmp_path / "scores/out.csv").write_text("mine")
    assert "out.csv: exists" in score(capsys, *flags, "--save", ".", status=1).err
    assert (tmp_path / "scores/out.csv").read_text() == "mine"


def test_unreadable_results_are_not_blamed_on_missing_references(tmp_path, capsys):
    make_folders(tmp_path, 16, 16)
    for path in (tmp_path / "out").iterdir():
        path.write_bytes(b"")
    assert "0 of 2 pictures; RGB" in score(capsys, "out", "--reference", "gt", "--metrics", "psnr", status=1).out
