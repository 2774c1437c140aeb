"""Measures how layermodel scales, starts and shares a machine, each figure beside its limit.

    python -m benchmarks.limits [rows] [memory] [features] [start] [threads] [sharing]

Each figure comes from a new process. The exit status is 1 if any is beyond its limit. For Linux and macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pyarrow.csv

from benchmarks.sweep.data import flat_log


class Figure(NamedTuple):
    name: str
    value: float
    most: float | None = None
    least: float | None = None

    @property
    def holds(self):
        return (self.most is None or self.value <= self.most) and (
            self.least is None or self.value >= self.least
        )

    def __str__(self):
        limit = (
            f"at most {self.most}"
            if self.most is not None
            else f"at least {self.least}"
            if self.least
            else ""
        )
        return f"| {self.name:72} | {self.value:8.4g} | {limit:13} | {'' if self.holds else 'MISSED':6} |"


def python(*arguments, **variables):
    """The last line that a new Python prints. The keywords are set as LAYERMODEL_ variables."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    environment |= {f"LAYERMODEL_{name.upper()}": str(value) for name, value in variables.items()}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()[-1]


def probe(name, *arguments, **variables):
    return json.loads(python("-m", "benchmarks.probes", name, json.dumps(arguments), **variables))


def rows():
    """The same ids in ever larger tables leave out cache effects; ids over the whole table include them."""
    small = probe("table_step", 10_000)
    yield Figure("Step on 10,000 rows a table, microseconds", 1e6 * small["same_ids"])
    for count in (1_000_000, 10_000_000):
        large = probe("table_step", count)
        yield Figure(
            f"  on {count:,} rows with the same ids, times that", large["same_ids"] / small["same_ids"], 1.2
        )
        yield Figure("    with ids from all rows", large["all_ids"] / small["all_ids"])
        yield Figure("    most memory allocated by steps, in tables", large["allocated"], 0.05)


def memory():
    found = probe("peak_memory", "dlrm")
    yield Figure("Parameters and optimizer state of dlrm, MB", found["model"] / 1e6)
    yield Figure("  peak memory of the process, times that", found["peak"] / found["model"], 1.15)


def features():
    seconds = {}
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as cache:
            seconds[count] = probe("build_and_compile", count, cache=cache)
        for stage, value in seconds[count].items():
            yield Figure(f"{count:,} features, {stage}, s", value)
    yield Figure(
        "  in all, 1,000 features over 100", sum(seconds[1000].values()) / sum(seconds[100].values()), 12
    )


def start():
    for statement, most in (("import layermodel", 0.5), ("from layermodel import Ranker", None)):
        code = f"from time import perf_counter as now; start = now(); {statement}; print(now() - start)"
        yield Figure(f"{statement}, s", min(float(python("-c", code)) for _ in range(3)), most)
    with tempfile.TemporaryDirectory() as folder:
        cache, file, began = Path(folder, "cache"), str(Path(folder, "clicks.csv")), time.time()
        python("-m", "layermodel", "demo", cache=cache)
        yield Figure("layermodel demo with an empty cache, s", time.time() - began, 45)
        pyarrow.csv.write_csv(flat_log(10_000), file)
        for model in ("default", "dcn"):
            for kind, most in (("new", 5), ("known", 2)):
                began = time.time()
                stepped = probe("first_step", model, file, cache=cache)
                yield Figure(
                    f"From launch to the first step on a CSV file: {model}, {kind}, s", stepped - began, most
                )


def threads():
    one, two = (probe("steps", "dlrm", threads=count) for count in (1, 2))
    yield Figure("Step of dlrm on one thread, ms", 1e3 * one["median"])
    yield Figure("  speed of two threads, times that", one["median"] / two["median"], least=1.7)
    differing = sum(one["checksums"][name] != checksum for name, checksum in two["checksums"].items())
    yield Figure("  parameters and state whose bits differ", differing, 0)
    yield Figure("  share of a core used while idle", two["idle"], 0.01)
    if hasattr(os, "sched_setaffinity"):
        yield Figure("Threads when the affinity allows one core", probe("threads_on_one_core", threads=""), 1)


def sharing():
    for workload in ("dlrm", "dlrm-128", "small"):
        alone = probe("steps", workload)["mean"]
        with ExitStack() as stack:
            for _ in range(3):
                busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(busy.kill)
            crowded = probe("steps", workload)["mean"]
        yield Figure(f"Mean step of {workload} beside three busy processes, times alone", crowded / alone, 4)


def report(parts, description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help="by default all")
    chosen = parser.parse_args().parts
    if unknown := [name for name in chosen if name not in parts]:
        parser.error(f"There is no part {unknown[0]!r}. Use: {', '.join(parts)}.")
    print("| figure | measured | limit | |\n|---|---:|---|---|")
    missed = False
    for name in chosen:
        for figure in parts[name]():
            print(figure, flush=True)
            missed |= not figure.holds
    sys.exit(missed)


if __name__ == "__main__":
    report({part.__name__: part for part in (rows, memory, features, start, threads, sharing)}, __doc__)
