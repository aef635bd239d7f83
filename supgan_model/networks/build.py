"""Building registered networks, and loading the weights that they start from."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from basicsr.archs.discriminator_arch import UNetDiscriminatorSN
from basicsr.archs.rrdbnet_arch import RRDBNet
from basicsr.utils.registry import ARCH_REGISTRY
from torch import Tensor, nn

from supgan_arch.layers.dense_block import Trunk
from supgan_arch.layers.esrgan_names import as_rrdbnet
from supgan_arch.layers.unet_discriminator import UNetDiscriminator
from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_data.errors import UserError
from supgan_model.options.registry import registered
from supgan_model.options.schema import Paths

from .download import find_weights
from .spandrel_networks import NAMES, detect
from .weight_files import read_weights, refuse_not_finite


class Misfit(UserError):
    """Sound weights, but of another network."""


def build_network(block: Mapping[str, Any]) -> nn.Module:
    """As BasicSR's, but its RRDBNet and U-Net get our faster layers, under the same parameter names."""
    network_class = registered(ARCH_REGISTRY, block["type"])
    if network_class is None:
        raise UserError(f"No network is registered as {block['type']}.")
    arguments = {key: value for key, value in block.items() if key != "type" and value is not None}
    if network_class is RRDBNet:
        network = RRDBNet(**arguments | {"num_block": 0})
        network.body = Trunk(
            arguments.get("num_feat", 64), arguments.get("num_grow_ch", 32), arguments.get("num_block", 23)
        )
        return network
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.meshgrid")  # from the constructors of window attention
        return (UNetDiscriminator if network_class is UNetDiscriminatorSN else network_class)(**arguments)


def load_start(network: nn.Module, paths: Paths, label: str) -> list[str]:
    """Load `pretrain_network_<label>`. Returns what a load that is not strict left out."""
    path = find_weights(getattr(paths, f"pretrain_network_{label}"))
    state = read_weights(path, getattr(paths, f"param_key_{label}"))
    refuse_not_finite(state, path)
    if isinstance(network, MFEBGenerator | RRDBNet) and (esrgan := as_rrdbnet(state)):
        state = network.from_esrgan(esrgan) if isinstance(network, MFEBGenerator) else esrgan
    elif type(network) in NAMES and state.keys() != network.state_dict().keys():
        with suppress(UserError):  # spandrel knows the other names that its networks' weights were published under
            state = detect(state).model.state_dict()
    return load_state(network, state, str(path), getattr(paths, f"strict_load_{label}"))


def load_state(network: nn.Module, state: Mapping[str, Tensor], source: str, strict: bool = True) -> list[str]:
    own = network.state_dict()
    fitting = {key: value for key, value in state.items() if key in own and value.shape == own[key].shape}
    misfits = [
        f"{key} is {tuple(state[key].shape)} there and {tuple(value.shape)} here" if key in state else f"it lacks {key}"
        for key, value in own.items()
        if key not in fitting
    ] + [f"it also has {key}" for key in state if key not in own]
    if misfits and (strict or not fitting):
        more = f", and {len(misfits) - 2} more differences" if len(misfits) > 2 else ""
        raise Misfit(f"{source} does not fit this {type(network).__name__}: {'; '.join(misfits[:2])}{more}.")
    network.load_state_dict(fitting, strict=False)
    return misfits
