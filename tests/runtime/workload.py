"""Small versions of the benchmark's models, with their parameters and batches as plain arrays."""

from dataclasses import replace

from benchmarks.checking import Run
from benchmarks.workloads import WORKLOADS


def small_run(name, batch=300, **options):
    workload = WORKLOADS[name]
    return Run(
        replace(workload, rows=tuple(min(rows, 5000) for rows in workload.rows[:6]), batch=batch), **options
    )
