import pytest
import torch
from basicsr.archs import swinir_arch
from spandrel.architectures.SwinIR import SwinIR

from supgan_arch.kernels import swin_blocks
from supgan_model.hardware import fast_convolutions

SIZES = {"img_size": 16, "embed_dim": 12, "depths": [2, 3], "num_heads": [2, 3], "window_size": 4}


@pytest.mark.parametrize("network", [SwinIR, swinir_arch.SwinIR])
def test_the_result_and_gradients_are_the_plain_blocks_even_with_dropped_branches(network, monkeypatch):
    monkeypatch.setattr(swin_blocks, "_TOKENS", 40)
    torch.manual_seed(0)
    net, images = network(**SIZES, drop_path_rate=0.6), torch.rand(3, 3, 12, 20)
    for name, weight in net.named_parameters():
        if ".attn." in name:
            weight.data.normal_(0, 0.5)  # as they start, attention is too even to show a wrong mask

    def outcome():
        torch.manual_seed(1)
        result = net(images)
        gradients = torch.autograd.grad(result.square().mean(), net.parameters(), materialize_grads=True)
        return result, gradients

    context, expected = fast_convolutions(torch.device("cpu"), trained=[net]), outcome()
    with monkeypatch.context() as patch, context:
        patch.setattr(type(net.layers[0].residual_group.blocks[0]), "forward", None)
        torch.testing.assert_close(outcome(), expected, atol=1e-5, rtol=1e-3)
    assert not any("forward" in vars(module) for module in net.modules())


def test_blocks_that_recompute_or_that_disagree_stay_as_they_are():
    assert not swin_blocks.blocks_to_replace(SwinIR(**SIZES, use_checkpoint=True))
    net = SwinIR(**SIZES)
    net.layers[0].residual_group.blocks[0].attn.register_forward_hook(lambda _, __, result: result + 1)
    assert len(swin_blocks.blocks_to_replace(net)) == 4
