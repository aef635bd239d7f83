"""Enlarging a video: one thread decodes ahead and one encodes behind, while the network runs."""

import logging
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np
from tqdm import tqdm

from supgan_data.errors import UserError
from supgan_data.pictures.encoding import QUALITY
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.video.choosing import check_times, check_tracks, choose_encoding, frames_per_frame
from supgan_data.pictures.video.encoding import PacketStore
from supgan_data.pictures.video.formats import CODECS, container_of
from supgan_data.pictures.video.frames import first_frame, read_frames
from supgan_data.pictures.video.options import VideoOptions
from supgan_data.pictures.video.scanning import Index, scan
from supgan_data.pictures.video.source import read_header
from supgan_data.pictures.video.timeline import Span, clock
from supgan_data.pictures.video.writing import check_header, write_video
from supgan_data.storage.files import atomic_path
from supgan_data.storage.locks import Lock, try_lock
from supgan_data.storage.records import HIDDEN, checksum, private_name
from supgan_data.storage.threads import read_ahead

if TYPE_CHECKING:
    from .upscaler import Upscaler

_UNENCODED_FRAMES = 3
_INSTANT = Fraction(1, 10**12)  # less than a tick of any clock
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}, {rate_noinv_fmt}]"


class VideoJob:
    """One video on its way to `target`. Making it raises for all that its header shows to be impossible."""

    def __init__(
        self, upscaler: "Upscaler", source: Path, target: Path, options: VideoOptions, quality: int | None = None
    ) -> None:
        self.upscaler, self.source, self.target, self.options = upscaler, source, target, options
        container = container_of(target)
        with self._files_named():
            self.video = video = read_header(source)
            self.span = Span(*options.edges(video.origin))
            size = upscaler.output_size(video.width, video.height)
            self.encoding = choose_encoding(video, container, size, QUALITY if quality is None else quality, options)
            self.notes = check_tracks(video, self.encoding)
            if quality is not None and CODECS[self.encoding.codec].crf is None:
                self.notes.append(f"the quality is not used, since {self.encoding.codec} has none to choose.")
            check_header(video, self.encoding, self.span)

    def run(
        self,
        hidden: Path,
        source_checksum: str,
        tell: Callable[[str], object],
        publishing: Callable[[str], AbstractContextManager[None]] = lambda damage: nullcontext(),
        show_progress: bool = False,
    ) -> str:
        """Write the result, going on from what an earlier run left in `hidden`. Returns a report of any damage.

        `publishing`, given that report, surrounds the step that makes the file appear.
        """
        with self._files_named():
            index = scan(self.video, self.span)
            check_times(self.video, index, self.encoding.container)
        for note in self.notes:
            tell(f"{self.source}: {note}")
        with self._work_folder(hidden, source_checksum) as work:
            whole = work / f"whole{self.target.suffix}"
            with self._files_named():
                store = PacketStore(work, self.encoding, index.damage.within(self.span))
                if store.last_time is not None:
                    tell(f"{self.source}: going on from {clock(store.last_time - self.video.origin)}.")
                self._encode(index, store, show_progress)
                if not store.frames:
                    raise UserError("has no frame that can be decoded in that time.")
                write_video(whole, self.video, self.span, store)
            if store.fields:
                tell(f"{self.source}: deinterlaced; each field became a frame.")
            places = store.damage.describe(self.video.origin)
            report = places and f"damaged at {places}. The result has the {store.frames} frames that could be read."
            with publishing(report), atomic_path(self.target, durable=True) as partial:
                shutil.move(whole, partial)
        return report

    def middle_frames(self) -> tuple[Picture, Picture]:
        """A frame from the middle of the finished result, after the frame of the input that it was made from."""
        with self._files_named():
            result = read_header(self.target)
            times = scan(result, Span()).key_frames
            after = first_frame(result, Span(times[len(times) // 2][0]))
            # Half a frame early, since the result's container may have rounded the time.
            time = after.time + self.encoding.shift - after.duration / 2
            before = first_frame(self.video, Span(time), self.options.deinterlace)
        return Picture([before.pixels]), Picture([after.pixels])

    @contextmanager
    def _work_folder(self, hidden: Path, source_checksum: str) -> Iterator[Path]:
        """The same folder for every attempt at the same result. It is removed when one succeeds."""
        # Another release of FFmpeg may encode with another header, which earlier packets would not fit.
        made_of = source_checksum, self.upscaler.fingerprint, self.encoding, self.options, av.library_versions
        work = hidden / "unfinished" / private_name(repr((self.target.name, made_of)))
        with self._files_named():
            work.mkdir(parents=True, exist_ok=True)
        with try_lock(work / "lock") as lock:
            if lock is Lock.TAKEN:
                raise UserError(f"{self.target}: another run is making it. Wait for that one.")
            yield work
        shutil.rmtree(work, ignore_errors=True)
        with suppress(OSError):  # unless they hold more
            work.parent.rmdir()
            hidden.rmdir()

    def _encode(self, index: Index, store: PacketStore, show_progress: bool) -> None:
        rest = self.span if store.last_time is None else Span(store.last_time + _INSTANT, self.span.end)
        size = self.encoding.width, self.encoding.height
        total = max(store.frames, index.frames * frames_per_frame(self.video, self.options))
        bar = tqdm(
            desc=self.source.name,
            total=total,
            initial=store.frames,
            unit=" frames",
            bar_format=_BAR,
            smoothing=0.05,
            leave=False,
            disable=None if show_progress else True,
        )
        unencoded: deque[Future[None]] = deque()
        small = large = np.empty(0)
        with (
            bar,
            closing(read_frames(self.video, index, rest, store.damage, self.options.deinterlace)) as frames,
            closing(read_ahead(lambda _: next(frames, None), count(), 1)) as reads,  # type: ignore[type-var]
            ThreadPoolExecutor(1) as encoder,
        ):
            try:
                for _, read in reads:
                    if (frame := read.result()) is None:
                        break
                    if not np.array_equal(frame.pixels, small):
                        small, large = frame.pixels, self.upscaler.enlarge_frame(frame.pixels, size)
                    unencoded.append(encoder.submit(store.add, frame._replace(pixels=large)))
                    if len(unencoded) > _UNENCODED_FRAMES:
                        unencoded.popleft().result()
                    bar.total = max(bar.total, bar.n + 1)
                    bar.update()
            finally:
                unencoded.append(encoder.submit(store.save))  # after Ctrl-C too
        for encoded in unencoded:
            encoded.result()

    @contextmanager
    def _files_named(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.source}: {error}") from error
        except OSError as error:
            raise UserError(f"{self.target}: cannot write: {error.strerror or error}.") from error
        except av.FFmpegError as error:
            raise UserError(f"{self.source}: cannot be made into {self.target.name} ({error.strerror}).") from error


def upscale_video(upscaler: "Upscaler", source: Path, target: Path, quality: int | None, options: VideoOptions) -> None:
    """For `Upscaler.upscale_file`. Notes go to the log; damage is raised once the result is written."""
    job = VideoJob(upscaler, source, target, options, quality)
    if damage := job.run(target.parent / HIDDEN, checksum(source), logging.getLogger(__name__).warning):
        raise UserError(f"{source}: {damage}")
