"""A trained ResNet's features, for a perceptual loss."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models import ResNet

from .vgg import IMAGENET_MEAN, IMAGENET_STD


class ResNetFeatures(nn.Module):
    """RGB in [0, 1], (B, 3, H, W), to the outputs of the stem and the four stages. It takes `resnet` over, frozen."""

    mean: Tensor
    std: Tensor

    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        for module in list(resnet.modules()):
            for (first, conv), (second, norm) in pairwise(list(module.named_children())):
                if isinstance(norm, nn.BatchNorm2d):
                    setattr(module, first, fuse_conv_bn_eval(conv, norm))
                    setattr(module, second, nn.Identity())
        stem, first_stage = nn.Sequential(resnet.conv1, resnet.relu), nn.Sequential(resnet.maxpool, resnet.layer1)
        self.stages = nn.ModuleList([stem, first_stage, resnet.layer2, resnet.layer3, resnet.layer4])
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        self.requires_grad_(False)

    def forward(self, image: Tensor) -> list[Tensor]:
        outputs = [(image - self.mean) / self.std]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return outputs[1:]
