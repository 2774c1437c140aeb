"""How fast a Criteo-format file becomes batches, and how much memory that takes.

python benchmarks/ingest.py --rows 1000000 10000000
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

# Roughly the numbers of distinct values in the 26 categorical columns of Criteo's click logs.
CARDINALITIES = [1500, 600, 10**7, 2 * 10**6, 300, 24, 12_000, 600, 3, 93_000, 5700, 8 * 10**6, 3200]
CARDINALITIES += [27, 15_000, 5 * 10**6, 10, 5600, 2200, 4, 7 * 10**6, 18, 15, 290_000, 100, 140_000]
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def write_click_log(path: Path, rows: int) -> None:
    """A label, 13 counts and 26 ids of eight hex digits. Ids follow Zipf's law, and some cells are empty."""
    random = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            count = min(100_000, rows - start)
            columns = [pa.array((random.random(count) < 0.25).astype(np.int8))]
            for position in range(13):
                counts = random.lognormal(position % 5, 1.5, count).astype(np.int64) - (position == 1)
                columns.append(pa.array(counts, mask=random.random(count) < 0.1 * (position % 4)))
            for position, cardinality in enumerate(CARDINALITIES):
                ranks = ((cardinality + 1) ** random.random(count)).astype(np.int64)
                ids = (ranks + (position << 24)) * 0x9E3779B1
                digits = _HEX[ids[:, None] >> np.arange(28, -1, -4) & 15].view("S8").ravel()
                gaps = random.random(count) < 0.3 * (position % 6 == 5)
                columns.append(pa.array(digits, mask=gaps).cast(pa.string()))
            pyarrow.csv.write_csv(pa.table(columns, [f"c{i}" for i in range(40)]), file, options)


def peak_megabytes() -> float:
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(path: Path, batch_size: int) -> None:
    from layermodel.data import prepare

    start, busy, ends = time.perf_counter(), time.process_time(), {}
    with prepare(
        path, label="c0", progress=lambda stage, _: ends.update({stage: time.perf_counter()})
    ) as data:
        seconds, busy = time.perf_counter() - start, time.process_time() - busy
        rows = len(data.train) + len(data.valid or ())
        stages = ", ".join(f"{stage} {s:.1f} s" for stage, s in zip(ends, np.diff([start, *ends.values()])))
        print(f"{rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB, {data.features.rows:,} table rows")
        print(f"  read and encode  {rows / seconds:12,.0f} rows/s  ({stages}; {busy:.1f} s of CPU)")
        start = time.perf_counter()
        served = sum(map(len, data.train.batches(batch_size, seed=0, epoch=1)))
        print(f"  shuffled batches {served / (time.perf_counter() - start):12,.0f} rows/s")
        print(f"  peak memory      {peak_megabytes():12,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000], help="sizes of generated files")
    parser.add_argument("--file", type=Path, help="measure this Criteo-format file instead")
    parser.add_argument("--batch-size", type=int, default=4096)
    arguments = parser.parse_args()
    if arguments.file:
        measure(arguments.file, arguments.batch_size)
        return
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(prefix="layermodel-") as folder:
            path = Path(folder, "clicks.tsv")
            write_click_log(path, rows)
            # A process of its own, so that the peak is that of this file alone.
            options = ["--file", str(path), "--batch-size", str(arguments.batch_size)]
            subprocess.run([sys.executable, __file__, *options], check=True)


if __name__ == "__main__":
    main()
