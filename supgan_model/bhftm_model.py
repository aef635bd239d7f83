"""`BHFTMModel`: trains, validates and tests any super-resolution generator."""

from pathlib import Path
from typing import Any

import torch
from basicsr.utils.registry import MODEL_REGISTRY

from supgan_data.batching.pair_maker import PairMaker
from supgan_data.errors import UserError

from . import metrics, ranks
from .inference.engine import Engine
from .networks.generator import LoadedGenerator, load_generator, rebuild_generator
from .networks.layout import place
from .networks.spandrel_networks import NAMES, descriptor_of
from .objective import Objective
from .options.schema import BHFTMOptions, Validation
from .scoring.from_network import score_dataset
from .training.base_model import ResumableModel


@MODEL_REGISTRY.register()
class BHFTMModel(ResumableModel[BHFTMOptions]):
    Options = BHFTMOptions

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        options = self.options
        self.val: Validation = options.val or Validation()
        self.metrics = {name: block for name, block in self.val.metrics.items() if block}
        if not self.is_train or options.train is None:
            self.net_g = self._network_to_test()
            return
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

    def feed_data(self, data: dict[str, Any]) -> None:
        self.note_skipped(data)
        self.batch = self.pairs(data, self.step + 1)

    def updates(self, label: str) -> bool:
        recipe = self.objective.recipe
        waits = self.net_d is not None and (self.step % recipe.net_d_iters or self.step <= recipe.net_d_init_iters)
        return label == "d" or not waits

    def rank_state(self) -> dict[str, Any]:
        return {"pool": self.pairs.pool.held}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        pool = self.pairs.pool
        pool.held = {key: held[: pool.size].to(self.device) for key, held in state.get("pool", {}).items()}

    def score(self, dataset: Any, save_img: bool) -> dict[str, float]:
        name = dataset.opt["name"]
        suffix = self.step if self.is_train else self.val.suffix
        folder = Path(self.opt["path"]["visualization"], name)
        scores = score_dataset(
            Engine(self._generator_to_score(), self.device, self.val.precision),
            dataset,
            metrics=self.metrics,
            image_path=(lambda stem: folder / f"{stem}{f'_{suffix}' if suffix else ''}.png") if save_img else None,
            cancelled=lambda: self.stop_requested,
        )
        self.log.info(f"{name}{f' at step {self.step:,}' * self.is_train}:\n{scores.summary()}")
        if not self.is_train:
            ranks.on_first(lambda: scores.write(Path(self.opt["path"]["results_root"])))
        return scores.means

    def deciding_metric(self) -> tuple[str, bool]:
        return next(((name, metrics.lower_is_better(block)) for name, block in self.metrics.items()), ("", False))
