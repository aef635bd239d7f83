"""What made each file in an output folder, so that a name holds what was asked for and nothing else is lost."""

import json
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from supgan_data.errors import UserError
from supgan_data.pictures.video.formats import is_video
from supgan_data.storage.files import write_text
from supgan_data.storage.locks import Lock, try_lock
from supgan_data.storage.records import HIDDEN, Record, checksum, read_record, record_path, stamp_of

from .plan import Job, Plan, name_key, numbered_names


class ResultFolder:
    """The output folder of a plan. With `overwrite`, whatever has a planned name is replaced."""

    def __init__(self, plan: Plan, overwrite: bool = False) -> None:
        self.plan, self.root, self.overwrite = plan, plan.folder, overwrite
        self.hidden = self.root / HIDDEN

    @contextmanager
    def claim(self, jobs: Iterable[Job]) -> Iterator[None]:
        """Keep other runs from writing these jobs' names. Runs that write other names may share the folder."""
        names = {name_key(job.target.relative_to(self.root)) for job in jobs}
        own = self.hidden / "running" / f"{secrets.token_hex(8)}.json"
        try:
            own.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{self.root}: cannot write there: {error.strerror}.") from error
        try:
            with try_lock(own.with_suffix(".lock")):
                write_text(own, json.dumps(sorted(names)))
                for other in set(own.parent.glob("[!.]*.json")) - {own}:
                    if shared := names & _claimed_names(other):
                        raise UserError(
                            f"{self.root}: another run is writing {min(shared)} there. "
                            "Wait for it, or choose another output folder."
                        )
                yield
        finally:
            _drop_claim(own)

    def place(self, job: Job, settings: str) -> tuple[Job, Record]:
        """The job with the name that it is to write, and the record that its result will have.

        That is the name which this input had before. Failing that, it is the job's own, with a number if the result
        of another input has it.
        """
        source, stamp = self._seen_from_root(job.source), stamp_of(job.source)
        known = self.record_of(job.target)
        unchanged = known is not None and (known.source, known.source_stamp) == (source, stamp)
        wanted = Record(source, stamp, known.source_checksum if known and unchanged else checksum(job.source), settings)
        wanted = replace(wanted, excerpt=is_video(job.source) and bool(self.plan.video.excerpt_mark))
        if known is not None and known.source not in self._sources and not self.plan.one_file:
            job = replace(job, target=self._own_or_free_name(job.target, wanted))
        for path in job.outputs:
            self._check_ours(path)
        return job, wanted

    def finished(self, path: Path, wanted: Record) -> Record | None:
        """The file's record, if it is already what is wanted."""
        known = None if self.overwrite else self.record_of(path)
        return known if known and known.is_as(wanted) else None

    @contextmanager
    def writing(self, path: Path, record: Record) -> Iterator[None]:
        """Around the step that makes `path` appear, whole or not at all."""
        self._check_ours(path)
        known = self.record_of(path)
        if known and known.is_lost_to(record) and not self.overwrite:
            self._put_aside(path, known, record)
            known = None
        self._save(path, record)  # so that a run which is killed now knows the file as its own
        try:
            yield
        except Exception:
            with suppress(UserError):
                self._save(path, known)
            raise
        self._save(path, replace(record, stamp=stamp_of(path), checksum=checksum(path)))

    def remove_outdated(self, path: Path, wanted: Record) -> None:
        """Delete a file of ours that shows another result than the wanted one."""
        known = self.record_of(path)
        if known and known.checksum and not known.is_as(wanted):
            path.unlink()
            self._save(path, None)

    def record_of(self, path: Path) -> Record | None:
        return read_record(self.root, path)

    @cached_property
    def _sources(self) -> set[str]:
        return {self._seen_from_root(job.source) for job in self.plan.jobs}

    @cached_property
    def _planned_names(self) -> set[str]:
        return {name_key(job.target) for job in self.plan.jobs}

    def _seen_from_root(self, source: Path) -> str:
        path = source.parent.resolve() / source.name
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            path = Path(os.path.relpath(path, self.root.resolve()))
        return path.as_posix()

    def _own_or_free_name(self, planned: Path, wanted: Record) -> Path:
        names, path = numbered_names(planned), planned
        while os.path.lexists(path):
            known = self.record_of(path)
            if known and (known.source == wanted.source or known.is_of_input(wanted)):
                return path
            path = next(name for name in names if name_key(name) not in self._planned_names)
        return planned if self.overwrite else path

    def _check_ours(self, path: Path) -> None:
        if path.is_dir():
            raise UserError(f"{path}: is a folder. Move it, or choose another output.")
        if os.path.lexists(path) and not self.overwrite and self.record_of(path) is None:
            raise UserError(
                f"{path}: exists, and is not recorded as a result, or was changed since. "
                "Move it, or give --overwrite to replace it."
            )

    def _put_aside(self, path: Path, known: Record, record: Record) -> None:
        aside = self.hidden / "replaced" / path.relative_to(self.root)
        if aside.exists():
            aside = next(name for name in numbered_names(aside) if not name.exists())
        aside.parent.mkdir(parents=True, exist_ok=True)
        path.rename(aside)
        if known.checksum:
            what = "the whole video" if known.is_of_input(record) else "made from another input, or before it changed"
            tqdm.write(f"{path}: was {what}. It is now {aside}.", sys.stderr)

    def _save(self, path: Path, record: Record | None) -> None:
        if record is None:
            record_path(self.root, path).unlink(missing_ok=True)
        else:
            write_text(record_path(self.root, path), json.dumps(asdict(record)))


def _claimed_names(claim: Path) -> set[str]:
    """Empty if its run has ended."""
    with try_lock(claim.with_suffix(".lock")) as lock, suppress(FileNotFoundError):
        if lock is Lock.TAKEN:
            return set(json.loads(claim.read_bytes()))
    _drop_claim(claim)
    return set()


def _drop_claim(claim: Path) -> None:
    for path in (claim, claim.with_suffix(".lock")):
        with suppress(OSError):  # another run may be looking at it, or have removed it
            path.unlink()
