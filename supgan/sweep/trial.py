"""One run of a sweep: its commands, and how far it has got."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from supgan.report.runs import seeded_name
from supgan_data.storage.files import write_text
from supgan_model.networks.download import find_weights
from supgan_model.options.schema import BHFTMOptions
from supgan_model.scoring.records import FOLDER, SetScores
from supgan_model.training.checkpoints import Checkpoints

STARTS = ("pretrain_network_g", "pretrain_network_d")
_RECORD = "sweep.json"


def _digest(weights: object) -> str | None:
    return hashlib.sha256(find_weights(str(weights)).read_bytes()).hexdigest() if weights else None


@dataclass(frozen=True, eq=False)
class Recipe:
    """An option file with its overrides, which has passed its checks."""

    file: str
    overrides: tuple[str, ...]
    options: BHFTMOptions
    pictures: dict[str, str | None]
    """A fingerprint of each set that decides the result."""

    def arguments(self, **values: object) -> list[str]:
        """For `basicsr`, with `values` overriding too."""
        more = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
        return ["-opt", self.file, "--force_yml", *self.overrides, *more]


@dataclass(frozen=True, eq=False)
class Trial:
    """The test of a network that needs no training."""

    arm: Recipe
    test: Recipe

    @property
    def name(self) -> str:
        return self.arm.options.name

    @property
    def results(self) -> Path:
        return Path("results", self.name)

    @property
    def log(self) -> Path:
        """Beside the run's folder, which a new start moves aside."""
        return Path("experiments", f"{self.name}.log")

    @property
    def network(self) -> dict[str, object]:
        """The keys that tell the test what to run."""
        options = self.arm.options
        return {
            "network_g": options.network_g,
            "path:pretrain_network_g": options.path.pretrain_network_g,
            "path:param_key_g": options.path.param_key_g or self.test.options.path.param_key_g,
        }

    def is_trained(self) -> bool:
        return True

    def begin(self) -> None:
        """Called before the first of its commands."""

    def commands(self) -> list[list[str]]:
        """The arguments of each `basicsr` command that is still to run."""
        return [["test", *self.test.arguments(name=self.name, **self.network)]]

    def has_scores(self) -> bool:
        return any(SetScores.read(file).means for file in self.results.glob(f"{FOLDER}/[!.]*.json"))

    def is_tested(self) -> bool:
        """Whether the saved scores are of these weights, by this test, on these pictures."""
        record = self.results / _RECORD
        return self.is_trained() and record.is_file() and record.read_bytes() == self._record().encode()

    def mark_tested(self) -> None:
        write_text(self.results / _RECORD, self._record())

    def _record(self) -> str:
        facts = self.network | {"pictures": self.test.pictures}
        facts |= self.test.options.model_dump(mode="json", include={"datasets", "val"})
        facts["sha256"] = _digest(self.network["path:pretrain_network_g"])
        return json.dumps(facts, indent=1, sort_keys=True)


@dataclass(frozen=True, eq=False)
class SeededTrial(Trial):
    """An arm's training with one seed, and then the test of its last checkpoint."""

    seed: int

    @property
    def name(self) -> str:
        return seeded_name(self.arm.options.name, self.seed)

    @property
    def experiment(self) -> Path:
        return Path("experiments", self.name)

    @property
    def steps(self) -> int:
        assert self.arm.options.train is not None
        return self.arm.options.train.total_iter

    @property
    def reached(self) -> int:
        return max(Checkpoints(self.experiment).steps(), default=0)

    @property
    def network(self) -> dict[str, object]:
        last = Checkpoints(self.experiment).network_path("g", self.steps)
        key = self.test.options.path.param_key_g
        return {"network_g": None, "path:pretrain_network_g": last.as_posix(), "path:param_key_g": key}

    @property
    def _start_record(self) -> Path:
        return Path("experiments", f"{self.name}.start.json")

    def _starts(self) -> dict[str, str | None]:
        return {key: _digest(getattr(self.arm.options.path, key)) for key in STARTS}

    def begin(self) -> None:
        if not (self.reached or self.is_trained()):
            write_text(self._start_record, json.dumps(self._starts()))

    def changed_starts(self) -> list[str]:
        """The keys whose files hold other weights than when a sweep began this run."""
        if not self._start_record.is_file():
            return []
        then = json.loads(self._start_record.read_bytes())
        return [key for key, now in self._starts().items() if then.get(key) != now]

    def is_trained(self) -> bool:
        return all(Checkpoints(self.experiment).network_path("g", tag).is_file() for tag in (self.steps, "latest"))

    def commands(self) -> list[list[str]]:
        if self.is_trained():
            return super().commands()
        training = ["train", "--auto_resume", *self.arm.arguments(name=self.name, manual_seed=self.seed)]
        return [training, *super().commands()]
