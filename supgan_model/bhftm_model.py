"""`BHFTMModel`: trains, validates and tests any super-resolution generator."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from basicsr.utils.registry import MODEL_REGISTRY

from supgan_data.batching.pair_maker import PairMaker
from supgan_data.errors import UserError

from . import ranks
from .inference.engine import Engine
from .networks.generator import LoadedGenerator, load_generator, rebuild_generator
from .networks.layout import place
from .networks.spandrel_networks import NAMES, descriptor_of
from .objective import Objective
from .options.files import Values
from .options.schema import BHFTMOptions, Validation
from .preflight.starts import network_of_start
from .scoring.from_network import score_dataset
from .scoring.records import SetScores
from .training.base_model import ResumableModel
from .training.checkpoints import Content
from .training.gradients import Batch


@MODEL_REGISTRY.register()
class BHFTMModel(ResumableModel[BHFTMOptions]):
    Options = BHFTMOptions

    def __init__(self, opt: Values) -> None:
        super().__init__(opt)
        options = self.options
        self.val: Validation = options.val or Validation()
        self.metrics = {name: block for name, block in self.val.metrics.items() if block}
        if not self.is_train or options.train is None:
            self.net_g = self._network_to_test()
            return
        if options.network_g is None and (start := options.path.pretrain_network_g):  # BasicSR's pipeline, unchecked
            options.network_g = network_of_start(options, start)
        self.net_g = self.add_network("g")
        if type(self.net_g) in NAMES and descriptor_of(self.net_g) is None:
            self.log.warning("spandrel does not recognise network_g at these sizes, so chaiNNer will not load it.")
        self.net_d = self.add_network("d") if options.train.gan_opt else None
        self.objective = Objective(options, self.net_g, self.net_d)
        place(self.objective.loss_modules, self.device)
        self.prepare_training(self.objective, *self.objective.perceptual.values())
        self.objective.ema = self.ema
        self.pairs = PairMaker(options, options.queue_size, self.device, self.seed, ranks.rank())

    def _network_to_test(self) -> torch.nn.Module:
        path = self.options.path.pretrain_network_g
        network = self.add_network("g") if self.options.network_g else None
        if network is not None and (path or not list(network.parameters())):
            return network
        if path is None:
            raise UserError("path:pretrain_network_g is not set. A test needs trained weights.")
        generator = load_generator(path, self.options.path.param_key_g)
        if generator.scale != self.options.scale:
            raise UserError(f"{path} enlarges ×{generator.scale}, but scale is {self.options.scale}.")
        return generator

    def _generator_to_score(self) -> LoadedGenerator:
        """What `supgan upscale` would load from a checkpoint of now."""
        if isinstance(self.net_g, LoadedGenerator):
            return self.net_g
        assert self.options.network_g is not None
        state = (self.net_g if self.ema is None else self.ema).state_dict()
        return rebuild_generator(self.options.network_g, {key: value.cpu() for key, value in state.items()})

    def make_batch(self, data: Mapping[str, Any]) -> Batch:
        return self.pairs(data, self.step + 1)

    def updates(self, label: str) -> bool:
        recipe = self.objective.recipe
        waits = self.net_d is not None and (self.step % recipe.net_d_iters or self.step <= recipe.net_d_init_iters)
        return label == "d" or not waits

    def rank_state(self) -> Content:
        return {"pool": self.pairs.pool.held}

    def load_rank_state(self, state: Content) -> None:
        pool = self.pairs.pool
        pool.held = {key: held[: pool.size].to(self.device) for key, held in state.get("pool", {}).items()}

    def score_set(self, dataset: Any, save_img: bool) -> SetScores:
        suffix = self.step if self.is_train else self.val.suffix
        folder, ending = (
            Path(self.opt["path"]["visualization"], dataset.opt["name"]),
            "" if suffix is None else f"_{suffix}",
        )
        return score_dataset(
            self._engine(),
            dataset,
            metrics=self.metrics,
            image_path=(lambda stem: folder / f"{stem}{ending}.png") if save_img else None,
            cancelled=lambda: self.stop_requested,
        )

    def enlarger(self) -> Callable[[torch.Tensor], torch.Tensor]:
        return self._engine().enlarge

    def _engine(self) -> Engine:
        return Engine(self._generator_to_score(), self.device, self.val.precision)
