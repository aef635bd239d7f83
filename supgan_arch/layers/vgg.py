"""The convolutional part of VGG, for perceptual losses and LPIPS."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

CONVS_PER_STAGE = {
    "vgg11": (1, 1, 2, 2, 2),
    "vgg13": (2, 2, 2, 2, 2),
    "vgg16": (2, 2, 3, 3, 3),
    "vgg19": (2, 2, 4, 4, 4),
}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WIDTHS = (64, 128, 256, 512, 512)


def layer_names(vgg_type: str) -> list[str]:
    """BasicSR's name for each layer of torchvision's `features`, in order."""
    names = []
    for stage, convs in enumerate(CONVS_PER_STAGE[vgg_type], 1):
        names += [f"{kind}{stage}_{index + 1}" for index in range(convs) for kind in ("conv", "relu")]
        names.append(f"pool{stage}")
    return names


def layer_index(vgg_type: str, name: str) -> int:
    """Where a layer is. In a shallower VGG, a VGG19 name such as `conv3_4` means the last of its stage."""
    names = layer_names(vgg_type)
    if name not in layer_names("vgg19"):
        raise ValueError(f"VGG has no layer {name}; names look like conv3_4, relu2_2 and pool1")
    return names.index(name) if name in names else max(i for i, own in enumerate(names) if own[:5] == name[:5])


class VGGFeatures(nn.Module):
    """RGB in [0, 1], (B, 3, H, W), to the named layers' outputs. Its keys are torchvision's."""

    mean: Tensor
    std: Tensor

    def __init__(self, vgg_type: str, layers: Sequence[str], use_input_norm: bool = True) -> None:
        super().__init__()
        self.taps = [layer_index(vgg_type, name) for name in layers]
        self.features = nn.Sequential()
        channels = 3
        for name in layer_names(vgg_type)[: max(self.taps) + 1]:
            if name.startswith("conv"):
                width = _WIDTHS[int(name[4]) - 1]
                self.features.append(nn.Conv2d(channels, width, 3, padding=1))
                channels = width
            elif name.startswith("relu"):
                self.features.append(nn.ReLU(inplace=len(self.features) - 1 not in self.taps))
            else:
                self.features.append(nn.MaxPool2d(2))
        self.stride = 2 ** sum(isinstance(layer, nn.MaxPool2d) for layer in self.features)
        mean, std = (IMAGENET_MEAN, IMAGENET_STD) if use_input_norm else ((0.0,) * 3, (1.0,) * 3)
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1), persistent=False)
        self.requires_grad_(False)

    def forward(self, image: Tensor) -> list[Tensor]:
        x = (image - self.mean) / self.std
        outputs = {}
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self.taps:
                outputs[index] = x
        return [outputs[index] for index in self.taps]
