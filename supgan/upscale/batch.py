"""Running `supgan upscale` over many files: threads read ahead and write behind, while the network runs."""

import os
import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from tqdm import tqdm

from supgan_data.errors import UserError
from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.rgb import write_rgb

from .comparison import comparison
from .plan import Job
from .upscaler import Upscaler

_READ_AHEAD = 3
_UNWRITTEN_BYTES = 400_000_000


@dataclass
class JobRunner:
    upscaler: Upscaler
    format: str | None = None
    quality: int | None = None
    overwrite: bool = False
    written: int = 0
    failed: int = 0

    def run(self, jobs: Sequence[Job]) -> None:
        """A file that fails is named on the standard error stream and counted, and the rest go on."""
        readers, writers = ThreadPoolExecutor(2), ThreadPoolExecutor(min(os.cpu_count() or 1, 12))
        reads = deque(readers.submit(self.upscaler.read, job.source, self.format) for job in jobs[:_READ_AHEAD])
        writes: deque[tuple[Job, Future[None], float]] = deque()
        bar = tqdm(total=len(jobs), disable=None, bar_format="{l_bar}{bar}| {n:.1f}/{total} [{elapsed}<{remaining}]")
        try:
            for index, job in enumerate(jobs):
                read = reads.popleft()
                if index + _READ_AHEAD < len(jobs):
                    reads.append(readers.submit(self.upscaler.read, jobs[index + _READ_AHEAD].source, self.format))
                try:
                    picture = read.result()
                    size = sum(frame.nbytes for frame in picture.frames) * self.upscaler.scale**2
                    while writes and (writes[0][1].done() or size + sum(w[2] for w in writes) > _UNWRITTEN_BYTES):
                        self._settle(*writes.popleft()[:2])
                    write = writers.submit(self._write, job, picture, self._enlarge(job, picture, bar))
                    writes.append((job, write, size))
                except (UserError, MemoryError) as error:
                    self._fail(job, error)
                bar.update(index + 1 - bar.n)
            while writes:
                self._settle(*writes.popleft()[:2])
        finally:
            bar.close()
            readers.shutdown(cancel_futures=True)
            writers.shutdown()

    def _keeps_result(self, job: Job) -> bool:
        """Whether only the comparison is still to be made."""
        return not self.overwrite and job.target.is_file()

    def _enlarge(self, job: Job, picture: Picture, bar: tqdm) -> Picture | None:
        if self._keeps_result(job):
            return None
        try:
            return self.upscaler.enlarge_picture(picture, lambda share: bar.update(0.999 * share))
        except UserError as error:
            raise UserError(f"{job.source}: {error}") from error

    def _write(self, job: Job, before: Picture, after: Picture | None) -> None:
        if after is not None:
            write_picture(job.target, after, self.format or before.format, self.quality)
        if job.comparison:
            write_rgb(job.comparison, comparison(before, after or read_picture(job.target, first_only=True)))

    def _settle(self, job: Job, write: Future[None]) -> None:
        try:
            write.result()
        except (UserError, MemoryError) as error:
            self._fail(job, error)
        else:
            self.written += 1

    def _fail(self, job: Job, error: Exception) -> None:
        self.failed += 1
        tqdm.write(str(error) if isinstance(error, UserError) else f"{job.source}: out of memory.", sys.stderr)
