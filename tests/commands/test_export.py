import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from support.networks import random_network, saved

from supgan.cli import main
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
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
