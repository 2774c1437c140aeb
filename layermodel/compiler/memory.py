"""Decides where a plan's buffers live, and which of them share memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from layermodel.compiler.schedule import Job, estimate
from layermodel.compiler.views import Buffer

_TASK_CYCLES = 200_000  # long enough to hide the cost of claiming a task, short enough to share out evenly
_BLOCK_BYTES = 128 << 10  # of one job's private buffers, unless a matrix product wants more rows
_NEGLIGIBLE_SHARE = 0.02


@dataclass
class MemoryPlan:
    """Each list of buffers is one region: they are never live at the same time.

    A job's private regions hold one block of rows, once per thread; all jobs use the same space for them.
    """

    shared: list[list[Buffer]] = field(default_factory=list)
    private: dict[Job, list[list[Buffer]]] = field(default_factory=dict)
    block_rows: dict[Job, int] = field(default_factory=dict)  # the most rows in one task


def plan_memory(jobs: Sequence[Job]) -> MemoryPlan:
    uses: dict[Buffer, list[tuple[Job, int, bool]]] = {}
    for job in jobs:
        for position, call in enumerate(job.calls):
            for access in (*call.reads, *call.writes):
                if (buffer := access.view.buffer) and not buffer.external:
                    uses.setdefault(buffer, []).append((job, position, access.by_row or job.rows == 1))
    shared: dict[Buffer, tuple[int, int]] = {}
    private: dict[Job, dict[Buffer, tuple[int, int]]] = {job: {} for job in jobs}
    for buffer, seen in uses.items():
        (job, first, _), (last_job, last, _) = seen[0], seen[-1]
        if job is last_job and all(by_row for _, _, by_row in seen):
            private[job][buffer] = first, last
        else:
            shared[buffer] = job.stage, last_job.stage
    plan = MemoryPlan(_regions(shared), {job: _regions(lives) for job, lives in private.items()})
    for job in jobs:
        row_bytes = sum(region[0].stride for region in plan.private[job])
        rows = min(_TASK_CYCLES // max(estimate(job.cost), 1), _BLOCK_BYTES // max(row_bytes, 1))
        rows = max(rows, _wanted_rows(job))
        plan.block_rows[job] = rows + -rows % job.row_multiple
    return plan


def _wanted_rows(job: Job) -> int:
    """The most that any call wants, apart from calls that are too cheap to matter."""
    ignored, total = 0, estimate(job.cost)
    for call in sorted(job.calls, key=lambda call: -call.wants_rows):
        ignored += estimate(call.cost)
        if ignored > _NEGLIGIBLE_SHARE * total:
            return call.wants_rows
    return 1


def _regions(lives: dict[Buffer, tuple[int, int]]) -> list[list[Buffer]]:
    """A buffer takes over the memory of one of its own size that has died."""
    regions: list[list[Buffer]] = []
    free: dict[object, list[list[Buffer]]] = {}
    region_of: dict[Buffer, list[Buffer]] = {}
    events = [(time, dies, buffer) for buffer, life in lives.items() for dies, time in enumerate(life)]
    for _, dies, buffer in sorted(events, key=lambda event: event[:2]):
        alike = free.setdefault((buffer.rows, buffer.stride), [])
        if dies:
            alike.append(region_of[buffer])
            continue
        if not alike:
            regions.append([])
            alike.append(regions[-1])
        region_of[buffer] = alike.pop()
        region_of[buffer].append(buffer)
    return regions
