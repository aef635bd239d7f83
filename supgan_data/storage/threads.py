"""Work that goes on beside the caller's."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_ahead[Key, Item](
    read: Callable[[Key], Item], keys: Iterable[Key], threads: int
) -> Iterator[tuple[Key, Future[Item]]]:
    """Each key with its `read(key)`, in order, a few of which are under way while the caller works."""
    with ThreadPoolExecutor(threads) as pool:
        started = ((key, pool.submit(read, key)) for key in keys)
        pending = deque(islice(started, threads))
        for job in started:
            pending.append(job)
            yield pending.popleft()
        yield from pending
