"""Checks of the losses that a recipe names."""

from supgan_data.errors import UserError
from supgan_model.metrics.lpips import PerceptualDistance
from supgan_model.networks.vgg import load_vgg
from supgan_model.options.problems import Problems
from supgan_model.options.schema import RunOptions


def check_losses(options: RunOptions, problems: Problems) -> None:
    networks = {}
    if loss := getattr(options.train, "perceptual_opt", None):
        try:
            networks["perceptual_opt"] = load_vgg(loss.vgg_type, list(loss.layer_weights), loss.weights)
        except ValueError as error:
            problems.append(("train:perceptual_opt:layer_weights", str(error)))
        except UserError as error:
            other = " Or set train:perceptual_opt:vgg_type=vgg16." if loss.vgg_type == "vgg19" else ""
            problems.append(("train:perceptual_opt:weights", f"{error}{other}"))
    if loss := getattr(options.train, "lpips_opt", None):
        try:
            networks["lpips_opt"] = PerceptualDistance(loss.weights).vgg
        except UserError as error:
            problems.append(("train:lpips_opt:weights", str(error)))
    size = (options.datasets.get("train") or {}).get("gt_size")
    problems += [
        ("datasets:train:gt_size", f"{size} is less than the {vgg.stride} that train:{key} needs")
        for key, vgg in networks.items()
        if isinstance(size, int) and size < vgg.stride
    ]
