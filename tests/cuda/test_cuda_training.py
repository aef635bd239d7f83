"""Each path that only a GPU takes, against the plain one."""

import pytest
import torch
from support.networks import SWINIR
from support.runs import OPTIONS, SAMPLES, free_port, torchrun
from support.steps import LAYERS, distance, grads, setup

from supgan_arch.layers.dense_block import Trunk
from supgan_arch.layers.vgg import VGGFeatures
from supgan_data.batching.pair_maker import PairMaker
from supgan_data.batching.steps import StepBatches
from supgan_data.degradation import filters
from supgan_data.degradation.jpeg import jpeg
from supgan_data.degradation.noise import poisson_noise
from supgan_data.degradation.options import DegradationOptions
from supgan_data.four_patch_dataset import FourPatchDataset
from supgan_data.resizing import four_patch_resize
from supgan_model.training.compiling import compile_network
from supgan_model.training.gradients import Gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


@pytest.mark.parametrize(("feat", "grow", "shape"), [(64, 32, (3, 37, 29)), (32, 64, (1, 1, 300)), (64, 32, (2, 1, 1))])
def test_fused_trunk_is_as_close_to_float32_as_autocast_is(feat, grow, shape):
    torch.manual_seed(0)
    trunk = Trunk(feat, grow, 2).to(CUDA, memory_format=torch.channels_last)
    for parameter in trunk.parameters():
        parameter.data.normal_(0, 0.03)
    x = torch.randn(shape[0], feat, *shape[1:], device=CUDA).bfloat16().float().requires_grad_()
    direction = torch.randn_like(x)

    def results(fused, low):
        trunk.fused = fused
        with torch.autocast("cuda", torch.bfloat16, enabled=low):
            y = trunk(x.bfloat16() if low else x).float()
        grad_x, *rest = torch.autograd.grad(y, [x, *trunk.parameters()], direction)
        return y.detach(), grad_x, *(torch.cat([grad.flatten() for grad in rest[kind::2]]) for kind in (0, 1))

    for exact, plain, fused in zip(results(False, False), results(False, True), results(True, True), strict=True):
        assert distance(fused, exact) < max(0.01, 2 * distance(plain, exact))


def test_operators_agree_with_the_cpu():
    image, kernel, quality = torch.rand(2, 3, 70, 90), torch.rand(2, 21, 21) / 220, torch.tensor([35.0, 90.0])
    for operator, arguments in ((filters.blur, [kernel]), (filters.unsharp_mask, []), (jpeg, [quality])):
        on_gpu = operator(image.cuda(), *(argument.cuda() for argument in arguments))
        assert (on_gpu.cpu() - operator(image, *arguments)).abs().mean() < 1e-4


def test_resizes_and_shot_noise_agree_with_the_cpu():
    image, layouts = torch.rand(2, 3, 200, 240), torch.tensor([[0, 1, 2, 0], [2, 0, 1, 2]])
    on_gpu = four_patch_resize(image.cuda(), (77, 301), layouts.cuda())
    assert (on_gpu.cpu() - four_patch_resize(image, (77, 301), layouts)).abs().max() < 1e-4
    image[1] = (image[1] * 20).round() / 20
    arguments = (image, torch.ones(2), torch.tensor([True, False]))
    noisy = poisson_noise(*(argument.cuda() for argument in arguments), None).cpu(), poisson_noise(*arguments, None)
    torch.testing.assert_close(*((one - image).std((1, 2, 3)) for one in noisy), rtol=0.03, atol=0)


@pytest.mark.parametrize("chain", ["realesrgan", "bsrgan"])
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_step_never_waits_for_the_gpu(chain):
    batches = StepBatches(FourPatchDataset({"type": "", "dataroot_gt": str(SAMPLES), "gt_size": 32}), 2, 0)
    maker = PairMaker(DegradationOptions(degradation=chain), 4, CUDA, 0, 0)
    objective, networks, _ = setup("cuda", gan_opt={"relativistic": True}, ssim_opt={"type": "SSIMLoss"})
    gradients = Gradients(objective, networks, bfloat16=True, cuda_graph=True)
    try:
        for step in range(1, 16):
            torch.cuda.set_sync_debug_mode("error" if step > 3 else "default")
            log = gradients(maker(batches[step], step))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert gradients.graphed.graph is not None and log.isfinite().all()


