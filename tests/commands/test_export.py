import numpy as np
import onnx
import onnxruntime
import pytest
import spandrel
import torch
from safetensors.torch import load_file
from spandrel.architectures.SPAN import SPAN
from support.networks import random_network, saved

from supgan.cli import main
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
from supgan_model.networks import download
from supgan_model.networks.build import build_network
from supgan_model.networks.generator import load_generator


def export(*words):
    return main(["export", *map(str, words)])


def assert_agrees(model, checkpoint, height, width):
    image = torch.rand(1, 3, height, width)
    (result,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(
        None, {"input": image.numpy()}
    )
    np.testing.assert_allclose(result, load_generator(checkpoint)(image).clamp(0, 1), atol=1e-4)


@pytest.mark.parametrize("kind", ["mfeb", "rrdb_x2", "compact_x3"])
def test_onnx_takes_any_size_and_suits_an_old_runtime(kind, tmp_path):
    checkpoint = saved(random_network(kind), tmp_path)
    assert export(checkpoint, "-o", tmp_path / "net.onnx") == 0
    model = onnx.load(tmp_path / "net.onnx")
    assert model.ir_version <= 9 and all(opset.version <= 20 for opset in model.opset_import)
    assert b"supgan_model/" not in (tmp_path / "net.onnx").read_bytes()  # no paths of the exporting machine
    for size in ((7, 45), (26, 5)):
        assert_agrees(tmp_path / "net.onnx", checkpoint, *size)


def test_a_network_that_traces_one_size_only_is_refused_or_exported_for_that_size(tmp_path, capsys):
    net = PAMSRGANGenerator(scale=2, num_feat=4, num_block=0)
    checkpoint = saved(net, tmp_path)
    assert export(checkpoint, "-o", tmp_path / "net.onnx") == 1
    assert "--size" in capsys.readouterr().err
    assert not (tmp_path / "net.onnx").exists()
    assert export(checkpoint, "-o", tmp_path / "net.onnx", "--size", 17, 15) == 0
    assert_agrees(tmp_path / "net.onnx", checkpoint, 15, 17)


def test_a_model_that_onnx_runtime_gets_wrong_is_not_written(tmp_path, monkeypatch, capsys):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [run(*given)[0] + 1 / 255])
    assert export(saved(random_network("compact"), tmp_path), "-o", tmp_path / "net.onnx") == 1
    assert "differs from PyTorch" in capsys.readouterr().err
    assert not (tmp_path / "net.onnx").exists()


@pytest.mark.parametrize("half", [False, True])
def test_safetensors_hold_the_ema_weights_and_the_options(half, tmp_path):
    arch = {"type": "PAMSRGANGenerator", "num_feat": 4, "num_block": 1, "attention_window": 8}
    plain, ema = (build_network(arch).to(memory_format=torch.channels_last).state_dict() for _ in range(2))
    torch.save({"params": plain, "params_ema": ema, "arch": arch, "format_version": 1}, tmp_path / "net.pth")
    assert export(tmp_path / "net.pth", "-o", tmp_path / "net.safetensors", *["--half"] * half) == 0
    expected = {key: value.half() if half and value.is_floating_point() else value for key, value in ema.items()}
    torch.testing.assert_close(load_file(tmp_path / "net.safetensors"), expected, atol=0, rtol=0)
    assert load_generator(tmp_path / "net.safetensors").net.attention.window == 8


def test_nothing_is_replaced_unasked(tmp_path, capsys):
    checkpoint, target = saved(random_network("compact"), tmp_path), tmp_path / "net.safetensors"
    target.write_text("precious")
    assert export(checkpoint, "-o", target) == 1
    assert target.read_text() == "precious"
    assert export(checkpoint, "-o", target, "--overwrite") == 0
    assert export(target, "-o", target, "--half", "--overwrite") == 1
    assert export(checkpoint, "-o", tmp_path / "net.zip") == 1
    assert "must end in" in capsys.readouterr().err


def test_a_network_that_merges_its_branches_in_forward_exports(tmp_path):
    torch.manual_seed(0)
    checkpoint = saved(SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=2), tmp_path)
    assert export(checkpoint, "-o", tmp_path / "net.onnx") == 0
    assert_agrees(tmp_path / "net.onnx", checkpoint, 9, 22)


def test_half_onnx_is_float16_throughout(tmp_path):
    net, image = random_network("compact"), torch.rand(1, 3, 9, 14)
    assert export(saved(net, tmp_path), "-o", tmp_path / "net.onnx", "--half") == 0
    weights = [tensor for tensor in onnx.load(tmp_path / "net.onnx").graph.initializer if len(tensor.dims) == 4]
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}
    (result,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": image.half().numpy()})
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, net(image).clamp(0, 1).detach(), atol=1 / 255)


