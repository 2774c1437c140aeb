"""Where compiled nets spend their time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from layermodel.graph import Origin

NOT_COMPILED = "not compiled"


class Entry(NamedTuple):
    """A fused kernel is listed under the operator that it ends with, or its matrix product's."""

    layer: str
    operator: str
    kernel: str


@dataclass
class Profile:
    """Seconds by layer, operator and kernel, added up over threads. Printing it gives the tables."""

    seconds: dict[Entry, float] = field(default_factory=dict)
    runs: int = 0
    wall_seconds: float = 0.0

    def add(self, origin: Origin, kernel: str, seconds: float) -> None:
        entry = Entry(origin.layer or origin.operator, origin.operator, kernel)
        self.seconds[entry] = self.seconds.get(entry, 0.0) + seconds

    def by(self, key: str) -> dict[str, float]:
        """Seconds by `layer`, `operator` or `kernel`, the largest first."""
        totals: dict[str, float] = {}
        for entry, seconds in self.seconds.items():
            totals[getattr(entry, key)] = totals.get(getattr(entry, key), 0.0) + seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    @property
    def not_compiled(self) -> list[str]:
        """The operators that ran wholly or partly as array code."""
        return sorted({entry.operator for entry in self.seconds if entry.kernel.startswith(NOT_COMPILED)})

    def __str__(self) -> str:
        total = sum(self.seconds.values())
        lines = [f"{self.runs:,} runs took {total:.3f} s on all threads, within {self.wall_seconds:.3f} s."]
        for key in ("layer", "kernel"):
            rows = list(self.by(key).items())
            if len(rows) > 16:
                rows[15:] = [(f"{len(rows) - 15} more", sum(seconds for _, seconds in rows[15:]))]
            lines += ["", f"{'ms':>10} {'share':>6}  {key}"]
            lines += [f"{seconds * 1e3:10.2f} {seconds / total:6.1%}  {name}" for name, seconds in rows]
        return "\n".join([*lines, "", f"Not compiled: {', '.join(self.not_compiled) or 'nothing'}."])


active: list[Profile] = []


@contextmanager
def profiling() -> Iterator[Profile]:
    """Profile every compiled net that runs in this block, in any thread. That slows small nets down."""
    profile, start = Profile(), time.perf_counter()
    active.append(profile)
    try:
        yield profile
    finally:
        active.pop()
        profile.wall_seconds = time.perf_counter() - start
