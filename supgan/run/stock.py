"""Models without a schema, such as BasicSR's own: what can be checked of their options, and how they save."""

import inspect
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from basicsr.metrics import calculate_metric
from basicsr.models.video_base_model import VideoBaseModel
from basicsr.utils import get_root_logger, imwrite, tensor2img
from basicsr.utils.registry import DATASET_REGISTRY, METRIC_REGISTRY, MODEL_REGISTRY
from torch import nn
from torch.nn import functional as F
from torch.utils.data import default_collate

from supgan_data.batching.foreign import cause_of
from supgan_data.errors import UserError
from supgan_model import metrics, ranks
from supgan_model.networks.build import load_state
from supgan_model.networks.weight_files import first_not_finite, read_file, read_weights, refuse_not_finite
from supgan_model.options.files import OptionFile, Values
from supgan_model.options.problems import Problems, look_up
from supgan_model.options.registry import registered
from supgan_model.options.unused import Unused, value_at
from supgan_model.preflight import raise_problems
from supgan_model.preflight.datasets import check_name, check_names
from supgan_model.scoring.from_network import result_names
from supgan_model.training.checkpoints import Checkpoints, Content, write_file

_TAKE_PAIRS = tuple(f"basicsr.models.{name}_model" for name in ("sr", "srgan", "esrgan", "swinir", "hifacegan"))
_DEGRADE_ON_CUDA = ("basicsr.models.realesrgan_model", "basicsr.models.realesrnet_model")


def home_of_model(values: Values) -> str:
    return registered(MODEL_REGISTRY, values["model_type"]).__module__


def takes_pairs(values: Values) -> bool:
    return home_of_model(values) in _TAKE_PAIRS


def is_for_pictures(values: Values) -> bool:
    """Whether it is one of BasicSR's own models that restore single pictures."""
    return home_of_model(values) in (*_TAKE_PAIRS, *_DEGRADE_ON_CUDA)


def is_for_videos(values: Values) -> bool:
    model = registered(MODEL_REGISTRY, values["model_type"])
    return issubclass(model, VideoBaseModel) and home_of_model(values).startswith("basicsr.")


def unused(values: Values, training: bool) -> Unused:
    """The blocks that BasicSR's loops would pass over, or a test would take for a test set."""
    if not training:
        return {"this is a test": ["datasets:train"]}
    sets = [f"datasets:{key}" for key in values["datasets"] if key != "train"]
    if not sets and is_for_pictures(values):
        return {"there is no validation set": ["val"]}
    return {} if values.get("val") else {"there is no `val` block": sets}


def stock_values(file: OptionFile, training: bool, resuming: bool) -> Values:
    """The options as BasicSR would complete them, once the keys that its loop reads are known to be there."""
    values = file.values
    blocks = ["datasets", "datasets:train", "train", "logger"] if training else ["datasets", "val"]
    problems: Problems = [(key, "is missing") for key in blocks if not isinstance(value_at(values, key), dict)]
    if not isinstance(values.get("name"), str):
        problems.append(("name", "is missing"))
    raise_problems(file, problems)
    problems += check_name("name", values["name"])
    values["path"] = values.get("path") or {}
    values["datasets"] = {key: block for key, block in values["datasets"].items() if block}
    for key, dataset in values["datasets"].items():
        dataset |= {"phase": key.split("_")[0]} | {name: values[name] for name in ("scale",) if name in values}
        dataset.setdefault("name", key)
        look_up(DATASET_REGISTRY, dataset.get("type"), f"datasets:{key}:type", problems)
    problems += check_names(values["datasets"])
    if not training and not values["datasets"].keys() - {"train"}:
        problems.append(("datasets", "names no test set"))
    for block in (values["path"], *values["datasets"].values()):
        for key, path in block.items():
            if isinstance(path, str) and key.startswith(("dataroot", "pretrain_network", "resume_state")):
                block[key] = os.path.expanduser(path)
    for key, path in values["path"].items():
        if key.startswith("pretrain_network") and path and not resuming and not os.path.isfile(path):
            problems.append((f"path:{key}", f"no such file: {path}"))
    if values.get("val"):
        values["val"] = {"save_img": False, "suffix": None} | values["val"]
        problems += _check_metrics(values)
    if training:
        problems += _check_counts(values)
        if size := values["datasets"]["train"].get("gt_size"):
            values.setdefault("gt_size", size)  # BasicSR's Real-ESRGAN models read it here
    raise_problems(file, problems)
    return values


