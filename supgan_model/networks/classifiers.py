"""Trained VGGs, for perceptual losses and metrics."""

from collections.abc import Sequence

from supgan_arch.layers.vgg import VGGFeatures
from supgan_data.errors import UserError

from .catalogue import VGG
from .download import find_hub_weights
from .weight_files import read_weights


def load_vgg(
    vgg_type: str, layers: Sequence[str], weights: str | None = None, use_input_norm: bool = True
) -> VGGFeatures:
    """A frozen, trained VGG. `weights` is a hub name, or a file with torchvision's keys."""
    path = find_hub_weights(weights or VGG.format(vgg_type))
    network = VGGFeatures(vgg_type, layers, use_input_norm)
    state = read_weights(path)
    if any(key not in state or state[key].shape != value.shape for key, value in network.state_dict().items()):
        raise UserError(f"{path}: these are not {vgg_type} weights.")
    network.load_state_dict(state, strict=False)
    return network.eval()
