"""Checks of the losses and optimisers that a recipe names: each is built and tried."""

import torch

from supgan_arch.layers.vgg import VGGFeatures
from supgan_data.errors import UserError
from supgan_model.losses import build_loss
from supgan_model.objective import ADVERSARIAL
from supgan_model.options.components import Loss, Optimiser
from supgan_model.options.problems import Problems
from supgan_model.options.schema import RunOptions
from supgan_model.training.optimisers import build_optimiser

_TRIAL_SIDE = 48


def check_losses(options: RunOptions, problems: Problems) -> None:
    gt_size = (options.datasets.get("train") or {}).get("gt_size")
    for key, block in options.train or ():
        try:
            if isinstance(block, Optimiser):
                build_optimiser(block, [torch.zeros(16, 16), torch.zeros(16)])
            elif isinstance(block, Loss):
                problems += _try_loss(key, block, getattr(options, "scale", 1), gt_size)
        except UserError as error:
            other = f" Or set train:{key}:vgg_type=vgg16." if block.arguments.get("vgg_type") == "vgg19" else ""
            problems.append(
                (f"train:{key}:weights" if hasattr(block, "weights") else f"train:{key}", f"{error}{other}")
            )
        except Exception as error:  # a registered class can raise anything
            problems.append((f"train:{key}", f"cannot build {block.type}: {error}"))


def _try_loss(key: str, block: Loss, scale: int, gt_size: object) -> Problems:
    loss = build_loss(block, scale)
    if key.removesuffix("_opt") in ADVERSARIAL or not isinstance(gt_size, int) or not 0 < gt_size <= 4096:
        return []
    parts = loss.modules() if isinstance(loss, torch.nn.Module) else ()
    if gt_size < (least := max((part.stride for part in parts if isinstance(part, VGGFeatures)), default=0)):
        return [("datasets:train:gt_size", f"{gt_size} is less than the {least} that train:{key} needs")]
    for side in sorted({min(_TRIAL_SIDE // scale * scale, gt_size), gt_size}):  # a small trial is quicker
        try:
            with torch.no_grad():
                value = loss(torch.zeros(1, 3, side, side), torch.ones(1, 3, side, side))
        except Exception as error:  # a registered class can raise anything
            fault = f"{block.type} cannot compare two crops of gt_size {gt_size}: {error}"
        else:
            if isinstance(value, torch.Tensor) and value.dim() == 0:
                return []
            fault = f"{block.type} has to return one number, as a tensor"
    return [(f"train:{key}", fault)]
