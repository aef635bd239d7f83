import os
import re
from collections import OrderedDict

import pytest
import spandrel
import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from safetensors.torch import save_file
from spandrel.architectures.SPAN import SPAN
from spandrel.architectures.SwinIR import SwinIR
from support.networks import random_network, saved

from supgan import Upscaler
from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
from supgan_data.errors import UserError
from supgan_model.networks.build import build_network
from supgan_model.networks.weight_files import read_file
from supgan_model.spandrel_archs import register_with_spandrel

IMAGE = torch.rand(1, 3, 10, 13, generator=torch.Generator().manual_seed(0))


def assert_runs_like(path, net):
    torch.testing.assert_close(Upscaler(path, device="cpu")(IMAGE), net.eval()(IMAGE).clamp(0, 1), atol=2e-5, rtol=0)


def old_esrgan_names(state):
    layers = {"conv_first": "0", "conv_body": "1.sub.2", "conv_up1": "3", "conv_up2": "6", "conv_hr": "8"}
    layers["conv_last"] = "10"
    names = (re.sub(r"^body\.(\d+)\.rdb(\d)\.(conv\d)", r"1.sub.\1.RDB\2.\3.0", key) for key in state)
    names = (re.sub(r"^conv_\w+", lambda match: layers[match[0]], name) for name in names)
    return {f"model.{name}": value for name, value in zip(names, state.values(), strict=True)}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"params": state},
        lambda state: {"params": {key: value * 0 for key, value in state.items()}, "params_ema": state},
        lambda state: {"state_dict": {f"module.{key}": value for key, value in state.items()}, "epoch": 3},
        old_esrgan_names,
    ],
)
def test_every_layout_of_an_esrgan_loads(wrap, tmp_path):
    net = random_network("rrdb")
    torch.save(wrap(net.state_dict()), tmp_path / "net.pth")
    assert_runs_like(tmp_path / "net.pth", net)


def test_safetensors_load(tmp_path):
    net = random_network("mfeb")
    save_file(net.state_dict(), tmp_path / "net.safetensors")
    assert_runs_like(tmp_path / "net.safetensors", net)


@pytest.mark.parametrize(
    "arch",
    [
        {"type": "MFEBGenerator", "num_feat": 8, "num_block": 1, "num_grow_ch": 4, "scale": 1},
        {"type": "PAMSRGANGenerator", "num_feat": 4, "num_block": 2, "attention_window": 8},
        {"type": "SRVGGNetCompact", "num_feat": 8, "num_conv": 2, "act_type": "leakyrelu"},
        {"type": "RRDBNet", "num_in_ch": 3, "num_out_ch": 3, "num_feat": 8, "num_block": 1},
        {"type": "RRDBNet", "num_in_ch": 3, "num_out_ch": 3, "num_feat": 8, "num_block": 1, "num_grow_ch": 4},
        {"type": "MSRResNet", "num_feat": 4, "num_block": 1, "upscale": 3},
    ],
)
def test_a_training_checkpoint_is_built_from_its_own_options(arch, tmp_path):
    net = build_network(arch)
    torch.save({"params_ema": net.state_dict(), "arch": arch, "format_version": 1}, tmp_path / "net.pth")
    assert_runs_like(tmp_path / "net.pth", net)


@pytest.mark.parametrize(
    "build",
    [
        lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2),
        lambda: SwinIR(embed_dim=12, depths=[2], num_heads=[2], window_size=8, upscale=2, upsampler="pixelshuffle"),
    ],
)
def test_other_architectures_give_what_spandrel_gives(build, tmp_path):
    path = saved(build(), tmp_path)
    assert_runs_like(path, spandrel.ModelLoader().load_from_file(path))


def test_a_grey_model_takes_the_colours_one_by_one(tmp_path):
    net = RRDBNet(1, 1, num_feat=8, num_block=1)
    net.conv_last.bias.data.fill_(0.5)
    result = Upscaler(saved(net, tmp_path), device="cpu")(IMAGE)
    torch.testing.assert_close(result, net(IMAGE.transpose(0, 1)).transpose(0, 1))


@pytest.mark.parametrize(
    "build",
    [
        lambda: random_network("mfeb"),
        lambda: random_network("mfeb_light_x2"),
        lambda: MFEBGenerator(1, 1, scale=1, num_feat=4, num_block=0),
        lambda: PAMSRGANGenerator(num_feat=4, num_block=3),
        lambda: PAMSRGANGenerator(scale=3, num_feat=4, num_block=1, attention=False),
    ],
)
def test_spandrel_loads_our_generators_once_they_are_registered(build, tmp_path):
    net, registry = build().eval(), spandrel.MAIN_REGISTRY.copy()
    loader = spandrel.ModelLoader(registry=register_with_spandrel(register_with_spandrel(registry)))
    model = loader.load_from_file(saved(net, tmp_path))
    image = IMAGE[:, : model.input_channels]
    assert (model.architecture.id, model.scale) == (type(net).__name__, net.scale)
    torch.testing.assert_close(model(image), net(image).clamp(0, 1))


def test_a_file_from_before_pytorch_1_6_is_read_whole_and_refused_when_cut(tmp_path):
    shared = torch.rand(4, 6)
    tensors = {"turned": shared.T, "part": shared[1:, 2:], "weight": torch.nn.Parameter(torch.rand(3).half())}
    tensors |= {"count": torch.tensor(7), "mask": shared > 0.5, "none": torch.rand(0), "low": shared.bfloat16()}
    path = tmp_path / "net.pth"
    torch.save({"params": OrderedDict(tensors), "iter": 5}, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_file(path), {"params": tensors, "iter": 5}, rtol=0, atol=0)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match="damaged"):
            read_file(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_never_runs_code(zipped, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"params": Trap()}, tmp_path / "net.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="never loaded"):
        Upscaler(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


def test_files_that_are_no_generator_are_named(tmp_path):
    state = random_network("mfeb").state_dict()
    del state["trunk_out.bias"]
    for content, cause in [({"fc.weight": torch.ones(2, 2)}, "no generator"), (state, "do not fit")]:
        torch.save(content, tmp_path / "net.pth")
        with pytest.raises(UserError, match=f"net.pth: .*{cause}"):
            Upscaler(tmp_path / "net.pth")
    with pytest.raises(UserError, match="4 channels"):
        Upscaler(saved(RRDBNet(4, 4, num_feat=8, num_block=1), tmp_path))
