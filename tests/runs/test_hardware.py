"""Decisions about GPUs, with their answers faked, and the fallbacks of a step."""

import subprocess
from types import SimpleNamespace

import pytest
import torch
from support.runs import same
from support.steps import distance, grads, setup

from supgan_model import hardware
from supgan_model.objective import Objective
from supgan_model.training import fallbacks
from supgan_model.training.compiling import precision_on
from supgan_model.training.gradients import Gradients

CUDA = torch.device("cuda")
PYPI_BUILD = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
HALF = ["train:precision=fp16", "datasets:val=~", "logger:print_freq=1"]


def fake_gpu(monkeypatch, capability, amd=None, builds=PYPI_BUILD):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_properties": SimpleNamespace(gcnArchName=amd),
        "get_device_name": "Tesla",
        "get_arch_list": ["gfx90a", "gfx1030"] if amd else builds,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.version, "hip", "7.0" if amd else None)


@pytest.mark.parametrize(
    ("capability", "amd", "expected"),
    [
        ((7, 5), None, "fp16"),
        ((8, 6), None, "bf16"),
        ((9, 0), "gfx906:sramecc+:xnack-", "fp16"),
        ((9, 0), "gfx90a:sramecc+:xnack-", "bf16"),
        ((10, 3), "gfx1030", "fp16"),
        ((11, 0), "gfx1100", "bf16"),
    ],
)
def test_auto_precision_follows_the_card(monkeypatch, capability, amd, expected):
    fake_gpu(monkeypatch, capability, amd)
    assert precision_on(CUDA, "auto") == expected and precision_on(CUDA, "fp32") == "fp32"
    assert hardware.usable_gpus() == 1 and hardware.why_no_gpu() is None


@pytest.mark.parametrize(
    ("capability", "builds", "advice"),
    [
        ((7, 0), PYPI_BUILD, "CUDA 12.6"),
        ((8, 9), PYPI_BUILD, None),
        ((12, 0), ["sm_70", "sm_90a"], "a later CUDA"),
        ((12, 0), ["sm_70", "compute_90"], None),
    ],
)
def test_card_without_kernels_is_not_used(monkeypatch, capability, builds, advice):
    fake_gpu(monkeypatch, capability, builds=builds)
    assert hardware.usable_gpus() == (0 if advice else 1)
    assert advice in hardware.why_no_gpu() if advice else hardware.why_no_gpu() is None