@pytest.mark.parametrize("name", ["net.onnx", "net.safetensors", "plain.pth"])
@pytest.mark.parametrize(
    ("value", "flags", "message"), [(torch.nan, [], "NaN"), (torch.inf, [], "NaN"), (1e5, ["--half"], "float16")]
)
def test_weights_that_are_not_finite_are_refused(name, value, flags, message, tmp_path, capsys):
    net = random_network("compact")
    net.body[2].bias.data[1] = value
    assert export(saved(net, tmp_path), "-o", tmp_path / name, *flags) == 1
    error = capsys.readouterr().err
    assert message in error and "body.2.bias" in error
    assert not (tmp_path / name).exists()


def test_half_onnx_is_refused_where_features_would_overflow(tmp_path, capsys):
    net = random_network("compact")
    net.body[0].weight.data *= 3e4
    net.body[2].weight.data *= 100
    assert export(saved(net, tmp_path), "-o", tmp_path / "net.onnx", "--half") == 1
    assert "not safe in float16" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "loads"), [("rrdb", True), ("mfeb", False)])
def test_a_plain_pth_holds_one_set_of_weights_and_says_where_it_loads(kind, loads, tmp_path, capsys):
    state = random_network(kind).state_dict()
    torch.save({"params": {key: -value for key, value in state.items()}, "params_ema": state}, tmp_path / "net.pth")
    assert export(tmp_path / "net.pth", "-o", tmp_path / "plain.pth") == 0
    torch.testing.assert_close(torch.load(tmp_path / "plain.pth"), {"params": state}, atol=0, rtol=0)
    output = capsys.readouterr().out
    assert ("does not load in plain spandrel" in output and "ONNX" in output) != loads
    if loads:
        assert spandrel.ModelLoader().load_from_file(tmp_path / "plain.pth").scale == 4


@pytest.mark.parametrize("old_names", [False, True])
def test_a_blend_lies_between_its_two_models(old_names, tmp_path):
    first = saved(random_network("rrdb"), tmp_path)
    loaded = load_generator(first).net.state_dict()
    named = loaded if old_names else torch.load(first)["params"]
    torch.save({key: 5 * value for key, value in named.items()}, tmp_path / "other.pth")
    assert export(first, "--blend", tmp_path / "other.pth", 0.25, "-o", tmp_path / "mix.pth") == 0
    assert torch.load(tmp_path / "mix.pth")["params"].keys() == named.keys()
    expected = {key: 2 * value for key, value in loaded.items()}
    torch.testing.assert_close(load_generator(tmp_path / "mix.pth").net.state_dict(), expected)


@pytest.mark.parametrize(
    ("kind", "share", "output", "message"),
    [
        ("compact_x3", "0.5", "mix.pth", "other.pth is a ×3"),
        ("rrdb", "0.5", "mix.pth", "weights, and"),
        ("compact", "30", "mix.pth", "from 0 to 1"),
        ("compact", "nan", "mix.pth", "from 0 to 1"),
        ("compact", "0,5", "mix.pth", "such as 0.3"),
        ("compact", "0.5", "other.pth", "checkpoint itself"),
    ],
)
def test_a_blend_that_makes_no_sense_is_refused(kind, share, output, message, tmp_path, capsys):
    other = saved(random_network(kind), tmp_path).rename(tmp_path / "other.pth")
    first = saved(random_network("compact"), tmp_path)
    assert export(first, "--blend", other, share, "-o", tmp_path / output, "--overwrite") == 1
    assert message in capsys.readouterr().err


def test_a_model_may_be_named_from_the_catalogue(tmp_path, monkeypatch):
    net = random_network("compact")
    cached = saved(net, tmp_path)
    monkeypatch.setattr(download, "cached_path", lambda name: cached)
    assert export("realesr-general", "-o", tmp_path / "net.safetensors") == 0
    torch.testing.assert_close(load_file(tmp_path / "net.safetensors"), net.state_dict())


def test_a_setting_that_the_weights_do_not_show_is_noticed(tmp_path, capsys):
    arch = {"type": "SPAN_spandrel", "num_in_ch": 3, "num_out_ch": 3, "feature_channels": 4, "img_range": 1.0}
    torch.manual_seed(0)
    net = build_network(arch)
    torch.save({"params": net.state_dict(), "arch": arch, "format_version": 1}, tmp_path / "own.pth")
    assert export(tmp_path / "own.pth", "-o", tmp_path / "plain.pth") == 0
    assert "gives other results in plain spandrel" in capsys.readouterr().out
    assert export(saved(net, tmp_path), "--blend", tmp_path / "own.pth", 1, "-o", tmp_path / "mix.pth") == 1
    assert "'img_range': 1.0" in capsys.readouterr().err