def _check_counts(values: Values) -> Problems:
    keys = ["train:total_iter", "logger:print_freq", "logger:save_checkpoint_freq", "datasets:train:batch_size_per_gpu"]
    if values.get("val"):
        keys.append("val:val_freq")
    counts = {key: value_at(values, key) for key in keys}
    problems = [
        (key, "needs a number above 0") for key, n in counts.items() if not (isinstance(n, int | float) and n > 0)
    ]
    milestones = value_at(values, key := "train:scheduler:milestones") or []
    if not isinstance(milestones, list) or not all(isinstance(step, int | float) for step in milestones):
        problems.append((key, f"needs a list of numbers, not {milestones!r:.60}"))
    periods = value_at(values, key := "train:scheduler:periods")
    if not problems and isinstance(periods, list) and all(isinstance(period, int | float) for period in periods):
        problems += (
            [(key, "end before total_iter. Add a period")] if counts["train:total_iter"] > sum(periods) + 1 else []
        )
    return problems


def _check_metrics(values: Values) -> Problems:
    """Each is first called at the first validation, which can be hours away."""
    problems: Problems = []
    sets = [block for key, block in values["datasets"].items() if key != "train"]
    pictures = ["img", "img2"] if all(block.get("dataroot_gt") for block in sets) else ["img"]
    for name, block in (values["val"].get("metrics") or {}).items():
        key = f"val:metrics:{name}"
        if not look_up(METRIC_REGISTRY, value_at(block, "type"), f"{key}:type", problems):
            continue
        if metrics.lower_is_better(block):
            block["better"] = "lower"  # BasicSR would report the highest NIQE as the best
        if sets and home_of_model(values).startswith("basicsr."):
            try:
                arguments = dict.fromkeys(pictures) | block
                inspect.signature(METRIC_REGISTRY.get(arguments.pop("type")), follow_wrapped=False).bind(**arguments)
            except (TypeError, KeyError) as error:
                advice = ". `img2` is the ground truth, from each set's dataroot_gt" if len(pictures) == 1 else ""
                problems.append((key, f"{block['type']} cannot be called: {error}{advice}"))
    return problems


def check_devices(values: Values, gpus: int, processes: bool) -> None:
    if gpus:
        return
    name = values["model_type"]
    if home_of_model(values) in _DEGRADE_ON_CUDA:
        raise UserError(
            f"{name} needs a GPU, and PyTorch can use none here. BHFTMModel does not: set model_type to that, and "
            "datasets:train:type to FourPatchDataset."
        )
    if processes:
        raise UserError(f"{name} needs GPUs to run in several processes. BHFTMModel does not.")
    if value_at(values, "datasets:train:prefetch_mode") == "cuda":
        values["datasets"]["train"]["prefetch_mode"] = None


def try_model(model: Any, datasets: Mapping[str, Any]) -> None:
    """Refuse a test of random weights, and meet now what would stop the first validation."""
    if not is_for_pictures(model.opt):
        return
    if not model.is_train:
        if not model.opt["path"].get("pretrain_network_g") and list(model.net_g.parameters()):
            raise UserError("path:pretrain_network_g is not set. A test needs trained weights.")
    elif model.opt.get("val"):
        model.is_train = False  # or the Real-ESRGAN models would degrade the picture
        for dataset in (dataset for key, dataset in datasets.items() if key != "train"):
            sizes = {index: dataset[index]["lq"].shape[1:] for index in range(len(dataset))}
            smallest, oddest = (min(sizes, key=lambda index: of(*sizes[index])) for of in (min, math.gcd))
            for index in {smallest, oddest}:
                _try_validation(model, dataset[index])
        model.is_train = True


