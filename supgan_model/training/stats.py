"""`stats.jsonl`: one JSON object for each log line and each validation of a run."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from supgan_data.errors import UserError
from supgan_data.storage.files import write_text

Record = dict[str, Any]
"""`iter`, the `dataset` if it is a validation, and numbers."""


class Stats:
    def __init__(self, run: str | Path) -> None:
        self.path = Path(run, "stats.jsonl")

    def append(self, record: Record) -> None:
        # JSON has no infinity, which is the PSNR of a perfect result.
        record = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise UserError(f"{self.path}: cannot write: {error.strerror}.") from error

    def read(self) -> list[Record]:
        records = []
        if self.path.exists():
            for line in self.path.read_text(encoding="utf-8", errors="replace").splitlines():
                with suppress(ValueError):  # a kill can cut the last line short
                    records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and "iter" in record]

    def rewind(self, step: int) -> None:
        """Drop what a resume from `step` will write again: later lines, and that step's validation."""
        kept = [one for one in self.read() if one["iter"] < step or (one["iter"] == step and "dataset" not in one)]
        write_text(self.path, "".join(json.dumps(record) + "\n" for record in kept))
