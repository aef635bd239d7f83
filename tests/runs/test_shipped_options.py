"""Every option file that is shipped passes its checks, once the data and weights that it names are there."""

import shutil
from pathlib import Path

import pytest
import torch
from support.runs import OPTIONS, write_photos
from torchvision.models import inception_v3

from supgan_arch.layers.vgg import VGGFeatures
from supgan_model.networks.build import build_network
from supgan_model.options.files import read_options
from supgan_model.preflight import check_options, schema_of

SMALL = {"num_block": 1, "num_feat": 16}


@pytest.fixture(scope="module")
def made(tmp_path_factory, random_vgg):
    """Pictures, and untrained weights for each network that would be downloaded."""
    root = tmp_path_factory.mktemp("shipped")
    write_photos(root / "dataroot_gt", 1, (64, 64))
    write_photos(root / "dataroot_lq", 1, (16, 16))
    (root / "boxes.txt").write_text("canyon.png 5 5 20 20\n")
    shutil.copy(random_vgg, root / "vgg16.pth")
    torch.save(VGGFeatures("vgg19", ["relu5_4"]).state_dict(), root / "vgg19.pth")
    torch.save(inception_v3(init_weights=False).state_dict(), root / "inception.pth")
    return root


def point_at(made, values):
    for block in filter(None, values["datasets"].values()):
        block |= {key: str(made / key) for key in ("dataroot_gt", "dataroot_lq") if block.get(key)}
        block |= {"box_file": str(made / "boxes.txt")} if "box_file" in block else {}
    blocks = (values.get("train") or {}) | ((values.get("val") or {}).get("metrics") or {})
    for key, network in (("perceptual_opt", "vgg19"), ("lpips_opt", "vgg16"), ("fid", "inception")):
        if blocks.get(key) is not None:
            blocks[key]["weights"] = str(made / f"{blocks[key].get('vgg_type', network)}.pth")
    for key in {"lpips", "dists", "ppl"} & {key for key, block in blocks.items() if block}:
        blocks[key]["weights"] = str(made / "vgg16.pth")


def make_start(values):
    start = (values.get("path") or {}).get("pretrain_network_g")
    if str(start).startswith("bundled:") or not (start or values["model_type"] == "FaceDetectorModel"):
        return
    network = values.get("network_g") or {"type": "SRVGGNetCompact", "num_feat": 16, "num_conv": 1}
    network |= {key: size for key, size in SMALL.items() if key in network}
    torch.save({"params": build_network(network).state_dict()}, "start.pth")
    values["path"]["pretrain_network_g"] = "start.pth"


@pytest.mark.parametrize("path", sorted(OPTIONS.rglob("*.yml")), ids=lambda path: str(path.relative_to(OPTIONS)))
def test_option_file_passes_its_checks(path: Path, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file, training = read_options(path), not path.name.startswith("test_")
    point_at(made, file.values)
    make_start(file.values)
    options, left_out = check_options(file, schema_of(file), training=training, resuming=False)
    assert not left_out and options.datasets and (options.train is not None) == training


def test_a_full_reference_metric_picks_the_best_and_for_a_gan_a_perceptual_one():
    deciding = {}
    for path in OPTIONS.rglob("*.yml"):
        values = read_options(path).values
        metrics = [block["type"] for block in ((values.get("val") or {}).get("metrics") or {}).values() if block]
        if values.get("train") and metrics:
            deciding[path.name] = metrics[0]
            allowed = {"calculate_lpips", "calculate_dists"}
            assert metrics[0] in (allowed if values["train"].get("gan_opt") else allowed | {"calculate_psnr"}), path
    assert {"train_supgan_x4.yml", "train_pam_srgan_x4.yml"} <= set(deciding)
