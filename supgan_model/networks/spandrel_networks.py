"""spandrel's networks in BasicSR's registry, as `SPAN_spandrel` and so on, and what spandrel knows of a network."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from pkgutil import iter_modules

import spandrel
import torch
from basicsr.utils.registry import ARCH_REGISTRY
from spandrel import architectures
from torch import Tensor, nn

from supgan_data.errors import UserError
from supgan_model.options.schema import Typed
from supgan_model.spandrel_archs import register_with_spandrel

Call = Callable[[nn.Module, Tensor], Tensor]
"""How a network is called on a batch. Some return a tuple, or need a map of the noise beside the picture."""

_MODULES = [
    import_module(f"{architectures.__name__}.{module.name}")
    for module in iter_modules(architectures.__path__)
    if not module.name.startswith("_")
]
NAMES: dict[type, str] = {
    found: name
    for module in _MODULES
    for name in module.__all__
    if issubclass(found := getattr(module, name), nn.Module)
}
for _network, _name in NAMES.items():
    ARCH_REGISTRY._do_register(_name, _network, "spandrel")  # `register` would take the class's own, ambiguous name


def detect(state: Mapping[str, Tensor]) -> spandrel.ImageModelDescriptor[nn.Module]:
    """A new network with these weights, and spandrel's description of it."""
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", "torch.meshgrid")  # from the constructors of window attention
            descriptor = register_with_spandrel(spandrel.MAIN_REGISTRY.copy()).load(dict(state))
    except spandrel.UnsupportedModelError:
        raise UserError("holds no generator that SupGAN or spandrel knows.") from None
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise UserError(f"{descriptor.architecture.name} is an inpainting model, which cannot enlarge.")
    return descriptor


def descriptor_of(net: nn.Module) -> spandrel.ImageModelDescriptor[nn.Module] | None:
    """Of a network of one of spandrel's classes, if spandrel would recognise its weights. It runs `net` itself."""
    if type(net) not in NAMES:
        return None
    try:
        descriptor = detect({key: value.cpu() for key, value in net.state_dict().items()})
    except Exception:  # its detectors know only the sizes that have been published, and can raise anything
        return None
    descriptor._model = net
    return descriptor


def plain_call(net: nn.Module, image: Tensor) -> Tensor:
    return net(image)


def block_of(net: nn.Module) -> Typed:
    """The `network_g` block that builds a network which `detect` made."""
    given: Typed = net.hyperparameters  # type: ignore[assignment]
    name = NAMES.get(type(net))
    if name == "ESRGAN" and given["scale"] == 4 and not given["plus"]:  # as BasicSR's, it gets our faster layers
        fold = given["shuffle_factor"] or 1
        sizes = {"num_feat": given["num_filters"], "num_block": given["num_blocks"], "scale": 4 // fold}
        return {"type": "RRDBNet", "num_in_ch": given["in_nc"] // fold**2, "num_out_ch": given["out_nc"]} | sizes
    parameters = inspect.signature(type(net)).parameters
    plain = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in given.items()
        if key in parameters and isinstance(value, int | float | str | list | tuple | dict)
    }
    return {"type": f"{name}_spandrel" if name else type(net).__name__} | plain
