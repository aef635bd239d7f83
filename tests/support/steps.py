"""One tiny training step, and ways to compare its gradients."""

import torch

from supgan_model.networks.build import build_network
from supgan_model.objective import Objective
from supgan_model.options import schema

LAYERS = {"conv1_2": 0.1, "conv2_2": 0.1, "conv3_3": 1.0}


def setup(device="cpu", **train):
    torch.manual_seed(0)
    train = {"total_iter": 1, "pixel_opt": {}, "bhftm_opt": {}} | train
    options = schema.BHFTMOptions(name="t", model_type="BHFTMModel", datasets={}, l1_gt_usm=True, train=train)
    networks = {"g": build_network({"type": "MFEBGenerator", "num_feat": 8, "num_block": 1, "num_grow_ch": 4})}
    if options.train.gan_opt:
        networks["d"] = build_network({"type": "UNetDiscriminatorSN", "num_in_ch": 3, "num_feat": 4})
        for _ in range(20):
            networks["d"](torch.rand(1, 3, 8, 8))
        networks["d"].eval()  # freezes the spectral norm's vectors
    objective = Objective(options, networks["g"], networks.get("d")).to(device, memory_format=torch.channels_last)
    pairs = {
        "lq": torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8),
        "gt": torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8),
        "edge_share": torch.tensor([0.05, 0.3, 0.15]),
    }
    return objective, networks, {key: value.to(device) for key, value in pairs.items()}


def grads(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def distance(ours, expected):
    return float((ours - expected).norm() / expected.norm())
