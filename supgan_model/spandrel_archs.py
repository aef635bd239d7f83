"""Teaches spandrel, and so chaiNNer and ComfyUI, to load this project's generators from their weights alone."""

import math
from typing import Any

from spandrel import MAIN_REGISTRY, Architecture, ArchRegistry, ArchSupport, ImageModelDescriptor, StateDict
from spandrel.util import KeyCondition, get_seq_len
from torch import nn

from supgan_arch.mfeb_arch import MFEBGenerator
from supgan_arch.pam_srgan_arch import PAMSRGANGenerator


def _mfeb_options(state: StateDict) -> dict[str, Any]:
    light = "head.subpixel.weight" in state
    channels = state["head.subpixel.weight"].shape[0] // 16 if light else state["head.out.weight"].shape[0]
    num_feat, folded = state["stem.weight"].shape[:2]
    fold = {4 * channels: 2, 16 * channels: 4}.get(folded, 1)
    plain = "trunk.0.weight" in state
    num_block = (get_seq_len(state, "trunk") + 1) // 2 if plain else get_seq_len(state, "trunk")
    return {
        "num_in_ch": folded // fold**2,
        "num_out_ch": channels,
        "scale": 4 // fold,
        "num_feat": num_feat,
        "num_block": num_block,
        "num_grow_ch": state["trunk.0.rdb1.conv1.weight"].shape[0] if num_block and not plain else 32,
        "upsampler": "light" if light else "esrgan",
        "trunk": "plain" if plain else "rrdb",
    }


def _pam_options(state: StateDict) -> dict[str, Any]:
    """The attention's scales and window leave no trace in the weights, so they get their defaults."""
    num_feat, channels = state["stem.0.weight"].shape[:2]
    steps = [weight for key, weight in state.items() if key.startswith("upsampler.") and weight.dim() == 4]
    return {
        "num_in_ch": channels,
        "num_out_ch": channels,
        "scale": math.prod(math.isqrt(weight.shape[0] // num_feat) for weight in steps),
        "num_feat": num_feat,
        "num_block": get_seq_len(state, "early") + get_seq_len(state, "late"),
        "attention": "attention.query.0.weight" in state,
    }


class _OurArchitecture(Architecture[nn.Module]):
    def __init__(self, network: type[nn.Module], options: Any, *keys: str, supports_half: bool) -> None:
        super().__init__(id=network.__name__, detect=KeyCondition.has_all(*keys))
        self._network, self._options, self._supports_half = network, options, supports_half

    def load(self, state_dict: StateDict) -> ImageModelDescriptor[nn.Module]:
        options = self._options(state_dict)
        network: Any = self._network(**options)
        network.hyperparameters = options  # as spandrel's own networks have
        return ImageModelDescriptor(
            network,
            state_dict,
            architecture=self,
            purpose="SR" if options["scale"] > 1 else "Restoration",
            tags=[f"{options['num_feat']}nf", f"{options['num_block']}nb"],
            supports_half=self._supports_half,
            supports_bfloat16=True,
            scale=options["scale"],
            input_channels=options["num_in_ch"],
            output_channels=options["num_out_ch"],
        )


def register_with_spandrel(registry: ArchRegistry = MAIN_REGISTRY) -> ArchRegistry:
    """After this, `spandrel.ModelLoader()` reads MFEBGenerator and PAMSRGANGenerator files. Safe to call twice."""
    ours = (
        _OurArchitecture(MFEBGenerator, _mfeb_options, "stem.weight", "mfeb.pathways.0.0.weight", supports_half=True),
        _OurArchitecture(PAMSRGANGenerator, _pam_options, "stem.0.weight", "detail.weight", supports_half=False),
    )
    registry.add(*map(ArchSupport.from_architecture, ours), ignore_duplicates=True)
    return registry
