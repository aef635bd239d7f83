"""Checks of the losses and optimisers that a recipe names: each is built and tried."""

import inspect

import torch

from supgan_arch.layers.vgg import VGGFeatures
from supgan_data.errors import UserError
from supgan_model.losses import build_loss
from supgan_model.objective import ADVERSARIAL, LOGGED_AS
from supgan_model.options.components import Loss, Optimiser
from supgan_model.options.problems import Problems
from supgan_model.options.schema import RunOptions
from supgan_model.training.optimisers import build_optimiser

_TRIAL_SIDE = 48


def check_losses(options: RunOptions, problems: Problems) -> None:
    gt_size = (options.datasets.get("train") or {}).get("gt_size")
    for key, block in options.train or ():
        if isinstance(block, Loss) and key.removesuffix("_opt") in ("total", *LOGGED_AS.values()):
            problems.append((f"train:{key}", f"needs another name: the log has l_g_{key.removesuffix('_opt')} already"))
            continue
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
    takes = list(inspect.signature(loss.forward if isinstance(loss, torch.nn.Module) else loss).parameters)
    home = "gan_opt" if "is_disc" in takes else getattr(loss, "block", None)
    if home not in (None, key):
        return [(f"train:{key}", f"{block.type} does not compare pictures. Name its block {home}")]
    if takes[1:2] == ["weight"]:
        return [(f"train:{key}", f"{block.type} takes no target, and would be handed the ground truth as its weight")]
    if key.removesuffix("_opt") in ADVERSARIAL:
        return _try_adversarial(key, block, loss)
    if not isinstance(gt_size, int) or not 0 < gt_size <= 4096:
        return []
    parts = loss.modules() if isinstance(loss, torch.nn.Module) else ()
    if gt_size < (least := max((part.stride for part in parts if isinstance(part, VGGFeatures)), default=0)):
        return [("datasets:train:gt_size", f"{gt_size} is less than the {least} that train:{key} needs")]
    for side in sorted({min(_TRIAL_SIDE // scale * scale, gt_size), gt_size}):  # a small trial is quicker
        try:
            value = loss(torch.zeros(1, 3, side, side, requires_grad=True), torch.ones(1, 3, side, side))
        except Exception as error:  # a registered class can raise anything
            fault = f"{block.type} cannot compare two crops of gt_size {gt_size}: {error}"
        else:
            if isinstance(value, torch.Tensor) and value.dim() == 0 and value.requires_grad:
                return []
            fault = f"{block.type} has to return one number, as a tensor with a gradient"
    return [(f"train:{key}", fault)]


def _try_adversarial(key: str, block: Loss, loss: torch.nn.Module) -> Problems:
    maps = torch.zeros(1, 1, 8, 8)
    try:
        if key == "gan_opt":
            loss(maps, True, is_disc=True)
        else:
            loss([maps], [maps])
    except Exception as error:  # a registered class can raise anything
        given = "logits, as BasicSR's GANLoss does" if key == "gan_opt" else "two lists of the discriminator's layers"
        return [(f"train:{key}:type", f"{block.type} has to take {given} ({error})")]
    return []
