"""From a file or frame to encoded arrays: `prepare`, against the fastest reader followed by Polars."""

import gzip
import itertools
from functools import partial

import polars as pl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks.sweep import data
from benchmarks.sweep.contest import Contest, require_close
from benchmarks.sweep.polars_encoding import LABEL, Encoding
from layermodel.data import prepare


def _write_libsvm(frame, path):
    dump_svmlight_file(
        frame.select(data.NUMBERS).to_numpy(), frame[LABEL].to_numpy(), str(path), zero_based=False
    )


def _read_libsvm(path):
    return pl.from_numpy(load_svmlight_file(path)[0].toarray())


def _write_gzip(frame, path):
    path.write_bytes(gzip.compress(frame.write_csv().encode(), compresslevel=1))


_CSV_READERS = {"polars": pl.read_csv, "pyarrow": pyarrow.csv.read_csv}
FORMATS = {
    "csv": (pl.DataFrame.write_csv, _CSV_READERS),
    "csv.gz": (_write_gzip, _CSV_READERS),
    "parquet": (
        pl.DataFrame.write_parquet,
        {"polars": pl.read_parquet, "pyarrow": pyarrow.parquet.read_table},
    ),
    "jsonl": (pl.DataFrame.write_ndjson, {"polars": pl.read_ndjson, "pyarrow": pyarrow.json.read_json}),
    "libsvm": (_write_libsvm, {"sklearn": _read_libsvm}),
}
FRAMES = {"pandas": pl.DataFrame.to_pandas, "polars": pl.DataFrame.clone, "dicts": pl.DataFrame.to_dicts}
SIZES = (1000, 100_000)


def cases():
    for name, rows in itertools.product([*FORMATS, *FRAMES], SIZES):
        yield f"{name}/n{rows}", partial(from_file if name in FORMATS else from_frame, name, rows)


def from_file(suffix, rows):
    (write, readers), path = FORMATS[suffix], data.scratch_folder() / f"clicks.{suffix}"
    write(pl.from_arrow(data.flat_log(rows)), path)
    return _contest(path, readers, "label" if suffix == "libsvm" else LABEL)


def from_frame(kind, rows):
    return _contest(FRAMES[kind](pl.from_arrow(data.flat_log(rows))), {"polars": pl.DataFrame}, LABEL)


def _contest(source, readers, label):
    def ours():
        with prepare(source, label=label, valid_share=0) as prepared:
            return prepared.features.rows

    def theirs(read):
        frame = pl.DataFrame(read(source))
        encoding = Encoding.fit(frame)
        encoding.encoder()(frame)
        return encoding.bounds[-1]

    peers = {name: partial(theirs, read) for name, read in readers.items()}
    rows = ours()
    for name, call in peers.items():
        require_close(f"the table rows of {name}", call(), rows, 0)
    return Contest(ours, peers)
