"""Small random networks, saved as the checkpoints that users bring."""

import copy

import supgan_compat  # noqa: F401

import torch
from basicsr.archs.rrdbnet_arch import RRDBNet
from basicsr.archs.srvgg_arch import SRVGGNetCompact
from torch import nn

from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_model.inference.engine import Engine
from supgan_model.networks.generator import LoadedGenerator

BUILDERS = {
    "rrdb": lambda: RRDBNet(3, 3, num_feat=32, num_block=2),
    "rrdb_x2": lambda: RRDBNet(3, 3, scale=2, num_feat=16, num_block=1),
    "compact": lambda: SRVGGNetCompact(num_feat=32, num_conv=3),
    "compact_x3": lambda: SRVGGNetCompact(num_feat=24, num_conv=2, upscale=3),
    "mfeb": lambda: MFEBGenerator(num_feat=16, num_block=1, num_grow_ch=8),
    "mfeb_plain": lambda: MFEBGenerator(num_feat=32, num_block=3, trunk="plain", upsampler="light"),
    "mfeb_light_x2": lambda: MFEBGenerator(scale=2, num_feat=32, num_block=1, upsampler="light"),
}


@torch.no_grad()
def random_network(kind):
    """Every weight, bias and slope matters to the result, which stays mostly inside (0, 1)."""
    torch.manual_seed(0)
    net = BUILDERS[kind]().eval()
    for module in net.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
            nn.init.normal_(module.bias, std=0.1)
            last = module
        elif isinstance(module, nn.PReLU):
            nn.init.uniform_(module.weight, -0.5, 1.2)
    last.weight *= 0.2
    last.bias.fill_(0.5 if last.out_channels == 3 else 0)
    return net


def saved(net, folder):
    torch.save({"params": net.state_dict()}, folder / "net.pth")
    return folder / "net.pth"


def nearest_network(scale=4):
    """A real SRVGGNetCompact whose correction is zero, so that the right result is known: each pixel, repeated."""
    net = SRVGGNetCompact(num_feat=4, num_conv=1, upscale=scale)
    for parameter in net.body[-1].parameters():
        nn.init.zeros_(parameter)
    return net


SWINIR = (
    "{type: SwinIR, img_size: 8, window_size: 4, embed_dim: 8, depths: [2], num_heads: [2], "
    "upsampler: pixelshuffledirect}"
)


def engine_of(net, device="cpu", **settings):
    return Engine(LoadedGenerator(copy.deepcopy(net).cpu()), torch.device(device), "float32", **settings)