def _try_validation(model: Any, sample: Mapping[str, Any]) -> None:
    """The metrics get the enlarged input, since an untrained network's output can be flat."""
    try:
        model.feed_data(default_collate([sample]))
        model.test()
    except RuntimeError as error:
        advice = "SwinIRModel and BHFTMModel pad a picture to a size that the network takes"
        raise UserError(f"{sample['lq_path']}: network_g fails on it ({cause_of(error)}). {advice}.") from error
    pictures = {"img": tensor2img(F.interpolate(sample["lq"][None], model.output.shape[2:], mode="bicubic"))}
    if "gt" in sample:
        pictures["img2"] = tensor2img(sample["gt"])
    for name, block in (model.opt["val"].get("metrics") or {}).items():
        try:
            fault = "its value is not a number" if math.isnan(calculate_metric(pictures, block)) else None
        except Exception as error:  # a registered function can raise anything
            fault = cause_of(error)
        if fault:
            raise UserError(f"val:metrics:{name}: cannot score {sample['lq_path']}: {fault}")


def keep_optimisers_settings(train: Values, before: Values) -> list[str]:
    """BasicSR takes them from the state, so `train` gets those that the run had `before`. Returns the keys changed."""
    kept = {
        key: old for key, old in before.items() if key.startswith(("optim_", "scheduler")) and old != train.get(key)
    }
    train |= kept
    return [f"train:{key}" for key in kept]


def read_state(path: str | Path, model_type: str) -> Content:
    state = read_file(path)
    if "schedulers" not in state:
        made_by = value_at(state, "options:model_type") or "another model"
        raise UserError(
            f"{path}: is a state of {made_by}, which {model_type} cannot resume. To go on from its weights, start a "
            "run with another name and set path:pretrain_network_g."
        )
    run = Checkpoints(Path(path).absolute().parent.parent)
    for network in sorted(run.models.glob(f"*_{state['iter']}.pth")) or [run.network_path("g", state["iter"])]:
        read_file(network)  # BasicSR reads them too late to go back a checkpoint
    return state


def load_network(
    model: Any, net: nn.Module, load_path: str, strict: bool = True, param_key: str | None = "params"
) -> None:
    """In place of BasicSR's `BaseModel.load_network`, which notices no damage and no mistyped key."""
    state, network = read_weights(load_path, param_key), model.get_bare_model(net)
    refuse_not_finite(state, load_path)
    get_root_logger().info(f"Loading {type(network).__name__} from {load_path}.")
    for misfit in load_state(network, state, load_path, strict):
        get_root_logger().warning(f"Not loaded from {load_path}: {misfit}.")


def validate(
    model: Any, validation: Callable[..., None], loader: Any, current_iter: int | str, *rest: Any, **named: Any
) -> None:
    """BasicSR names each saved picture by its file's stem alone, so namesakes would overwrite each other."""
    names, opt = iter(result_names(loader.dataset) or ()), model.opt
    folder = Path(opt["path"]["visualization"])
    if not opt["is_train"] or len(opt["datasets"]) > 2:
        folder /= loader.dataset.opt["name"]

    def write(image: Any, path: str) -> None:
        if (name := next(names, None)) is None:
            imwrite(image, path)
        elif opt["is_train"]:
            imwrite(image, str(folder / name / f"{Path(name).name}_{current_iter}.png"))
        else:
            imwrite(image, str(folder / f"{name}_{opt['val']['suffix'] or opt['name']}.png"))

    with ExitStack() as patches:
        if is_for_pictures(opt):
            for module in ("basicsr.models.sr_model", "basicsr.models.hifacegan_model"):
                patches.enter_context(patch(f"{module}.imwrite", write))
        validation(loader, current_iter, *rest, **named)


def save_network(
    model: Any,
    net: nn.Module | list[nn.Module],
    net_label: str,
    current_iter: int,
    param_key: str | list[str] = "params",
) -> None:
    """With the arguments of BasicSR's `BaseModel.save_network`."""
    if ranks.rank():
        return
    networks = net if isinstance(net, list) else [net]
    keys = param_key if isinstance(param_key, list) else [param_key]
    content: Content = {key: model.get_bare_model(one).state_dict() for key, one in zip(keys, networks, strict=True)}
    if name := next(filter(None, map(first_not_finite, content.values())), None):
        raise UserError(f"{net_label}'s {name} is not finite, so training stops. Try a lower learning rate.")
    label = net_label.removeprefix("net_")
    if arch := model.opt.get(f"network_{label}"):
        content["arch"] = arch
    content["iter"] = int(model.opt["train"]["total_iter"]) if current_iter == -1 else current_iter
    run = Checkpoints(model.opt["path"]["experiments_root"])
    write_file(run.models / f"{net_label}_{'latest' if current_iter == -1 else current_iter}.pth", content)
