"""Starts a model from an earlier one's parameters, moving a table's rows by id and not by position."""

from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass, field

import numpy as np

from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.ops.primitives.libraries import aligned_copy

RowPairs = tuple[Array, Array]  # rows of the old table, and the rows of the new one that they become


@dataclass
class WarmStart:
    """The parameters that were `kept`, `initialised` afresh or `dropped`, and those counts of `rows`."""

    kept: list[str] = field(default_factory=list)
    initialised: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    rows: dict[str, tuple[int, int, int]] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"Kept {len(self.kept)} parameters of the earlier model."]
        lines += [
            f"{table}: {kept:,} rows kept, {new:,} initialised, {gone:,} dropped."
            for table, (kept, new, gone) in self.rows.items()
        ]
        for what, names in ("Initialised", self.initialised), ("Dropped", self.dropped):
            lines += [f"{what}: {', '.join(names)}."] * bool(names)
        return "\n".join(lines)


def warm_start(
    state: MutableMapping[str, Array],
    learned: Collection[str],
    old: Mapping[str, Array],
    rows: Mapping[str, RowPairs],
    move: Callable[[str, RowPairs], None] | None = None,
) -> WarmStart:
    """Copy the `learned` parameters and their optimizer state, the blobs `<parameter>_...`, into `state`.

    `move` copies a blob's rows in place of plain indexing, for tables that `state` only stands in for.
    """
    result = WarmStart()
    for name in learned:
        (result.kept if name in old else result.initialised).append(name)
    if not result.kept:
        raise ModelError("The earlier model shares no parameter with this one. Use the same architecture.")
    for name in result.kept:
        ours, theirs = (array.shape[name in rows :] for array in (state[name], old[name]))
        if ours != theirs and state[name].size:
            raise ModelError(
                f"Parameter {name!r} has the shape {list(state[name].shape)}, but had "
                f"{list(old[name].shape)} in the earlier model. Keep its sizes, or train from scratch."
            )
    for name in result.kept:
        helpers = [
            blob for blob in state if blob.startswith(f"{name}_") and blob not in learned and blob in old
        ]
        for blob in (name, *helpers):
            if name in rows and state[blob].shape[:1] == state[name].shape[:1]:
                if move:
                    move(blob, rows[name])
                else:
                    state[blob][rows[name][1]] = old[blob][rows[name][0]]
            elif old[blob].shape == state[blob].shape or blob == name:
                state[blob] = aligned_copy(np.asarray(old[blob]))
        if name in rows:
            kept = len(rows[name][0])
            result.rows[name] = kept, len(state[name]) - kept, len(old[name]) - kept
    gone = old.keys() - state.keys()
    owners = {*old, *state}
    result.dropped = sorted(name for name in gone if not any(name.startswith(f"{p}_") for p in owners))
    return result