@pytest.mark.parametrize(("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "Update the driver")])
def test_training_says_why_it_runs_on_the_cpu(run, monkeypatch, cuda, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(hardware, "shutil", SimpleNamespace(which=lambda name: name))
    driver = SimpleNamespace(**vars(subprocess) | {"check_output": lambda *_, **__: "RTX 3060\n"})
    monkeypatch.setattr(hardware, "subprocess", driver)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert run("num_gpu=auto", "train:total_iter=1", "datasets:val=~") == 0
    assert all(words in run.log for words in ("RTX 3060", cause, "pytorch.org", "runs on the CPU"))


def test_float16_keeps_gradients_that_would_underflow():
    results = []
    for float16 in (False, True):
        objective, networks, pairs = setup(pixel_opt={"loss_weight": 1e-4})
        gradients = Gradients(objective, networks, float16=float16)
        gradients(pairs)
        results.append(grads(networks["g"]) / gradients.scaler.get_scale())
    assert distance(results[1], results[0]) < 0.02


@pytest.mark.parametrize("optimiser", ["Adam", "Muon"])
def test_float16_skips_overflows_and_resumes_exactly_with_its_scale(run, optimiser):
    options = [*HALF, f"train:optim_g:type={optimiser}", "network_g:num_feat=16", "train:pixel_opt:loss_weight=4"]
    assert run("name=whole", *options) == 0 and "in float16" in run.log
    scales = [line["loss_scale"] for line in run.stats("whole")]
    assert scales[0] == 2**15 and scales[-1] == scales[-2] == run.state(8, "whole")["scaler"]["scale"]
    assert run("train:total_iter=4", *options) == 0 and run(*options, resume=True) == 0
    assert same(run.network(), run.network("whole")) and not same(run.network(tag=4)["params"], run.network()["params"])


def test_float16_that_never_steps_is_an_error(run, monkeypatch, capsys):
    monkeypatch.setattr("supgan_model.training.base_model._SMALLEST_LOSS_SCALE", 2**14)
    assert run(*HALF, "train:pixel_opt:loss_weight=1e9") == 1 and "A gradient is not finite" in capsys.readouterr().err


def limit_memory(monkeypatch, samples):
    forward, sizes = Objective.forward, []

    def limited(objective, pairs):
        sizes.append(len(pairs["gt"]))
        if sizes[-1] > samples:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(objective, pairs)

    monkeypatch.setattr(Objective, "forward", limited)
    return sizes


def test_batch_is_split_until_it_fits_and_stays_so_after_a_resume(run, monkeypatch, capsys):
    options = ["datasets:train:batch_size_per_gpu=6", "datasets:val=~", "train:total_iter=2"]
    assert run("name=asked", *options, "train:accumulate=3") == 0
    sizes = limit_memory(monkeypatch, 2)
    assert run(*options, "train:total_iter=1") == 0 and sizes == [6, 3, 2, 2, 2] and "runs in 3 parts" in run.log
    assert run(*options, resume=True) == 0 and sizes[5:] == [2, 2, 2] and "not exact" not in run.log
    assert same(run.network(), run.network("asked"))
    limit_memory(monkeypatch, 0)
    assert run(*options) == 1 and "Lower datasets:train:gt_size" in capsys.readouterr().err


@pytest.mark.parametrize("memory", [True, False])
def test_failure_while_a_graph_is_recorded(memory):
    def compute(batch):
        if (gradients.parts, gradients.cuda_graph) == (1, True):
            try:
                raise torch.OutOfMemoryError if memory else ValueError
            finally:
                raise RuntimeError("operation failed due to a previous error during capture")
        return "done"

    gradients = Gradients(*setup()[:2], cuda_graph=True)
    gradients.compute, gradients.graphed = compute, SimpleNamespace(recording=True)
    assert fallbacks.Fallbacks(gradients).compute({"gt": torch.zeros(4)}) == "done"
    assert (gradients.parts, gradients.cuda_graph) == ((2, True) if memory else (1, False))


def test_graph_that_leaves_no_memory_for_the_next_batch_is_made_smaller():
    def make():
        if gradients.graphed:
            raise torch.OutOfMemoryError
        return "made"

    gradients = Gradients(*setup()[:2])
    gradients.graphed = SimpleNamespace()
    assert fallbacks.Fallbacks(gradients).make_batch(make, 12) == "made" and gradients.parts == 2


def test_automatic_compiling_that_fails_is_dropped(run, monkeypatch):
    def no_headers(*arguments):
        raise RuntimeError("Python.h: No such file or directory")

    options = ["train:total_iter=2", "datasets:val=~", "train:gan_opt=~"]
    assert run("name=plain", *options) == 0
    monkeypatch.setattr("supgan_model.training.base_model.uses_compiler", lambda *_: True)
    monkeypatch.setattr(
        "supgan_model.training.base_model.compile_network", lambda net, _: net.stem.compile(backend=no_headers)
    )
    assert run(*options) == 0 and same(run.network(), run.network("plain"))
    (line,) = (line for line in run.log.splitlines() if "without the compiler" in line)
    assert "Python.h" in line


def test_a_network_that_cannot_take_16_bits_goes_on_in_float32_unless_they_were_asked_for():
    net, batch = torch.nn.Linear(3, 3), {"x": torch.ones(2, 3)}

    def objective(batch):
        loss = torch.vdot(net(batch["x"])[0], batch["x"][0])
        return {"g": loss}, {"loss": loss}

    with pytest.raises(RuntimeError, match="BFloat16"):
        fallbacks.Fallbacks(Gradients(objective, {"g": net}, bfloat16=True), asked=["precision"]).compute(batch)
    fallbacks.Fallbacks(Gradients(objective, {"g": net}, bfloat16=True)).compute(batch)
    assert torch.equal(net.weight.grad, torch.ones(3, 3))
