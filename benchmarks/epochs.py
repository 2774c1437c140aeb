"""Training on a large generated Criteo-format file: `python benchmarks/epochs.py --rows 10000000`.

Prints the rate of an epoch after the first beside the bare step's, and the peak memory beyond the model.
"""

import argparse
import itertools
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from layermodel import Ranker
from layermodel.training import Callback, loop


def write_criteo(path, rows):
    random, sizes = np.random.default_rng(0), np.geomspace(4, 2e6, 26).astype(int)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            count = min(100_000, rows - start)
            numbers = random.geometric(0.02, (13, count)) - 2
            ids = (random.zipf(1.2, (26, count)) % sizes[:, None]).astype(np.uint32) * np.uint32(2654435761)
            logit = np.log(numbers[0] + 2) / 2 + (ids[3] % 3 == ids[9] % 3) + (ids[15] % 5) / 3 - 4
            columns = [pa.array((random.random(count) < 1 / (1 + np.exp(-logit))).astype(np.int8))]
            columns += [pa.array(x, mask=random.random(count) < 0.1) for x in numbers]
            columns += [
                pa.array(digits[x[:, None] >> np.arange(28, -1, -4) & 15].view("S8").ravel()).cast(
                    pa.string()
                )
                for x in ids
            ]
            pyarrow.csv.write_csv(pa.table(columns, [f"c{i}" for i in range(40)]), file, options)


class Epochs(Callback):
    """When each epoch was first seen to be under way, and the examples by then."""

    def __init__(self):
        self.marks = {}

    def on_progress(self, progress):
        self.marks.setdefault(progress.epoch, (time.perf_counter(), progress.examples))

    def on_end(self, progress):
        self.marks["end"] = time.perf_counter(), progress.examples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    run, found, epochs = loop.Loop.run, {}, Epochs()

    def run_and_time_the_bare_step(self):
        progress = run(self)
        batches = list(itertools.islice(self.rows.batches(self.batch_size, seed=1), 50))
        began = time.perf_counter()
        rows = sum(size for size, batch in batches * 3 if self.step(batch))
        found.update(
            bare=rows / (time.perf_counter() - began), model=sum(x.nbytes for x in self.now.state.values())
        )
        return progress

    loop.Loop.run = run_and_time_the_bare_step
    with tempfile.TemporaryDirectory() as folder:
        write_criteo(path := Path(folder) / "criteo.tsv", arguments.rows)
        began = time.perf_counter()
        ranker = Ranker(arguments.model, label="c0", epochs=2, patience=99, callbacks=[epochs]).fit(path)
    (then, before), (now, after) = epochs.marks[1], epochs.marks["end"]
    rate = (after - before) / (now - then)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Until the first step: {arguments.rows / (epochs.marks[0][0] - began):,.0f} rows/s")
    print(f"Bare step: {found['bare']:,.0f} examples/s")
    print(f"Second epoch, with its checks: {rate:,.0f} examples/s, {rate / found['bare']:.0%} of that")
    print(
        f"Model: {found['model'] / 2**20:,.0f} MiB; peak beyond: {(peak - found['model']) / 2**20:,.0f} MiB"
    )
    print(f"Validation AUC: {ranker.metrics_['auc']:.4f}")


if __name__ == "__main__":
    main()
