"""Generated inputs. Ids follow a power law, as in click logs."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel import schema

NUMBERS = [f"n{i}" for i in range(6)]
CATEGORIES = {"item": 30_000, "user": 300_000} | {f"c{i}": 3 * 4**i for i in range(8)}
FEATURES = {"history": {"kind": "sequence", "table": "item"}}
LONGEST_HISTORY = 20
_SCRATCH = tempfile.TemporaryDirectory(prefix="layermodel-sweep-")


def scratch_folder():
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def batch_count(batch):
    """Enough batches that a step does not find the last step's rows in its cache."""
    return int(np.clip(2**15 // batch, 3, 64))


def draw_ids(random, rows, count):
    return (((rows + 1.0) ** random.random(count)).astype(np.int64) - 1) * 2654435761 % rows


def id_list(rows, longest):
    lengths = schema.Scalar(np.int32, metadata=schema.Metadata(categorical_limit=longest))
    return schema.List(schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=rows)), lengths)


def bags(batch, rows, longest):
    """Batches of lengths and ids. Some bags are empty."""
    random = np.random.default_rng(0)
    lengths = random.integers(longest + 1, size=(batch_count(batch), batch), dtype=np.int32)
    return [[n, draw_ids(random, rows, n.sum())] for n in lengths]


@cache
def click_log(rows):
    """An Arrow table of numbers, text categories, a `history` of items, a `query` and two labels."""
    random = np.random.default_rng(0)

    def texts(ids):
        return pc.binary_join_element_wise("v", pa.array(ids).cast(pa.string()), "")

    numbers = {name: random.lognormal(i % 3, 1.2, rows).round(i % 3) for i, name in enumerate(NUMBERS)}
    ids = {name: draw_ids(random, count, rows) for name, count in CATEGORIES.items()}
    offsets = np.append(0, random.integers(LONGEST_HISTORY + 1, size=rows).cumsum())
    history = pa.ListArray.from_arrays(offsets, texts(draw_ids(random, CATEGORIES["item"], offsets[-1])))
    logit = np.log1p(numbers["n0"]) + (ids["item"] % 3 == ids["c0"]) + ids["c2"] % 5 / 3 - 3
    labels = {name: (random.logistic(size=rows) < logit).astype(np.int8) for name in ("click", "like")}
    columns = numbers | {name: texts(column) for name, column in ids.items()}
    return pa.table(columns | {"history": history, "query": np.arange(rows) // 10} | labels)


def flat_log(rows):
    """The numbers, the categories and `click`, which every file format can hold."""
    return click_log(rows).select([*NUMBERS, *CATEGORIES, "click"])
