"""Checks that memory stays flat in long runs, and that cost grows no faster than the job.

    python -m benchmarks.stress [rows] [columns] [vocabulary] [list_length] [steps] [predictions]

Times are of CPU, so a busy machine will do. The exit status is 1 if a figure is beyond its limit. For Linux.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.limits import Figure, report
from layermodel import Ranker
from layermodel.training import Callback

FLAT = 10  # MB; the allocator's own drift is a few


class Job(NamedTuple):
    rows: int = 50_000
    columns: int = 20
    vocabulary: int = 2_000
    list_length: int = 10  # the mean; each row's is random

    def table(self):
        random = np.random.default_rng(0)
        words = pa.array([f"w{i}" for i in range(self.vocabulary)])
        numbers = random.normal(size=(self.columns // 2, self.rows)).round(3)
        table = {"click": (numbers[0] + random.normal(size=self.rows) > 0).astype(int)}
        for i, values in enumerate(numbers):
            table |= {f"x{i}": values, f"id{i}": words.take(random.integers(len(words), size=self.rows))}
        ends = np.cumsum([0, *random.integers(2 * self.list_length + 1, size=self.rows)])
        items = words.take(random.integers(len(words), size=ends[-1]))
        return pa.table(table | {"history": pc.binary_join(pa.ListArray.from_arrays(ends, items), "|")})


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def small_ranker(**settings):
    return Ranker(label="click", options={"members": 1, "hidden": [16]}, **settings)


def steps():
    """Through `fit`, with its shuffling, validation and checkpoints. Each batch has its own number of ids."""
    sizes = {}

    class Watch(Callback):
        def on_progress(self, progress):
            sizes[progress.step] = resident()
            progress.stopped = progress.step >= 110_000

    with tempfile.TemporaryDirectory() as folder:
        ranker = small_ranker(
            epochs=1000, batch_size=8, patience=10**6, checkpoint=folder, callbacks=[Watch()]
        )
        ranker.fit(Job(rows=20_000, columns=4).table())
    warm = min(step for step in sizes if step >= 10_000)
    yield Figure(f"Memory after {warm:,} steps, MB", sizes[warm])
    yield Figure(f"  growth in {max(sizes) - warm:,} more, MB", sizes[max(sizes)] - sizes[warm], FLAT)


def predictions():
    table = Job(rows=2_000, columns=4).table()
    predictor, rows = small_ranker(epochs=1).fit(table).predictor_, table.to_pylist()
    requests = [rows[start : start + 1 + start % 8] for start in range(256)]
    batches = list(map(predictor.convert, requests))

    def serve(calls):
        for i in range(calls):
            if i % 101:
                predictor.run(batches[i % len(batches)])
            else:
                predictor.predict(requests[i % len(requests)])

    def in_new_threads(calls):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(serve, [calls] * 8))
        return resident()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, [2_000] * 8))
        yield Figure("Memory after 16,000 predictions from eight threads, MB", warm := resident())
        list(pool.map(serve, [125_000] * 8))
        yield Figure("  growth in 1,000,000 more, MB", resident() - warm, FLAT)
    sizes = [in_new_threads(10) for _ in range(550)]
    yield Figure("  growth while 500 pools of eight threads come and go, MB", sizes[-1] - sizes[49], FLAT)


def command(*arguments):
    """The CPU seconds and the peak megabytes of one command."""
    with subprocess.Popen(
        [sys.executable, "-m", "layermodel", *arguments], stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"layermodel {arguments[0]} failed.")
    return np.array([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3])


@cache
def costs(job):
    with tempfile.TemporaryDirectory() as folder:
        file, model = f"{folder}/rows.csv", f"{folder}/model"
        # A child starts with its parent's peak memory, so the table is made in a process of its own.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, job, file).result()
        os.environ["LAYERMODEL_CACHE"] = f"{folder}/cache"  # empty, so that compiling counts
        return {
            "train": command("train", file, "--label", "click", "--epochs", "1", "--quiet", "--out", model),
            "predict": command("predict", model, file),
        }


def write(job, file):
    pyarrow.csv.write_csv(job.table(), file)


def tenfold(size):
    usual, count = Job(), 10 * getattr(Job(), size)
    for name, cost in costs(usual._replace(**{size: count})).items():
        for unit, small, large in zip(("CPU s", "MB"), costs(usual)[name], cost):
            yield Figure(
                f"{name}, {size} {count:,}: {small:.0f} -> {large:.0f} {unit}, times", large / small, 10
            )


if __name__ == "__main__":
    sizes = {size: partial(tenfold, size) for size in Job._fields}
    report(sizes | {"steps": steps, "predictions": predictions}, __doc__)
