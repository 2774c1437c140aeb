"""What a case of the sweep is, and how its contestants are compared and timed."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_BLOCK_SECONDS = 0.004  # short calls are timed in blocks, so that reading the clock costs nothing
_LONG_SECONDS = 0.5  # calls are timed three times or more, unless that takes longer than this


@dataclass
class Contest:
    """Calls that do the same work. The fastest of `peers` counts."""

    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    all_kept: Callable[[], object] | None = None  # the same net, created with every blob kept
    uncompiled: Sequence[str] = ()


class Mismatch(Exception):
    """Two ways to do the same work gave different results."""


def require_close(what, found, wanted, tolerance=1e-4):
    found, wanted = (np.asarray(x, np.float64).ravel() for x in (found, wanted))
    if found.shape != wanted.shape:
        raise Mismatch(f"{what}: {found.size} numbers instead of {wanted.size}")
    error, size = np.linalg.norm(found - wanted), np.linalg.norm(wanted)
    if not error <= tolerance * size:
        raise Mismatch(f"{what}: off by {error:.3g} in {size:.3g}")


def cycling(call, inputs):
    """A call without arguments that takes the inputs in turn."""
    turns = itertools.cycle(inputs)
    return lambda: call(next(turns))


def wait_until_idle():
    """Thread pools spin for a while after their last job, which would slow whoever is timed next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("Some thread of this process is still busy after two seconds.")


def seconds_per_call(call, budget, clock):
    """The median over about `budget` seconds, after a call that warms up."""

    def block(calls):
        start = clock()
        for _ in range(calls):
            call()
        return (clock() - start) / calls

    wait_until_idle()
    call()
    deadline, times = clock() + budget, [block(1)]
    while clock() < deadline or (len(times) < 3 and sum(times) < _LONG_SECONDS):
        times.append(block(math.ceil(_BLOCK_SECONDS / max(times[-1], 1e-6))))
    return statistics.median_low(times)
