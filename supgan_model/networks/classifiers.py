"""Trained image classifiers, for perceptual losses and metrics."""

from collections.abc import Sequence

from torch import nn
from torchvision.models import resnet18

from supgan_arch.layers.resnet import ResNetFeatures
from supgan_arch.layers.vgg import VGGFeatures
from supgan_data.errors import UserError

from .catalogue import CLASSIFIER
from .download import find_hub_weights
from .weight_files import read_weights


def _load(network: nn.Module, name: str, weights: str | None) -> None:
    """`weights` is a hub name, or a file with torchvision's keys."""
    path = find_hub_weights(weights or CLASSIFIER.format(name))
    state = read_weights(path)
    needed = {key: value for key, value in network.state_dict().items() if value.is_floating_point()}
    if any(key not in state or state[key].shape != value.shape for key, value in needed.items()):
        raise UserError(f"{path}: these are not {name} weights.")
    network.load_state_dict(state, strict=False)
    network.eval()


def load_resnet(weights: str | None = None) -> ResNetFeatures:
    network = resnet18()
    _load(network, "resnet18", weights)
    return ResNetFeatures(network)


def load_vgg(
    vgg_type: str, layers: Sequence[str], weights: str | None = None, use_input_norm: bool = True
) -> VGGFeatures:
    network = VGGFeatures(vgg_type, layers, use_input_norm)
    _load(network, vgg_type, weights)
    return network
