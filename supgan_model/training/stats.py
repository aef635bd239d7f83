"""`stats.jsonl`: one JSON object for each log line and each validation of a run."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from supgan_data.errors import UserError
from supgan_data.storage.files import atomic_path


class Stats:
    def __init__(self, run: str | Path) -> None:
        self.path = Path(run, "stats.jsonl")

    def append(self, record: dict[str, Any]) -> None:
        # JSON has no infinity, which is the PSNR of a perfect result.
        record = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise UserError(f"{self.path}: cannot write: {error.strerror}.") from error

    def rewind(self, step: int) -> None:
        """Drop what a resume from `step` will write again: later lines, and that step's validation."""
        if not self.path.exists():
            return
        kept = []
        for line in self.path.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError):  # a kill can cut the last line short
                record = json.loads(line)
                if record["iter"] < step or (record["iter"] == step and "dataset" not in record):
                    kept.append(line + "\n")
        with atomic_path(self.path) as partial:
            partial.write_text("".join(kept), encoding="utf-8")