@pytest.mark.parametrize("chain", ["realesrgan", "everyday"])
def test_pairs_are_the_same_while_a_step_keeps_the_gpu_busy(chain):
    batches = StepBatches(FourPatchDataset({"type": "", "dataroot_gt": str(SAMPLES), "gt_size": 32}), 2, 0)
    results = []
    for cycles in (0, 10**8):
        maker, copies = PairMaker(DegradationOptions(degradation=chain), 4, CUDA, 0, 0), []
        for step in range(1, 9):
            pairs = maker(batches[step], step)
            torch.cuda._sleep(cycles)
            copies.append(pairs["lq"].clone())
        results.append(torch.stack(copies))
    assert torch.equal(*results)


@pytest.mark.parametrize("compiled", [False, True])
def test_graph_gives_the_plain_steps_gradients(compiled, random_vgg):
    results = []
    for fast in (False, True):
        perceptual = {"layer_weights": LAYERS, "vgg_type": "vgg16", "weights": str(random_vgg)}
        objective, networks, pairs = setup("cuda", gan_opt={}, perceptual_opt=perceptual)
        networks["d"].train()
        for network in (*networks.values(), *objective.perceptual.values()) if fast and compiled else ():
            compile_network(network, bfloat16=False)
        gradients = Gradients(objective, networks, cuda_graph=fast)
        for step in range(5):
            gradients(pairs | {"lq": pairs["lq"] + 40 * step, "gt": pairs["gt"] // (step + 1)})
        results.append([grads(networks["g"]), grads(networks["d"]), networks["d"].conv3.weight_u])
    assert gradients.graphed.graph is not None
    assert max(map(distance, *results)) < 0.02


@pytest.mark.parametrize(
    "overrides", [[], [f"network_g={SWINIR}"], ["train:accumulate=2", "degradation=bsrgan"], ["train:precision=fp16"]]
)
def test_run_resumes_on_the_gpu(run, overrides):
    overrides = ["num_gpu=1", "datasets:train:num_worker_per_gpu=2", *overrides]
    assert run("name=whole", *overrides) == 0 and "Training on cuda" in run.log
    assert run("train:total_iter=4", *overrides) == 0
    assert run(*overrides, resume=True) == 0
    assert run.stats()[-2]["l_g_total"] == pytest.approx(run.stats("whole")[-2]["l_g_total"], rel=0.05)
    assert torch.equal(run.state(8)["ranks"][0]["pool"]["lq"], run.state(8, "whole")["ranks"][0]["pool"]["lq"])


def test_papers_recipe_trains_in_8_gb(run):
    torch.save(VGGFeatures("vgg19", ["relu5_4"]).state_dict(), "vgg19.pth")
    overrides = [f"datasets:train:dataroot_gt={SAMPLES}", "path:pretrain_network_g=~", "train:total_iter=6"]
    overrides += ["train:perceptual_opt:weights=vgg19.pth", "train:precision=fp16", "val=~"]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1.0, 7 * 2**30 / torch.cuda.get_device_properties(0).total_memory))
    try:
        assert run(*overrides, file=OPTIONS / "train_supgan_x4.yml") == 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert run.state(6, "train_supgan_x4")["splits"][0]["parts"] > 1


def test_torchrun_with_nccl(run):
    count = min(2, torch.cuda.device_count())
    for steps in (4, 8):
        launcher = torchrun(f"--nproc_per_node={count}", f"--master_port={free_port()}")
        process = run.start("num_gpu=auto", f"train:total_iter={steps}", launcher=launcher, resume=True)
        assert run.wait(process) == 0, run.log
    assert "Training on cuda" in run.log and len(run.state(8)["ranks"]) == count


def test_two_ranks_on_the_gpu_with_gloo(run):
    assert run.wait(run.start("num_gpu=auto", "dist_params:backend=gloo", launcher=torchrun())) == 0, run.log
    first, second = (state["pool"]["gt"] for state in run.state(8)["ranks"])
    assert not torch.equal(first, second)
