"""The settings that have no effect on a run, given its other settings."""

import copy
from collections.abc import Iterable
from typing import Any

from supgan_data.degradation.blur_kernels import KernelOptions
from supgan_data.degradation.options import DegradationOptions

from .detector import DetectorOptions
from .files import OptionFile, Values
from .recipe import GANTraining, Training
from .schema import BHFTMOptions, RunOptions

Unused = dict[str, list[str]]
"""Keys, such as `train:optim_d`, under the reason why they are not used."""

_OF_ANY_CHAIN = ("scale", "degradation", "four_patch", "gt_usm", "everyday")
_OF_REALESRGAN = [
    *(key for key in DegradationOptions.model_fields if key not in _OF_ANY_CHAIN),
    *(f"datasets:train:{key}" for key in KernelOptions.model_fields),
]
_OF_BASICSRS_LOADER = (
    *("use_shuffle", "dataset_enlarge_ratio", "prefetch_mode", "num_prefetch_queue"),
    *("pin_memory", "persistent_workers"),
)


def unused(options: RunOptions) -> Unused:
    if (train := options.train) is None:
        making_pairs = [key for key in DegradationOptions.model_fields if key != "scale"]
        return {
            "this is a test": ["train", "datasets:train", "network_d", "path:resume_state", "val:val_freq", "logger"],
            "a test degrades nothing (`supgan prepare --pairs` does)": making_pairs,
        }
    loader = [f"datasets:train:{key}" for key in _OF_BASICSRS_LOADER]
    found = {"only BasicSR's own models need that": ["find_unused_parameters", "val:pbar", *loader]}
    validation_sets = [f"datasets:{key}" for key in options.datasets if key != "train"]
    if not validation_sets:
        found["there is no validation set"] = ["val"]
    elif options.val is None:
        found["there is no `val` block"] = validation_sets
    if not (options.logger.wandb and options.logger.wandb.project):
        found["there is no wandb project"] = ["logger:wandb:resume_id"]
    found["this is not a test"] = ["val:suffix"]
    cosine = train.scheduler.type == "CosineAnnealingRestartLR"
    of_others = ("milestones", "gamma", "restarts") if cosine else ("periods", "eta_min")
    found[f"the scheduler is {train.scheduler.type}"] = [f"train:scheduler:{key}" for key in of_others]
    for label in "gd":
        if getattr(options.path, f"pretrain_network_{label}") is None:
            found[f"there is no pretrain_network_{label}"] = [f"path:param_key_{label}", f"path:strict_load_{label}"]
    if not getattr(train, "gan_opt", None):
        found["there is no gan_opt"] = [
            *("network_d", "gan_gt_usm", "path:pretrain_network_d"),
            *("train:optim_d", "train:net_d_iters", "train:net_d_init_iters"),
        ]
    if isinstance(options, BHFTMOptions):
        found |= unused_in_making_pairs(options)
    elif isinstance(options, DetectorOptions):
        sizes = [f"{key}:image_size" for key in validation_sets]
        found["a detector is validated on whole photos, and makes no pictures"] = ["val:save_img", *sizes]
    return found


def unused_in_making_pairs(options: BHFTMOptions) -> Unused:
    assert options.train is not None
    found = {}
    if not any(block.perceptual for block in options.train.losses.values()):
        found["there is no perceptual loss"] = ["percep_gt_usm"]
    if options.ready_made:
        keys = ["degradation", "four_patch", "everyday", "queue_size"]
        if options.high_order_degradation:
            keys.append("high_order_degradation")
        if options.l1_gt_usm is not None:  # or else it follows gt_usm
            keys.append("gt_usm")
        return found | {"the inputs are ready-made": [*keys, "datasets:train:crop_size", *_OF_REALESRGAN]}
    found["there is no dataroot_lq"] = ["datasets:train:filename_tmpl"]
    of_chain = {"realesrgan": _OF_REALESRGAN, "everyday": ["everyday"]}
    others = [key for chain, keys in of_chain.items() if chain != options.degradation for key in keys]
    return found | {f"the degradation is {options.degradation}": others}


def unused_keys(options: RunOptions) -> list[str]:
    return [key for keys in unused(options).values() for key in keys]


def without(values: Values, keys: Iterable[str]) -> Values:
    values = copy.deepcopy(values)
    for key in keys:
        parent, _, last = key.rpartition(":")
        if isinstance(block := value_at(values, parent) if parent else values, dict):
            block.pop(last, None)
    return values


def value_at(values: object, key: str) -> Any:
    for part in key.split(":"):
        values = values.get(part) if isinstance(values, dict) else None
    return values


def not_used(keys_by_reason: Unused, typed: Values) -> list[str]:
    """A line for each reason why settings that the files give do nothing."""
    given = {why: [key for key in keys if value_at(typed, key) is not None] for why, keys in keys_by_reason.items()}
    return [f"Not used, since {why}: {', '.join(keys)}." for why, keys in given.items() if keys]


def _turn_nothing_off(file: OptionFile) -> list[str]:
    """Losses and metrics have any names, so no schema finds a slip in one that has no block."""
    losses = [key for key in file.unset if key.endswith("_opt") and key.split(":")[-1] not in GANTraining.model_fields]
    metrics = [key for key in file.unset if key.rpartition(":")[0] == "val:metrics"]
    return [key for key in losses + metrics if value_at(file.values, key) is None]


def notices(options: RunOptions, file: OptionFile) -> list[str]:
    """A line for each reason why settings do nothing, and for those that would surprise."""
    lines = not_used(unused(options), file.values)
    if file.dropped:
        lines.append(f"Not used, since the block's new type lacks them: {', '.join(file.dropped)}.")
    if slips := _turn_nothing_off(file):
        lines.append(f"Not used, since there is no such block to keep or turn off: {', '.join(slips)}.")
    if (train := options.train) is None:
        return lines
    lines += _about_the_rate(train)
    if not isinstance(options, BHFTMOptions) or not isinstance(train, GANTraining):
        return lines
    if train.gan_opt and train.net_d_init_iters >= train.total_iter:
        lines.append(
            f"The generator will not change: train:net_d_init_iters has it wait {train.net_d_init_iters} steps."
        )
    if not any(block.weight for block in train.losses.values()):
        lines.append("The generator will not change: every loss has a loss_weight of 0.")
    if options.val and len(options.datasets) > 1 and not any(options.val.metrics.values()):
        lines.append("val:metrics names no metric, so there will be no scores and no net_g_best.pth.")
    if options.ready_made:
        switches = ["l1_gt_usm", "percep_gt_usm", "gan_gt_usm", "gt_usm"]
        if sharpening := [key for key in switches if getattr(options, key) and key not in unused_keys(options)]:
            lines.append(
                f"The ground truths of your pairs are sharpened before the losses see them. To train on them as they "
                f"are, set these to false: {', '.join(sharpening)}."
            )
    return lines


def _about_the_rate(train: Training) -> list[str]:
    lines, schedule, total = [], train.scheduler, train.total_iter
    if not train.optim_g.lr:
        lines.append("The generator will not change: train:optim_g:lr is 0.")
    if train.warmup_iter > total:
        lines.append(f"The learning rate is never reached: train:warmup_iter ({train.warmup_iter}) is past total_iter.")
    if schedule.type == "CosineAnnealingRestartLR":
        if total > sum(schedule.periods):
            lines.append(
                f"The learning rate stays at eta_min after step {sum(schedule.periods)}, where the periods end."
            )
    elif late := [step for step in schedule.milestones if step >= total]:
        lines.append(f"Not reached by step {total}: train:scheduler:milestones {late}.")
    return lines
