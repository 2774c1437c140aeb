"""Work done by threads a little ahead of its use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

# Each# Each worker holds a chunk, so their number also bounds memory.
WORKERS = min(os.cpu_count() or 1, 4)


class Spread(Protocol):
    """An ordered `map`. `work` has no side effects, and returns only plain data, arrays and tables."""

    def __call__[In, Out](self, work: Callable[[In], Out], items: Iterable[In], /) -> Iterator[Out]: ...


def ahead[In, Out](work: Callable[[In], Out], items: Iterable[In], workers: int = WORKERS) -> Iterator[Out]:
    """`map(work, items)`, in order, with at most `workers` results prepared beyond the one in use."""
    pool = ThreadPoolExecutor(workers, "layermodel-data")
    pending: deque[Future[Out]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
